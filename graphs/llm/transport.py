"""Gets one request through to a model: waits out faults, and gives a cut-off reply more room."""

import logging
import random
import weakref
from collections import Counter
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from som_agents.core.errors import SomError
from som_agents.graphs.llm import faults
from som_agents.graphs.llm.calls import Reply, Request
from som_agents.graphs.llm.entropy import reply_entropy
from som_agents.graphs.llm.faults import CallFailed, ModelUnusable
from som_agents.graphs.llm.profile import Profile
from som_agents.graphs.steps import call, pause

log = logging.getLogger("som_agents")

TRIES = 10
TRIES_IF_NEVER_REACHED = 3
FIRST_WAIT, LONGEST_WAIT, LONGEST_RETRY_AFTER = 0.25, 15.0, 600.0
TOKEN_LIMIT_GROWTH, TOKEN_LIMIT_STEPS = 4, 2

RETRY = "is_retry"
"""The attribute that marks the log record of a retry."""

_CUT_OFF = {"length", "max_tokens", "max_output_tokens"}
_jitter = random.Random()
_transports: "weakref.WeakValueDictionary[int, Transport]" = weakref.WeakValueDictionary()


def transport_to(model: BaseChatModel) -> "Transport":
    """The transport to a model. Agents share it, so a rejected setting is dropped once for them all."""
    return _transports.get(id(model)) or _transports.setdefault(id(model), Transport(model))


class Transport:
    def __init__(self, model: BaseChatModel) -> None:
        known_as = getattr(model, "model_name", None) or getattr(model, "model", None)
        where = "local:" if known_as and model._llm_type == "som-local" else ""
        self.name = model.name or f"{where}{known_as or model._llm_type}"
        self.profile = Profile(model, self.name)
        self._reached = False

    async def send(self, request: Request) -> Reply:
        token_limit, growths, failures = self.profile.token_limit, 0, 0
        tokens: Counter[str] = Counter()
        while True:
            settings = self.profile.settings(request, token_limit)
            model, arguments = self.profile.bind(settings)
            try:
                message = await call(model, request.messages, **arguments)
            except SomError as error:
                raise ModelUnusable(str(error)) from None
            except Exception as error:
                if not self._adapt(error, settings):
                    failures += 1
                    await self._wait_out(error, failures)
                continue
            self._reached = True
            used = _tokens(message)
            tokens.update(used)
            cut_off = _is_cut_off(message)
            if cut_off:
                # A reply that stops well short of the limit was cut by the server, not by us.
                ran_out = bool(token_limit and used["output_tokens"] >= 0.9 * token_limit)
                if (growths < TOKEN_LIMIT_STEPS) if ran_out else (failures + 1 < TRIES):
                    failures += 1
                    if token_limit and growths < TOKEN_LIMIT_STEPS:
                        token_limit, growths = token_limit * TOKEN_LIMIT_GROWTH, growths + 1
                    continue
            entropy, source = reply_entropy(message) if request.entropy else (None, None)
            return Reply(
                # A lone surrogate, which JSON allows, could be neither stored nor sent again.
                text=message.text.encode(errors="replace").decode(),
                cut_off=cut_off,
                model=message.response_metadata.get("model_name") or self.name,
                input_tokens=tokens["input_tokens"],
                cached_tokens=tokens["cached_tokens"],
                output_tokens=tokens["output_tokens"],
                sent={name: True if name == "response_format" else v for name, v in settings.items()},
                retries=failures,
                entropy=entropy,
                entropy_source=source,
            )

    def _adapt(self, error: Exception, settings: dict[str, Any]) -> bool:
        """Drop the setting that the error rejects. False if it is about something else."""
        setting = None if faults.is_too_long(error) else faults.rejected_setting(error, settings)
        if setting:
            self.profile.reject(setting, faults.summary(error, self.profile.secrets()))
        return setting is not None

    async def _wait_out(self, error: Exception, failures: int) -> None:
        """Sleep until another try is worth making, or raise."""
        cause = faults.summary(error, self.profile.secrets())
        if advice := faults.advice(error):
            raise ModelUnusable(f"{self.name} refused the call ({cause}). {advice}") from None
        if faults.is_too_long(error):
            raise CallFailed(
                f"The prompt is too long for {self.name} ({cause}). Give the agent a lower "
                "history_tokens, as in direct:history_tokens=1000, or use a model with a longer context."
            ) from None
        if not faults.is_transient(error):
            raise CallFailed(f"{self.name} failed ({cause}).") from error
        if faults.is_unreachable(error) and failures >= (TRIES if self._reached else TRIES_IF_NEVER_REACHED):
            place = f" at {self.profile.base_url}" if self.profile.base_url else ""
            raise ModelUnusable(
                f"Cannot reach {self.name}{place} ({cause}). Check the address, and that the server is up."
            ) from None
        asked = faults.retry_after(error)
        if failures >= TRIES or (asked or 0) > LONGEST_RETRY_AFTER:
            why = f"failed {failures} times in a row" if failures >= TRIES else f"asks us to wait {asked:.0f} s"
            raise CallFailed(f"{self.name} {why} ({cause}). Try again later.") from None
        wait = max(asked or 0, min(LONGEST_WAIT, FIRST_WAIT * 2 ** (failures - 1)) * _jitter.uniform(0.5, 1))
        notice = "%s: %s. Retrying in %.1f s (try %d of %d)."
        log.warning(notice, self.name, cause, wait, failures + 1, TRIES, extra={RETRY: True})
        await pause(wait)


def _tokens(message: AIMessage) -> dict[str, int]:
    usage: dict[str, Any] = dict(message.usage_metadata or {})
    return {
        "input_tokens": usage.get("input_tokens", 0),
        "cached_tokens": usage.get("input_token_details", {}).get("cache_read") or 0,
        "output_tokens": usage.get("output_tokens", 0),
    }


def _is_cut_off(message: AIMessage) -> bool:
    metadata = message.response_metadata
    reasons = [metadata.get(key) for key in ("finish_reason", "stop_reason", "done_reason")]
    reasons.append((metadata.get("incomplete_details") or {}).get("reason"))
    return any(str(reason).lower() in _CUT_OFF for reason in reasons)
