"""The requests that it takes to get one question answered by one model."""

import logging
import random
import re
from dataclasses import replace

from langchain_core.messages import AIMessage
from tenacity import AsyncRetrying, RetryCallState, retry_if_result

from som_agents.core.errors import IllegalMove, SomError
from som_agents.llm import reader
from som_agents.llm.calls import BE_BRIEF, LONGEST_TEXT, Reply, Request, ending_of, reply_of
from som_agents.llm.entropy import reply_entropy
from som_agents.llm.faults import CallFailed, Fault, ModelUnusable, one_line
from som_agents.llm.profile import ANY_JSON, LIMIT_NAMES, SCHEMA, Profile, Settings
from som_agents.llm.quirks import MOST_GROWTH, SYSTEM, Quirks, TokenLimit, culprit
from som_agents.llm.spelling import Unreadable
from som_agents.llm.thinking import opens_unseen
from som_agents.llm.transcript import estimate_tokens

log = logging.getLogger("som_agents")

RETRY = "is_retry"
"""The attribute that marks the log record of a retry."""
TRIES, TRIES_IF_NEVER_REACHED, TRIES_IF_RATE_LIMITED, TIMEOUTS = 10, 3, 14, 6
"""A minute's quota must be outlasted. Each timeout takes long, and may be charged for."""
LONGEST_WAIT, LONGEST_RETRY_AFTER = 15.0, 600.0

_TRIED_WITHOUT = ("logprobs", SCHEMA, "seed", "max_completion_tokens", "top_p", "temperature", SYSTEM)
"""In this order, when a server rejects a request and does not say why."""
_ERROR_AS_TEXT = re.compile(r"\s*\Z|\W{0,3}(?:\w+ ){0,2}error\b", re.I)
_BAD_GENERATIONS = _EARLY_ENDS = 3
_RAN_OUT = 0.9
_PADDING = 200
_TOKENS_OF_A_MESSAGE, _SHORTEST_CONTEXT, _REPLY_WITH_NO_LIMIT = 8, 1024, 4096
_jitter = random.Random()


