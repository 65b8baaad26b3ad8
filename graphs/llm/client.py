"""The one client to the model: ask for a value, read the reply, and ask again with the cause."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from langchain_core.language_models import BaseChatModel
from pydantic import Field

from som_agents.core.errors import BadInput, IllegalMove
from som_agents.core.options import check_options
from som_agents.core.seeds import derive_seed
from som_agents.games.spaces import Record, Space, Text
from som_agents.games.view import View
from som_agents.graphs.context import current_context
from som_agents.graphs.llm import reader, transcript
from som_agents.graphs.llm.calls import Reply, Request
from som_agents.graphs.llm.entropy import sample_entropy
from som_agents.graphs.llm.faults import NoAnswer
from som_agents.graphs.llm.overrides import PromptOverrides, Prompts
from som_agents.graphs.llm.prose import Unreadable
from som_agents.graphs.llm.transport import transport_to
from som_agents.graphs.steps import together

Past = Sequence[Sequence[str]]

# A small local model writes about nine tokens a second, and says little more in more words.
_LOCAL_REASONING_CHARS, _REASONING_CHARS = 160, 1200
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


class ModelClient:
    """A chat model with the settings for asking it. Every builder takes one in place of a model.

    `history_tokens` bounds the history in a prompt, `attempts` is how often one question is put,
    and `reasoning_chars` bounds each piece of reasoning or free text. `prompts` replaces prompts by the
    kind of step.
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
        if not isinstance(model, BaseChatModel):
            raise BadInput(f"{model!r} is not a LangChain chat model. Make one with som_agents.chat_model().")
        given = {"history_tokens": history_tokens, "attempts": attempts, "reasoning_chars": reasoning_chars}
        options = check_options("the agent", ModelClient.__init__, given)
        self.transport = transport_to(model)
        self._overrides = PromptOverrides(prompts)
        self.history_tokens: int = options["history_tokens"]
        self.attempts: int = options["attempts"]
        default_chars = _LOCAL_REASONING_CHARS if self.transport.profile.local else _REASONING_CHARS
        self.reasoning_chars: int = options["reasoning_chars"] or default_chars

    @staticmethod
    def to(model: "BaseChatModel | ModelClient") -> "ModelClient":
        return model if isinstance(model, ModelClient) else ModelClient(model)

    def brief(self, view: View, past: Past = ()) -> str:
        """The history, the position and the seat: from stable to changing, so that prefix caches hit."""
        history, _ = transcript.history_text(view, past, self.history_tokens)
        parts = (history, transcript.situation_text(view), transcript.seat_text(view))
        return "\n\n".join(part for part in parts if part)

    def dropped(self, view: View, past: Past) -> int:
        return transcript.history_text(view, past, self.history_tokens)[1]

    def archive(self, view: View, past: Past) -> list[list[str]]:
        """Add a finished game to the earlier ones, and forget those that no prompt could show."""
        games = [*map(list, past), transcript.round_lines(view.history)]
        excess = transcript.fit([line for game in games for line in game], self.history_tokens)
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

        The reply holds the fields of `first`, then the reasoning if asked to `reason`, then the value.
        `entropy` asks the model for the reply's entropy, which not every model gives. `terse` spares
        a local model the description of the reply, to which its grammar holds it anyway.
        """
        thinking = {"reasoning": Text(self.reasoning_chars)} if reason else {}
        form = Record({**(first or {}), **thinking, "answer": space})
        messages = self._messages(view, step, prompt, None if terse and self.transport.profile.local else form)
        for attempt in range(self.attempts):
            reply = await self._send(view, f"{step}#{attempt}", messages, form, temperature, entropy)
            try:
                if reply.cut_off:
                    raise Unreadable("it was cut off, so be brief")
                value = reader.read(reply.text, space, reasoned=reason)
            except (Unreadable, IllegalMove) as error:
                cause = str(error)
                echo = reader.visible(reply.text)[-_ECHOED_CHARS:] or "(nothing)"
                again = f"That reply cannot be used: {cause}. Reply again, in JSON: {form.describe()}"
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
        form = Record({"answer": Text(self.reasoning_chars)})
        reply = await self._send(view, f"{step}#0", self._messages(view, step, prompt, form), form, None)
        return self._trim(reader.reply_fields(reply.text).get("answer", reader.visible(reply.text)))

    def _messages(self, view: View, step: str, prompt: str, form: Record | None) -> list[tuple[str, str]]:
        system, prompt = self._overrides.apply(step, view, prompt, self.history_tokens)
        return [("system", system), ("user", f"{prompt}\nReply in JSON: {form.describe()}" if form else prompt)]

    async def _send(
        self,
        view: View,
        step: str,
        messages: list[tuple[str, str]],
        form: Record,
        temperature: float | None,
        entropy: bool = False,
    ) -> Reply:
        context = current_context()
        seed = context.get("seed")
        if seed is not None:
            seed = derive_seed(seed, view["episode"], view.last_event, view.seat, step)
        request = Request(self.transport.name, messages, form, seed, temperature, entropy)
        if journal := context.get("journal"):
            return await journal.reply(step, request, lambda: self.transport.send(request))
        return await self.transport.send(request)

    def _answer(self, value: Any, reply: Reply, first: Mapping[str, Space], reason: bool) -> Answer:
        fields = reader.reply_fields(reply.text) if reason or first else {}
        extras = {}
        for name, space in first.items():
            with suppress(Unreadable, IllegalMove):
                extras[name] = reader.convert(fields.get(name), space)
        reasoning = fields.get("reasoning", "" if fields else reader.visible(reply.text)) if reason else ""
        return Answer(value, self._trim(reasoning), extras, reply.entropy, reply.entropy_source)

    def _trim(self, text: object) -> str:
        return " ".join(str(text).split())[: self.reasoning_chars]
