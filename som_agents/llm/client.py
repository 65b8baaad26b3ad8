"""The one client to the model: ask for a value, read the reply, and ask again with the cause."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from langchain_core.language_models import BaseChatModel
from pydantic import Field

from som_agents.core.concurrency import together
from som_agents.core.errors import BadInput, IllegalMove
from som_agents.core.options import check_options
from som_agents.core.seeds import derive_seed
from som_agents.games.spaces import Record, Several, Space
from som_agents.games.view import View
from som_agents.llm import reader, transcript
from som_agents.llm.calls import BE_BRIEF, Reply, Request
from som_agents.llm.context import current_context
from som_agents.llm.entropy import sample_entropy
from som_agents.llm.faults import NoAnswer
from som_agents.llm.overrides import PromptOverrides, Prompts
from som_agents.llm.schema import Prose
from som_agents.llm.spelling import Unreadable
from som_agents.llm.transport import as_chat_model, transport_to

Past = Sequence[Sequence[str]]

# A model under a billion parameters says no more in more words. A larger local one writes about ten tokens a second.
_SMALL_REASONING_CHARS, _LOCAL_REASONING_CHARS, _REASONING_CHARS = 160, 1600, 4000
_SIZE_IN_NAME = re.compile(r"(?<![a-z\d.])(\d\d+(?=m)|\d+(?:\.\d+)?(?=b))([mb])(?![a-z\d])")
_ECHOED_CHARS = 600


@dataclass(frozen=True)
class Answer:
    value: Any
    reasoning: str = ""
    extras: dict[str, Any] = field(default_factory=dict)
    """Those of the fields asked for `first` that the reply held."""
    entropy: float | None = None
    """In nats, if it was asked for."""
    entropy_source: str | None = None
    """`vocabulary` is exact, and `logprobs` and `samples` are estimates."""
    legal_entropy: float | None = None


class ModelClient:
    """A chat model with the settings for asking it. Every builder takes one in place of a model.

    Args:
        model: Any LangChain chat model.
        history_tokens: The budget for the history in a prompt. The oldest rounds are left out first.
        attempts: How often one question is put, if the replies cannot be used.
        reasoning_chars: The room for each piece of reasoning or free text. By default it is 4,000, or 1,600 on a
            local model, or 160 on a model whose name gives a size under a billion parameters.
        prompts: Templates or functions that replace our prompts, by the kind of step, or a TOML file of templates.

    Example:
        >>> from som_agents import chat_model
        >>> from som_agents.graphs import cot
        >>> cot(ModelClient(chat_model(), history_tokens=1000, prompts={"move": "{default} Be bold."})).name
        'cot'
    """

    def __init__(
        self,
        model: BaseChatModel,
        *,
        history_tokens: Annotated[int, Field(ge=0)] = 6000,
        attempts: Annotated[int, Field(ge=1, le=10)] = 3,
        reasoning_chars: Annotated[int, Field(ge=20, le=20_000)] | None = None,
        prompts: Prompts | None = None,
    ) -> None:
        model = as_chat_model(model)
        if not isinstance(model, BaseChatModel):
            raise BadInput(f"{model!r} is not a LangChain chat model. Make one with som_agents.chat_model().")
        given = {"history_tokens": history_tokens, "attempts": attempts, "reasoning_chars": reasoning_chars}
        options = check_options("the agent", ModelClient.__init__, given)
        self.transport = transport_to(model)
        self._overrides = PromptOverrides(prompts)
        self.history_tokens: int = options["history_tokens"]
        self.attempts: int = options["attempts"]
        self._local: bool = self.transport.profile.local
        self.reasoning_chars: int = options["reasoning_chars"] or _default_room(self.transport.name, self._local)

    @staticmethod
    def to(model: "BaseChatModel | ModelClient") -> "ModelClient":
        """The client itself, or one with the default settings for a bare model."""
        return model if isinstance(model, ModelClient) else ModelClient(model)

    def brief(self, view: View, past: Past = ()) -> str:
        """The history, the position and the seat: from stable to changing, so that prefix caches hit."""
        history, _ = transcript.history_text(view, past, self.history_tokens)
        own_moves = transcript.own_moves_text(view) if self.history_tokens else ""
        parts = (history, transcript.situation_text(view), f"{transcript.seat_text(view)} {own_moves}".rstrip())
        return "\n\n".join(part for part in parts if part)

    def will_ask(self, method: str, *kinds: str) -> None:
        """Say which kinds of step a method has, so that a prompt given for any other kind draws a warning."""
        self._overrides.declare(method, kinds)

    def dropped(self, view: View, past: Past) -> int:
        """The number of rounds that `brief` leaves out to keep to `history_tokens`."""
        return transcript.history_text(view, past, self.history_tokens)[1]

    def archive(self, view: View, past: Past) -> list[list[str]]:
        """Add a finished game to the earlier ones, and forget those that no prompt could show."""
        games = [*map(list, past), transcript.history_lines(view)]
        sizes = [transcript.estimate_tokens(line) for game in games for line in game]
        excess = transcript.fit(sizes, self.history_tokens)
        while games and len(games[0]) <= excess:
            excess -= len(games.pop(0))
        return games

    async def ask(
        self,
        view: View,
        step: str,
        prompt: str,
        space: Space,
        *,
        reason: bool = False,
        first: Mapping[str, Space] | None = None,
        temperature: float | None = None,
        entropy: bool = False,
        terse: bool = False,
    ) -> Answer:
        """A value in `space`, or `NoAnswer`. `step` must be unique within the decision.

        The reply holds the reasoning if asked to `reason`, then the fields of `first`, then the value.
        A local model writes its reasoning as prose. A `temperature` of 1 samples with no cut by top-p.
        `entropy` asks the model for the reply's entropy, which not every model gives. `terse` spares
        a local model the description of the reply, to which its grammar holds it anyway.
        """
        thinking = {"reasoning": Prose(self.reasoning_chars, name="reasoning")} if reason else {}
        form = Record({**thinking, **(first or {}), "answer": space})
        messages = self._messages(view, step, prompt, None if terse and self._local and not reason else form)
        request = Request(self.transport.name, messages, form, temperature=temperature, entropy=entropy)
        for attempt in range(self.attempts):
            reply = await self._send(view, f"{step}#{attempt}", replace(request, messages=messages))
            try:
                if reply.cut_off:
                    raise Unreadable(BE_BRIEF)
                value = reader.read(reply.text, space, reasoned=reason)
            except (Unreadable, IllegalMove) as error:
                cause = str(error)
                echo = reader.visible(reply.text)[-_ECHOED_CHARS:] or "(nothing)"
                again = f"That reply cannot be used: {cause}. {self._instruction(form)}"
                messages = [*messages, ("assistant", echo), ("user", again)]
            else:
                return self._answer(value, reply, first or {}, reason)
        raise NoAnswer(f"{self.transport.name} gave no usable {space.name} in {self.attempts} attempts: {cause}.")

    async def try_ask(self, view: View, step: str, prompt: str, space: Space, **how: Any) -> Answer | None:
        """As `ask`, for a step that the method can do without."""
        try:
            return await self.ask(view, step, prompt, space, **how)
        except NoAnswer:
            return None

    async def ask_with_entropy(
        self, view: View, step: str, prompt: str, space: Space, *, samples: int, **how: Any
    ) -> Answer:
        """As `ask`, with an entropy from any model: if the reply has none, from `samples` further answers."""
        answer = await self.ask(view, step, prompt, space, entropy=True, **how)
        if answer.entropy is not None:
            return answer
        how["temperature"] = 1.0
        drawn = await together(self.try_ask(view, f"{step}/sample-{i}", prompt, space, **how) for i in range(samples))
        values = [sample.value for sample in drawn if sample]
        return replace(answer, entropy=sample_entropy(values, samples - len(values)), entropy_source="samples")

    async def write(self, view: View, step: str, prompt: str) -> str:
        """Free text for the agent's own use. Any reply will do, and it may be empty."""
        form = Record({"answer": Prose(self.reasoning_chars, name="reply")})
        request = Request(self.transport.name, self._messages(view, step, prompt, form), form)
        reply = await self._send(view, f"{step}#0", request)
        return self._trim(reader.reply_fields(reply.text).get("answer", reader.visible(reply.text)))

    def _messages(self, view: View, step: str, prompt: str, form: Record | None) -> list[tuple[str, str]]:
        system, prompt = self._overrides.apply(step, view, prompt, self.history_tokens)
        return [("system", system), ("user", f"{prompt}\n{self._instruction(form)}" if form else prompt)]

    def _instruction(self, form: Record) -> str:
        """How to reply. A local model that hears of JSON starts on it at once, so its prose is asked for alone."""
        fields = dict(form["fields"])
        if not self._local or not isinstance(fields.get("reasoning", fields["answer"]), Prose):
            return f"Reply in JSON: {form.describe()}"
        if "reasoning" not in fields:
            return f"Reply in plain prose, in at most {fields['answer'].words} words."
        room = f"Reason in plain prose, in at most {fields.pop('reasoning').words} words"
        if len(fields) > 1 or isinstance(fields["answer"], Record | Several):
            return f"{room}. Only then give your conclusion in JSON: {Record(fields).describe()}"
        return f"{room}, and end with your {fields['answer'].name}, which must be {fields['answer'].describe()}."

    async def _send(self, view: View, step: str, request: Request) -> Reply:
        if (seed := current_context().get("seed")) is not None:
            request = replace(request, seed=derive_seed(seed, view["episode"], view.last_event, view.seat, step))
        return await self.transport.send(request, step)

    def _answer(self, value: Any, reply: Reply, first: Mapping[str, Space], reason: bool) -> Answer:
        fields = reader.reply_fields(reply.text) if reason or first else {}
        extras = {}
        for name, space in first.items():
            with suppress(Unreadable, IllegalMove):
                extras[name] = reader.convert(fields.get(name), space)
        reasoning = (fields.get("reasoning") or reader.before_json(reply.text)) if reason else ""
        return Answer(value, self._trim(reasoning), extras, reply.entropy, reply.entropy_source, reply.legal_entropy)

    def _trim(self, text: object) -> str:
        """One line within the limit. The middle goes first, since the end holds the conclusion."""
        line, half = " ".join(str(text).split()), (self.reasoning_chars - 3) // 2
        return line if len(line) <= self.reasoning_chars else f"{line[:half]} … {line[-half:]}"


def _default_room(model: str, local: bool) -> int:
    """Only the name tells a model's size before it loads, and prompts must not depend on what is downloaded."""
    sizes = [float(size) / (1000 if unit == "m" else 1) for size, unit in _SIZE_IN_NAME.findall(model.lower())]
    if sizes and max(sizes) < 1:
        return _SMALL_REASONING_CHARS
    return _LOCAL_REASONING_CHARS if local else _REASONING_CHARS