class Exchange:
    """Each `send` ends with one request that may be paid for. Those that are turned away are repeated within it.

    With no `first_wait`, not even a passing fault is waited out.
    """

    def __init__(self, profile: Profile, quirks: Quirks, request: Request, first_wait: float) -> None:
        self.profile, self._quirks, self._request, self._first_wait = profile, quirks, request, first_wait
        self.failure: SomError | None = None
        """Set when the last reply was discarded and no further request would help."""
        self.retries = 0
        """The requests that failed since the last reply."""
        own = profile.token_limit
        highest = min(own * MOST_GROWTH, profile.abilities.get("max_output_tokens") or own * MOST_GROWTH)
        self._first_limit = quirks.token_limit or own
        # A model that is told to be brief has run past the highest limit already.
        self._limit = TokenLimit(self._first_limit, 0 if BE_BRIEF in request.messages[-1][1] else highest)
        self._prompt_tokens = sum(estimate_tokens(text) + _TOKENS_OF_A_MESSAGE for _, text in request.messages)
        self._setbacks: list[Fault] = []
        self._waits = self._bad_generations = self._early_ends = 0
        self._left_out: set[str] = set()
        self._unexplained: tuple[str | None, Fault, Settings] | None = None
        """The setting that was last left out for want of an explanation, the error, and what had been sent."""
        self._garbled: tuple[object, str] | None = None
        """A schema, and the unusable reply under it."""

    async def send(self) -> Reply:
        reply: Reply = await AsyncRetrying(retry=retry_if_result(lambda got: not got), wait=self._wait)(self._try)
        retries, self.retries, self._quirks.reached = self.retries, 0, True
        return replace(reply, model=reply.model or self.profile.name, retries=retries)

    async def _try(self) -> Reply | None:
        """None asks for another try."""
        if len(self._setbacks) > self._waits:  # That of a paid request is waited out once the journal has it.
            return None
        sent = self._quirks.apply(self.profile.settings(self._request, self._limit.value), self._left_out)
        settings, messages = {name: value for name, value in sent.items() if name != SYSTEM}, self._request.messages
        if SYSTEM not in sent and messages[0][0] == "system":
            (_, rules), (role, prompt), *rest = messages
            messages = [(role, f"{rules}\n\n{prompt}"), *rest]
        recorded = settings | ({SCHEMA: True} if settings.get(SCHEMA, ANY_JSON) != ANY_JSON else {})
        try:
            message = await self.profile.invoke(messages, settings)
        except SomError as error:
            raise ModelUnusable(str(error)) from None
        except Exception as error:
            fault = Fault(error)
        else:
            dtype = message.response_metadata.get("dtype")
            return replace(self._judged(message, settings), sent=recorded | ({"dtype": dtype} if dtype else {}))
        if not self._recover(fault, sent):
            return None
        counts = Reply("", input_tokens=self._prompt_tokens, output_tokens=self._limit.value or _REPLY_WITH_NO_LIMIT)
        return replace(counts, sent=recorded, discarded=fault.summary, estimated=True)

    def _wait(self, _: RetryCallState) -> float:
        """The seconds until the next try. Raises if none is worth it."""
        if (count := len(self._setbacks)) == self._waits:
            return 0
        self._waits, last, name = count, self._setbacks[-1], self.profile.name
        asked, cause, tries = last.wait or 0, last.summary, TRIES_IF_RATE_LIMITED if last.status == 429 else TRIES
        if not self._first_wait:
            raise CallFailed(f"{name} failed ({cause}).")
        if asked > LONGEST_RETRY_AFTER:
            raise ModelUnusable(f"{name} asks us to wait {asked:.0f} s ({cause}). Run the same command again then.")
        if sum(fault.is_timeout for fault in self._setbacks) >= TIMEOUTS:
            raise CallFailed(f"{name} timed out {TIMEOUTS} times ({cause}). Raise its timeout, or lower --concurrency.")
        if last.is_unreachable and count >= (tries := tries if self._quirks.reached else TRIES_IF_NEVER_REACHED):
            place = f" at {self.profile.base_url}" if self.profile.base_url else ""
            raise ModelUnusable(f"Cannot reach {name}{place} ({cause}). Check the address, and that the server is up.")
        if count >= tries:
            raise CallFailed(f"{name} failed {count} times in a row ({cause}). Try again later.")
        seconds: float = max(asked, min(LONGEST_WAIT, self._first_wait * 2 ** (count - 1)) * _jitter.uniform(0.5, 1))
        notice = "%s: %s. Retrying in %.1f s (try %d of %d)."
        log.warning(notice, name, cause, seconds, count + 1, tries, extra={RETRY: True})
        return seconds

    def _recover(self, fault: Fault, sent: Settings) -> bool:
        """Prepare another try, or raise. True if the request that failed may have to be paid for."""
        name, cause, setting = self.profile.name, fault.summary, culprit(fault, sent)
        if fault.kind == "filtered":
            self.failure = self._refusal(cause)
            if fault.status:
                raise self.failure
            return True  # Azure's package raises on a filtered reply, and loses its token counts.
        # A 403 or 404 may be about one setting, and not about the key or the model.
        if (advice := fault.advice) and not (setting and fault.status in (403, 404)):
            raise ModelUnusable(f"{name} refused the call ({cause}). {advice}")
        is_explained = setting not in (None, *LIMIT_NAMES)
        if has_other_limit := self._limit.adapt(fault, self._prompt_tokens, is_explained=is_explained):
            return False
        if fault.kind == "too long":
            raise self._too_long(f"The prompt is too long for {name} ({cause}).")
        if has_other_limit is not None:
            raise CallFailed(f"{name} accepts no limit that lets it finish ({cause}). Set max_tokens in its table.")
        if setting:
            self._quirks.learn(setting, fault, sent)
            return False
        if fault.kind == "passing":
            self._setbacks.append(fault)
            if fault.may_be_billed:
                return True
        elif fault.kind == "bad generation" and self._bad_generations < _BAD_GENERATIONS:
            self._left_out |= {SCHEMA} if self._bad_generations else set()
            self._bad_generations += 1
        elif fault.status not in (400, 422) or not self._try_with_less(fault, sent):
            raise CallFailed(f"{name} failed ({cause}). `som-agents doctor` shows what it accepts.") from fault.error
        self.retries += 1
        return False

    def _try_with_less(self, fault: Fault, sent: Settings) -> bool:
        """Once more as it was, and then, on an unknown server, with one setting fewer each time."""
        suspect = None
        if self._unexplained:
            suspect = next((name for name in _TRIED_WITHOUT if name in sent and self.profile.is_unknown_server), None)
            if suspect:
                self._left_out.add(suspect)
            else:
                self._quirks.unexplained.add(fault.summary)
        self._unexplained = (suspect, fault, sent)
        return fault.summary not in self._quirks.unexplained

    def _judged(self, message: AIMessage, settings: Settings) -> Reply:
        """The reply, marked as discarded if it cannot be used."""
        if self._unexplained and (suspect := self._unexplained[0]):
            self._quirks.learn(suspect, *self._unexplained[1:])
            self._unexplained = None
        reply = replace(reply_of(message), **(reply_entropy(message) if self._request.entropy else {}))
        self._prompt_tokens = reply.input_tokens or self._prompt_tokens
        if not reply.text.lstrip().startswith(("{", "```")):
            if (opens := opens_unseen(reply.text)) is not None:
                self._quirks.opens_thinking = opens
            elif self._quirks.opens_thinking and reply.output_tokens:
                reply = replace(reply, text=f"<think>{reply.text}")
        # Some servers report every reply as finished.
        if 0 < reply.output_tokens == self._limit.value and not (self.profile.local or self._is_whole(reply)):
            reply = replace(reply, cut_off=True)
        try:
            return replace(reply, discarded=self._objection(reply, *ending_of(message), settings.get(SCHEMA)))
        except SomError as error:
            self.failure = error
            return replace(reply, discarded=str(error))

    def _objection(self, reply: Reply, ending: str, reason: str, schema: object) -> str | None:
        """Why the reply should be asked for again. Raises if that would not help."""
        if ending == "refused":
            raise self._refusal(reason)
        # One refusal in words may be chance, so the client asks again. A second one is the model's answer.
        has_declined = any(reader.declines(text) for role, text in self._request.messages if role == "assistant")
        if has_declined and reader.declines(reply.text) and self._flaw(reply):
            raise self._refusal(reply.text)
        if ending == "interrupted" and not (reply.cut_off or self._is_whole(reply)):
            return self._try_later(f"the reply ended with {reason[:60]!r}")
        read, written = reply.input_tokens, sum(len(text) for _, text in self._request.messages)
        # No tokenizer gets six characters into each token of a game's history.
        if self.profile.is_unknown_server and read >= _SHORTEST_CONTEXT and written > 6 * read:
            raise self._too_long(f"{self.profile.name} dropped part of the prompt: it counted only {read:,} tokens.")
        if schema and not self.profile.local and self._is_garbled(reply, schema):
            self._left_out.add(SCHEMA)
            self._garbled = (schema, reply.text)
            return "it was unusable under the schema"
        if reply.cut_off:
            return self._after_cut_off(reply, is_context_full=ending == "context full")
        if read and not reply.output_tokens and _ERROR_AS_TEXT.match(reply.text):
            return self._try_later(one_line(reply.text) or "an empty reply")
        if self._garbled:  # The reply without the schema shows whether that was to blame.
            schema, garbled = self._garbled
            if not self._flaw(reply):
                self._quirks.drop_schema(schema, "it answers only without one")
            elif garbled == reply.text or garbled.lstrip()[:1].isalpha():
                self._quirks.harmless.add(str(schema))
        if self._limit.value != self._first_limit:
            self._quirks.token_limit = self._limit.value
        return None

    def _try_later(self, cause: str) -> str:
        self._setbacks.append(Fault(ConnectionError(cause)))
        return cause

    def _is_garbled(self, reply: Reply, schema: object) -> bool:
        """Some servers answer a schema with nothing, with nonsense or with endless white space."""
        if reply.cut_off:
            return reply.text[-_PADDING:].isspace()
        if self._is_whole(reply):
            self._quirks.schema_works = True
            return False
        return str(schema) not in self._quirks.harmless and bool(self._flaw(reply))

    def _after_cut_off(self, reply: Reply, *, is_context_full: bool) -> str | None:
        name, limit, used = self.profile.name, self._limit.value, reply.output_tokens
        if len(reply.text) >= LONGEST_TEXT or not limit:
            return None
        if not is_context_full and (not used or used >= _RAN_OUT * limit):
            if self._limit.grow():
                return f"it was cut off at {limit} tokens"
            if self._limit.refused:
                raise self._too_long(f"{name} cannot finish a reply in the {limit} tokens that it allows.")
            return None
        # The server ended it, and not our limit. That may pass, or the server may not count the model's thinking.
        self._early_ends += 1
        if is_context_full or self._early_ends >= _EARLY_ENDS:
            raise self._too_long(f"{name} cuts its reply off after {used} tokens: its context seems full.")
        if self._early_ends == 2:
            self._limit.grow()
        return f"the server cut it off after {used} tokens"

    def _flaw(self, reply: Reply) -> Exception | None:
        try:
            reader.read(reply.text, self._request.form["fields"]["answer"])
        except (Unreadable, IllegalMove) as flaw:
            return flaw
        return None

    def _is_whole(self, reply: Reply) -> bool:
        """Whether it is the JSON that was asked for. Its answer may be illegal, since not every schema has bounds."""
        is_json = reply.text.lstrip().startswith("{") and reader.reply_fields(reply.text).get("answer") is not None
        return is_json and not isinstance(self._flaw(reply), Unreadable)

    def _refusal(self, cause: str) -> CallFailed:
        advice = "Reword the rules or the prompts, or use another model."
        return CallFailed(f"{self.profile.name} or its content filter refused to answer ({one_line(cause)}). {advice}")

    def _too_long(self, what: str) -> CallFailed:
        advice = "Give the agent a lower history_tokens, as in direct:history_tokens=1000"
        return CallFailed(f"{what} {advice}, or use a model with a longer context.")
