"""The requests that it takes to get one question answered by one model."""

import re
from dataclasses import replace

from langchain_core.messages import AIMessage
from tenacity import AsyncRetrying

from som_agents.core.errors import IllegalMove, SomError
from som_agents.core.secrets import scrub
from som_agents.llm import reader
from som_agents.llm.backoff import Setback
from som_agents.llm.calls import Reply, Request
from som_agents.llm.completion import Completion
from som_agents.llm.connection import invoke
from som_agents.llm.entropy import reply_entropy
from som_agents.llm.faults import CallFailed, Fault, ModelUnusable
from som_agents.llm.profiles.base import ANY_JSON, LIMIT_NAMES, SCHEMA, Messages, Profile, Settings
from som_agents.llm.prose import Unreadable
from som_agents.llm.quirks import SYSTEM, Quirks
from som_agents.llm.schema import conforms, json_schema
from som_agents.llm.thinking import opens_unseen
from som_agents.llm.token_limit import MOST_GROWTH, TokenLimit
from som_agents.llm.transcript import estimate_tokens

_TRIED_WITHOUT = ("logprobs", SCHEMA, "seed", "max_completion_tokens", "top_p", "temperature", SYSTEM)
"""In this order, when a server rejects a request and does not say why."""
_CONTROL_TOKEN = re.compile(
    r"<(?=[|\uff5c]|/?(?:s|bos|eos|think|tool_\w+|(?:start|end)_of_\w+)>|\w+\|>)|\[(?=/?(?:INST|SYSTEM_PROMPT|THINK)\])"
)
"""The start of one, in the usual families of open models. Their servers read such tokens inside a message too."""
_BAD_GENERATIONS = _EARLY_ENDS = 3
_RAN_OUT = 0.9
_PADDING = 200
_TOKENS_OF_A_MESSAGE = 8
_SHORTEST_CONTEXT = 1024
_REPLY_WITH_NO_LIMIT = 4096


