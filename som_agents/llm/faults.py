"""Reads a provider's error: is it one to wait out, one to adapt to, or one that ends the run?"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from langchain_core import exceptions

from som_agents.core.errors import SomError
from som_agents.core.secrets import scrub


class NoAnswer(SomError):
    """The model replied every time, but never with a usable answer.

    Example:
        >>> from som_agents import make_agent
        >>> from som_agents.games import GuessAverage
        >>> try:
        ...     move = make_agent("direct").invoke({"view": GuessAverage().view("P1")})["decision"]["action"]
        ... except NoAnswer:
        ...     move = 50
    """


class CallFailed(SomError):
    """One call could not be completed. Others may still work."""


class ModelUnusable(SomError):
    """No call to this model can work until the user changes something."""


_SPENT = "The account's quota is spent. Add credit or raise its limit, then run the same command again."
_NO_CREDIT = (
    r"(insufficient|lack of|out of|not enough)[_ ](balance|credit|funds)|insufficient[_ ]quota|(credit|account) balance"
    r"|billing_hard_limit|arrear"
)
_QUOTA = r"exceeded your current quota|usage limit|spend(ing)? (limit|cap)|budget (has been |is )?exceeded"
_DAILY = r"per[ _-]?(day|month)|\b(daily|monthly)\b"
_MINUTE = r"(per|a|each|every|/)[ _-]?(min(ute)?|sec(ond)?)(\b|(?-i:[A-Z]))|\b[RT]PM\b"
_BAD_KEY = r"(invalid|incorrect|wrong|missing|expired)\W+(x-)?api[ _-]?key|api[ _-]?key\W*(is |has )?(not valid|invalid|expired)|_KEY_INVALID"  # noqa: E501
_REVOKED = r"\b(key|token|credentials?)\b[^.]{0,40}\b(revoked|expired|deactivated)"
_NO_MODEL = r"model_not_found|model_decommissioned|not a valid model|model not exist|(unknown|invalid) model\b"
_TOO_LONG = (
    r"context[ _](length|size|window|limit)|(prompt|input|request) (is )?too (long|large)|too many tokens"
    r"|max(imum)?[ _](model|sequence|seq|total)[ _](len|tokens)|\bn_ctx\b|\binputs?.? tokens \+"
    r"|ContextWindowExceeded|input tokens exceed"
)
_FILTERED = (
    r"content[ _](filter|policy|management policy|exists risk)|ResponsibleAIPolicy|moderation|\bflagged\b"
    r"|invalid_prompt|(inappropriate|unsafe|sensitive|prohibited) content"
)
_TOO_FAST = r"too many (concurrent )?requests|rate[ _-]?limit|slow down|throttl"
_NOT_READY = (
    r"(still|currently|is) (loading|starting|warming)|loading (the )?model|overloaded|at capacity|\bis busy"
    r"|temporarily unavailable"
)
_BAD_GENERATION = (
    r"json_validate_failed|failed_generation|failed to (generate|validate) (valid )?JSON"
    r"|\b(output|generat\w+)\b.{0,30}\b(not|n't|invalid)\b.{0,12}\b(JSON|match|conform)"
)
_NETWORK = r"Timeout|Connect|Disconnect|Transport|Protocol|ReadError|Payload|ClientOS|JSONDecode|ResponseValidation"
_NO_MESSAGE = r"choices|list index out of range|'NoneType' object has no attribute 'get'"
# A gateway may answer 200 with a page of its own, or with no choices.
_BROKEN_BODY = rf"Unexpected response type|{_NO_MESSAGE}|No data received|server_error"
_NO_CONNECTION = ("ConnectError", "ConnectionRefusedError", "ClientConnectorError")
_WAIT = re.compile(r"(?:retry|again|wait|resets?)\D{0,20}?((?:[\d.]+ ?(?:ms|milli|[hms])[a-z]* ?)+)", re.I)
_SECONDS_IN = {"h": 3600, "mi": 60, "m": 60, "s": 1, "ms": 0.001, "milli": 0.001}
_ECHOES = ("input", "failed_generation", "flagged_input", "links")
_LONGEST_READ = 4000


class Fault:
    """One error, whichever package raised it and however the server wrapped it."""

    def __init__(self, error: Exception) -> None:
        self.error = error
        self._chain = list(_causes(error))
        body = next(filter(None, map(_body, self._chain)), None)
        found = list(_strings(body))
        # aiohttp gives a reply that broke off a code of 400, which the server never sent.
        answers = [e for e in self._chain if type(e).__module__ != "aiohttp.http_exceptions"]
        codes = [getattr(e, name, None) for e in answers for name in ("status_code", "code")]
        codes += [int(text) for key, text in found if key == "code" and text.isdecimal()]
        codes += map(int, re.findall(r"\(code: (\d{3})\)", str(error)))
        self.status: int | None = next((code for code in codes if isinstance(code, int) and 300 <= code < 600), None)
        said = [text for key, text in found if key in ("message", "msg", "error", "detail", "raw", "loc", "")]
        self.message = " ".join(said or [str(error)])[:_LONGEST_READ]
        """The server's own words."""
        labels = [f"{key} {text}" if key == "retryDelay" else text for key, text in found if text not in said]
        self._words = " ".join([self.message, *labels])[: 2 * _LONGEST_READ]
        shown = "a reply with no message" if not self.status and self.find(_NO_MESSAGE) else self.message
        shown = " ".join(scrub(shown).split())[:300].rstrip(".") or type(error).__name__
        self.summary = f"HTTP {self.status}: {shown}" if self.status else shown
        """One short line, without any key that the server echoed."""
        self.status = self._meant_status()

    def _meant_status(self) -> int | None:
        """The usual status for what the words say, since servers differ more in their codes than in their words."""
        if self.status not in (400, 403, 404, 413, 422) or self.find(_TOO_LONG):
            return self.status
        if self.find(_TOO_FAST) or (self.find(_MINUTE) and self.wait is not None):
            return 429
        if self.find(_NOT_READY):
            return 503
        # A router that finds no host for the settings, though it has the model.
        return 400 if self.status == 404 and self.find(r"\bparameters\b") else self.status

    def find(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self._words, re.I)

    def numbers(self) -> list[int]:
        found = re.findall(r"(?<![\w.-])\d{1,3}(?:,\d{3})+\b|(?<![\w.-])\d{1,9}\b", self.message)
        return [int(number.replace(",", "")) for number in found]

    @property
    def advice(self) -> str | None:
        """What the user must do, if no further call can work."""
        passes = self.status == 429 and (self.wait is not None or self.find(_MINUTE))
        if self.status == 402 or (self.find(_NO_CREDIT) and not self.find(_MINUTE)) or self.find(r"limit: 0\b"):
            return _SPENT
        if self.find(_QUOTA) and not passes:
            return _SPENT
        # Gemini names a wait of seconds even when the day's quota is gone.
        if self.status == 429 and (self.find("(?-i:PerDay)") or (self.find(_DAILY) and not passes)):
            return "The day's quota is spent. Run the same command again when it is renewed."
        is_bad_key = self.find(_BAD_KEY) or (self.status == 400 and self.find(_REVOKED))
        if self.status in (401, 403) or is_bad_key or isinstance(self.error, exceptions.ModelAuthenticationError):
            return "Check the API key, and that it may use this model. A base URL gets only the key in --api-key-env."
        if self.status and self.status < 400:
            return "The server redirects, and the key does not follow. Give the address that it leads to."
        if (
            self.status == 404
            or self.find(_NO_MODEL)
            or (not self.status and isinstance(self.error, exceptions.ModelNotFoundError))
        ):
            return "Check the model's name, and the base URL, which usually ends in /v1."
        return None

    @property
    def is_about_request(self) -> bool:
        """Whether the server, or the package before it, may have objected to what was asked."""
        if self.status is None:
            return isinstance(self.error, TypeError | ValueError) and not self.is_transient
        return self.status in (400, 403, 404, 413, 415, 422, 501)

    @property
    def is_too_long(self) -> bool:
        said = self.status == 413 or (self.status in (400, 422, 500) and self.find(_TOO_LONG))
        return bool(said) or isinstance(self.error, exceptions.ContextOverflowError)

    @property
    def is_filtered(self) -> bool:
        if self.status is None:
            return bool(self.find("content filter"))
        return self.status in (400, 403, 451) and bool(self.find(_FILTERED))

    @property
    def is_bad_generation(self) -> bool:
        """The request was fine, but what the model wrote failed the server's own check."""
        return self.status in (400, 422) and bool(self.find(_BAD_GENERATION))

    @property
    def is_transient(self) -> bool:
        if self.status:
            return self.status in (408, 409, 425, 429, 498) or self.status >= 500
        if getattr(self.error, "is_retryable", False) or hasattr(self.error, "response") or self.find(_BROKEN_BODY):
            return True
        # An error in the body of a 200, or in mid-stream.
        is_in_body = bool(_body(self.error)) or getattr(self.error, "status_code", None) in (-1, 200)
        return is_in_body or any(re.search(_NETWORK, kind.__name__) for kind in type(self.error).__mro__)

    @property
    def is_timeout(self) -> bool:
        return any("Timeout" in type(error).__name__ for error in self._chain)

    @property
    def is_unreachable(self) -> bool:
        """Whether no connection was made at all."""
        return any(kind.__name__ in _NO_CONNECTION for error in self._chain for kind in type(error).__mro__)

    @property
    def may_be_billed(self) -> bool:
        """Whether the request may have reached the model, though no answer came: also past a gateway that gave up."""
        is_unsent = any(re.match("(Connect|Pool)Timeout", type(error).__name__) for error in self._chain)
        return self.status in (None, 504, 524) and not (self.is_unreachable or is_unsent)

    @property
    def wait(self) -> float | None:
        """The seconds that the server asked us to wait, in a header or in words."""
        for error in self._chain:
            headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None)
            if value := (headers or {}).get("retry-after"):
                with suppress(ValueError):
                    return max(0.0, float(value))
                with suppress(ValueError):
                    return max(0.0, float(parsedate_to_datetime(value).timestamp() - time.time()))
        if asked := _WAIT.search(self._words):
            parts = re.findall(r"(\d*\.?\d+) ?(ms|milli|mi|[hms])", asked[1].lower())
            return sum(float(count) * _SECONDS_IN[unit] for count, unit in parts)
        return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _body(error: BaseException) -> Any:
    """The body of the server's reply, which each package keeps under another name."""
    first = error.args[0] if error.args and isinstance(error.args[0], dict) else None
    for body in (*(getattr(error, name, None) for name in ("body", "details", "error")), first):
        if isinstance(body, str):
            with suppress(ValueError, RecursionError):
                body = json.loads(body)
        if body and isinstance(body, dict | list | str):
            return body
    return None


def _strings(value: object, key: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each text in a body, with its key, but not what the server echoes of the request or of the model's output."""
    if key in _ECHOES or depth > 10:
        return
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _strings(part, str(name), depth + 1)
    elif isinstance(value, list):
        for part in value:
            yield from _strings(part, key, depth + 1)
    elif isinstance(value, str) or (key == "code" and value):
        yield key, str(value)