class Exchange:
    """Each `send` ends with one request that may be paid for. Those that are turned away are repeated within it."""

    def __init__(self, profile: Profile, quirks: Quirks, request: Request, retrying: AsyncRetrying) -> None:
        self.profile, self._quirks, self._request, self._retrying = profile, quirks, request, retrying
        self.failure: SomError | None = None
        """Set when the last reply was discarded and no further request would help."""
        self.retries = 0
        """The requests that failed since the last reply."""
        own = profile.token_limit
        self._first_limit = quirks.token_limit or own
        highest = min((own or 0) * MOST_GROWTH, profile.abilities.get("max_output_tokens") or float("inf"))
        self._prompt = hash(tuple(text for _, text in request.messages[:2]))
        is_endless = self._prompt in quirks.endless
        self._limit = TokenLimit(self._first_limit, 0 if is_endless else int(highest))
        self._setback: Setback | None = None
        """That of a request which is paid for. It is raised at the next try, once the journal has the request."""
        self._left_out: set[str] = set()
        self._unexplained: Fault | None = None
        self._suspect: str | None = None
        self._before_suspect: Settings = {}
        self._garbled: tuple[object, str] | None = None
        self._bad_generations = self._early_ends = 0
        self._counted_prompt = 0

    async def send(self) -> Reply:
        return await self._retrying(self._adapting)

    async def _adapting(self) -> Reply:
        """Change the request until the server takes it."""
        if setback := self._setback:
            self._setback = None
            raise setback
        while True:
            sent = self._quirks.apply(self.profile.settings(self._request, self._limit.value), self._left_out)
            settings = {name: value for name, value in sent.items() if name != SYSTEM}
            messages = self._request.messages if SYSTEM in sent else _without_system(self._request.messages)
            if not self.profile.local:
                messages = [(role, _CONTROL_TOKEN.sub("\\g<0>\u200b", text)) for role, text in messages]
            try:
                message = await invoke(self.profile, messages, settings)
            except SomError as error:
                raise ModelUnusable(str(error)) from None
            except Exception as error:
                fault = Fault(error)
            else:
                return self._judged(message, settings)
            self._recover(fault, sent)
            if self._setback or self.failure:
                return self._unanswered(fault, settings)

    def _unanswered(self, fault: Fault, settings: Settings) -> Reply:
        """Stands for a request of which no token counts came back."""
        longest = self._limit.value or _REPLY_WITH_NO_LIMIT
        usage = {"input_tokens": self._prompt_tokens(), "output_tokens": longest, "total_tokens": 0}
        reply = self._reply(Completion(AIMessage("", usage_metadata=usage)), settings)
        return replace(reply, discarded=fault.summary, estimated=True)

    def _judged(self, message: AIMessage, settings: Settings) -> Reply:
        if self._suspect and self._unexplained:
            self._quirks.learn(self._suspect, self._unexplained, self._before_suspect)
            self._suspect = None
        completion = Completion(message)
        if not completion.text.lstrip().startswith(("{", "```")):
            if (opens := opens_unseen(completion.text)) is not None:
                self._quirks.opens_thinking = opens
            elif self._quirks.opens_thinking and completion.output_tokens:
                completion.text = f"<think>{completion.text}"
        # Some servers report every reply as finished.
        is_at_limit = completion.output_tokens == self._limit.value and not self.profile.local
        completion.ran_out = is_at_limit and not self._is_whole(completion)
        self._counted_prompt = completion.input_tokens
        reply = self._reply(completion, settings)
        try:
            objection = self._objection(completion, settings)
        except SomError as error:
            self.failure, objection = error, str(error)
        return replace(reply, discarded=objection) if objection else reply

    def _recover(self, fault: Fault, sent: Settings) -> None:
        """Prepare another try, or raise."""
        name, cause = self.profile.name, fault.summary
        if fault.is_filtered and fault.status:
            raise self._refusal(cause)
        if fault.is_filtered:  # Azure's package raises on a filtered reply, and loses its token counts.
            self.failure = self._refusal(cause)
            return
        culprit = self._quirks.culprit(fault, sent)
        # A 403 or 404 may be about one setting, and not about the key or the model.
        if (advice := fault.advice) and not (culprit and fault.status in (403, 404)):
            raise ModelUnusable(f"{name} refused the call ({cause}). {advice}")
        is_explained = culprit not in (None, *LIMIT_NAMES) or fault.is_bad_generation
        has_other_limit = self._limit.adapt(fault, self._prompt_tokens(), is_explained=is_explained)
        if has_other_limit:
            return
        if fault.is_too_long:
            raise self._too_long(f"The prompt is too long for {name} ({cause}).")
        if has_other_limit is not None:
            raise CallFailed(f"{name} accepts no limit that lets it finish ({cause}). Set max_tokens in its table.")
        if fault.is_bad_generation and self._bad_generations < _BAD_GENERATIONS:
            self._bad_generations += 1
            self._left_out |= {SCHEMA} if self._bad_generations > 1 else set()
        elif culprit:
            self._quirks.learn(culprit, fault, sent)
            return
        elif fault.is_transient:
            setback = Setback(cause, fault, never_reached=not self._quirks.reached)
            if fault.may_be_billed:
                self._setback = setback
                return
            self.retries += 1
            raise setback
        elif not (fault.status in (400, 422) and self._try_with_less(fault, sent)):
            raise CallFailed(f"{name} failed ({cause}). `som-agents doctor` shows what it accepts.") from fault.error
        self.retries += 1

    def _try_with_less(self, fault: Fault, sent: Settings) -> bool:
        """Once more as it was, and then, on an unknown server, with one setting fewer each time."""
        if fault.summary in self._quirks.unexplained:
            return False
        is_first, self._unexplained = self._unexplained is None, fault
        if is_first:
            return True
        suspects = [name for name in _TRIED_WITHOUT if name in sent and self.profile.is_unknown_server]
        if not suspects:
            self._quirks.unexplained.add(fault.summary)
            return False
        self._suspect, self._before_suspect = suspects[0], sent
        self._left_out.add(self._suspect)
        return True

    def _objection(self, completion: Completion, settings: Settings) -> str | None:
        """Why the reply should be asked for again. Raises if that would not help."""
        if refusal := completion.refusal:
            raise self._refusal(refusal)
        if self._declines_again(completion):
            raise self._refusal(" ".join(completion.text.split())[:200].rstrip("."))
        if completion.is_interrupted and not self._is_whole(completion):
            return self._try_later(f"the reply ended with {completion.reason[:60]!r}")
        read, written = completion.input_tokens, sum(len(text) for _, text in self._request.messages)
        # No tokenizer gets six characters into each token of a game's history.
        if self.profile.is_unknown_server and read >= _SHORTEST_CONTEXT and written > 6 * read:
            raise self._too_long(f"{self.profile.name} dropped part of the prompt: it counted only {read:,} tokens.")
        if self._is_garbled(completion, settings):
            self._left_out.add(SCHEMA)
            self._garbled = (settings[SCHEMA], completion.text)
            return "it was unusable under the schema"
        self._compare_with_garbled(completion)
        if completion.is_unanswered:
            return self._try_later(" ".join(scrub(completion.text).split())[:200] or "an empty reply")
        if completion.is_cut_off:
            return self._after_cut_off(completion)
        if self._limit.value != self._first_limit:
            self._quirks.token_limit = self._limit.value
        return None

    def _try_later(self, cause: str) -> str:
        self._setback = Setback(cause)
        return cause

    def _is_garbled(self, completion: Completion, settings: Settings) -> bool:
        """Some servers answer a schema with nothing, with nonsense or with endless white space."""
        if self.profile.local or SCHEMA not in settings:
            return False
        if completion.is_cut_off:
            return completion.text[-_PADDING:].isspace()
        if self._is_whole(completion):
            self._quirks.schema_works = True
            return False
        return str(settings[SCHEMA]) not in self._quirks.harmless and not self._is_usable(completion)

    def _compare_with_garbled(self, completion: Completion) -> None:
        """Learn from the reply without a schema whether the schema was to blame."""
        if self._garbled is None or completion.is_cut_off or completion.is_unanswered:
            return
        (schema, text), self._garbled = self._garbled, None
        if self._is_usable(completion):
            self._quirks.drop_schema(schema, "it answers only without one")
        elif text == completion.text or text.lstrip()[:1].isalpha():
            self._quirks.harmless.add(str(schema))

    def _after_cut_off(self, completion: Completion) -> str | None:
        limit, used = self._limit.value, completion.output_tokens
        if completion.is_oversized or not limit:
            return None
        if not completion.is_context_full and (not used or used >= _RAN_OUT * limit):
            if self._limit.grow():
                return f"it was cut off at {limit} tokens"
            if self._limit.refused:
                raise self._too_long(f"{self.profile.name} cannot finish a reply in the {limit} tokens that it allows.")
            self._quirks.endless.add(self._prompt)
            return None
        # The server ended it, and not our limit. That may pass, or the server may not count the model's thinking.
        self._early_ends += 1
        if completion.is_context_full or self._early_ends >= _EARLY_ENDS:
            raise self._too_long(f"{self.profile.name} cuts its reply off after {used} tokens: its context seems full.")
        if self._early_ends == 2:
            self._limit.grow()
        return f"the server cut it off after {used} tokens"

    def _declines_again(self, completion: Completion) -> bool:
        """One refusal in words may be chance, so the client asks again. A second one is the model's answer."""
        earlier = [text for role, text in self._request.messages if role == "assistant"]
        has_declined = any(map(reader.declines, earlier))
        return has_declined and reader.declines(completion.text) and not self._is_usable(completion)

    def _is_whole(self, completion: Completion) -> bool:
        return conforms(completion.text, json_schema(self._request.form))

    def _is_usable(self, completion: Completion) -> bool:
        try:
            reader.read(completion.text, self._request.form["fields"]["answer"])
        except (Unreadable, IllegalMove):
            return False
        return True

    def _prompt_tokens(self) -> int:
        estimate = sum(estimate_tokens(text) + _TOKENS_OF_A_MESSAGE for _, text in self._request.messages)
        return self._counted_prompt or estimate

    def _refusal(self, cause: str) -> CallFailed:
        return CallFailed(
            f"{self.profile.name} or its content filter refused to answer ({cause}). "
            "Reword the rules or the prompts, or use another model."
        )

    def _too_long(self, what: str) -> CallFailed:
        return CallFailed(
            f"{what} Give the agent a lower history_tokens, as in direct:history_tokens=1000, "
            "or use a model with a longer context."
        )

    def _reply(self, completion: Completion, settings: Settings) -> Reply:
        sent = dict(settings)
        if sent.get(SCHEMA, ANY_JSON) != ANY_JSON:
            sent[SCHEMA] = True
        metadata = completion.message.response_metadata
        if dtype := metadata.get("dtype"):
            sent["dtype"] = str(dtype)
        retries, self.retries, self._quirks.reached = self.retries, 0, True
        return Reply(
            text=completion.text,
            cut_off=completion.is_cut_off,
            model=metadata.get("model_name") or self.profile.name,
            input_tokens=completion.input_tokens,
            cached_tokens=completion.cached_tokens,
            cache_written_tokens=completion.cache_written_tokens,
            output_tokens=completion.output_tokens,
            cost=completion.cost,
            tier=metadata.get("service_tier"),
            sent=sent,
            retries=retries,
            **(reply_entropy(completion.message) if self._request.entropy else {}),
        )


def _without_system(messages: Messages) -> Messages:
    if messages[0][0] != "system":
        return messages
    (_, rules), (role, prompt), *rest = messages
    return [(role, f"{rules}\n\n{prompt}"), *rest]
