"""Reads a provider's error: is it one to wait out, one to adapt to, or one that ends the run?"""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Literal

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


_NO_CREDIT = (
    r"(insufficient|lack of|out of|not enough)[_ ](balance|credit|funds)|insufficient[_ ]quota|(credit|account) balance"
    r"|billing_hard_limit|arrear"
)
_QUOTA = r"exceeded your current quota|usage limit|spend(ing)? (limit|cap)|budget (has been |is )?exceeded"
_DAILY = r"per[ _-]?(day|month)|\b(daily|monthly)\b"
_MINUTE = r"(per|a|each|every|/)[ _-]?(min(ute)?|sec(ond)?)(\b|(?-i:[A-Z]))|\b[RT]PM\b"
_BAD_KEY = (
    r"(invalid|incorrect|wrong|missing|expired)\W+(x-)?api[ _-]?key|_KEY_INVALID"
    r"|api[ _-]?key\W*(is |has )?(not valid|invalid|expired)"
)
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
_WAIT = re.compile(r"(?:retry|again|wait|resets?)\D{0,20}?((?:[\d.]+ ?(?:ms|milli|[hms])[a-z]* ?)+)", re.I)
_SECONDS_IN = {"h": 3600, "mi": 60, "m": 60, "s": 1, "ms": 0.001, "milli": 0.001}
_ECHOES = ("input", "failed_generation", "flagged_input", "links")
_LONGEST_READ = 4000

Kind = Literal["filtered", "too long", "bad generation", "rejected", "passing", "other"]
"""In a bad generation the request was fine, but what the model wrote failed the server's own check."""


class Fault:
    """One error, whichever package raised it and however the server wrapped it."""

    def __init__(self, error: Exception) -> None:
        self.error, chain = error, list(_causes(error))
        found = list(_strings(next(filter(None, map(_body, chain)), None)))
        said = [text for key, text in found if key in ("message", "msg", "error", "detail", "raw", "loc", "")]
        message = " ".join(said or [str(error)])[:_LONGEST_READ]
        labels = [f"{key} {text}" if key == "retryDelay" else text for key, text in found if text not in said]
        self._words = " ".join([message, *labels])[: 2 * _LONGEST_READ]
        numbers = re.findall(r"(?<![\w.-])\d{1,3}(?:,\d{3})+\b|(?<![\w.-])\d{1,9}\b", message)
        self.numbers = [int(number.replace(",", "")) for number in numbers]
        self.wait = _wait(chain, self._words)

        # aiohttp gives a reply that broke off a code of 400, which the server never sent.
        answers = [e for e in chain if type(e).__module__ != "aiohttp.http_exceptions"]
        codes = [getattr(e, name, None) for e in answers for name in ("status_code", "code")]
        codes += [int(text) for key, text in found if key == "code" and text.isdecimal()]
        codes += map(int, re.findall(r"\(code: (\d{3})\)", str(error)))
        status = next((code for code in codes if isinstance(code, int) and 300 <= code < 600), None)
        shown = "a reply with no message" if not status and self.find(_NO_MESSAGE) else one_line(message)
        self.summary = f"HTTP {status}: {shown}" if status else shown or type(error).__name__
        self.status = self._meant(status)
        self.kind = self._kind()

        classes = " ".join(kind.__name__ for cause in chain for kind in type(cause).__mro__)
        self.is_timeout = "Timeout" in classes
        self.is_unreachable = bool(re.search("ConnectError|ConnectionRefusedError|ClientConnectorError", classes))
        is_unsent = self.is_unreachable or re.search("(Connect|Pool)Timeout", classes)
        self.may_be_billed = self.status in (None, 504, 524) and not is_unsent
        """Whether the request may have reached the model, though no answer came: also past a gateway that gave up."""

    def find(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self._words, re.I)

    def _meant(self, status: int | None) -> int | None:
        """The usual status for what the words say, since servers differ more in their codes than in their words."""
        if status not in (400, 403, 404, 413, 422) or self.find(_TOO_LONG):
            return status
        if self.find(_TOO_FAST) or (self.find(_MINUTE) and self.wait is not None):
            return 429
        if self.find(_NOT_READY):
            return 503
        # A router that finds no host for the settings, though it has the model.
        return 400 if status == 404 and self.find(r"\bparameters\b") else status

    def _kind(self) -> Kind:
        status, error = self.status, self.error
        if (status in (400, 403, 451) and self.find(_FILTERED)) or (not status and self.find("content filter")):
            return "filtered"
        is_too_long = status == 413 or (status in (400, 422, 500) and self.find(_TOO_LONG))
        if is_too_long or isinstance(error, exceptions.ContextOverflowError):
            return "too long"
        if status in (400, 403, 404, 415, 422, 501):
            return "bad generation" if status in (400, 422) and self.find(_BAD_GENERATION) else "rejected"
        if status:
            return "passing" if status in (408, 409, 425, 429, 498) or status >= 500 else "other"
        is_in_body = _body(error) or hasattr(error, "response") or getattr(error, "status_code", None) in (-1, 200)
        is_on_network = any(re.search(_NETWORK, kind.__name__) for kind in type(error).__mro__)
        if is_in_body or is_on_network or getattr(error, "is_retryable", False) or self.find(_BROKEN_BODY):
            return "passing"
        return "rejected" if isinstance(error, TypeError | ValueError) else "other"  # By the provider's package.

    @property
    def advice(self) -> str | None:
        """What the user must do, if no further call can work."""
        status, find = self.status, self.find
        passes = status == 429 and (self.wait is not None or find(_MINUTE))
        has_no_credit = status == 402 or (find(_NO_CREDIT) and not find(_MINUTE)) or find(r"limit: 0\b")
        if has_no_credit or (find(_QUOTA) and not passes):
            return "The account's quota is spent. Add credit or raise its limit, then run the same command again."
        # Gemini names a wait of seconds even when the day's quota is gone.
        if status == 429 and (find("(?-i:PerDay)") or (find(_DAILY) and not passes)):
            return "The day's quota is spent. Run the same command again when it is renewed."
        is_bad_key = status in (401, 403) or find(_BAD_KEY) or (status == 400 and find(_REVOKED))
        if is_bad_key or isinstance(self.error, exceptions.ModelAuthenticationError):
            return "Check the API key, and that it may use this model. A base URL gets only the key in --api-key-env."
        if status and status < 400:
            return "The server redirects, and the key does not follow. Give the address that it leads to."
        if status == 404 or find(_NO_MODEL) or (not status and isinstance(self.error, exceptions.ModelNotFoundError)):
            return "Check the model's name, and the base URL, which usually ends in /v1."
        return None


def one_line(words: str) -> str:
    """A server's words in short, without any key that they echo."""
    return " ".join(scrub(words).split())[:300].rstrip(".")


def _wait(chain: list[BaseException], words: str) -> float | None:
    """The seconds that the server asked us to wait, in a header or in words."""
    for error in chain:
        headers = getattr(error, "headers", None) or getattr(getattr(error, "response", None), "headers", None)
        if value := (headers or {}).get("retry-after"):
            with suppress(ValueError):
                return max(0.0, float(value))
            with suppress(ValueError):
                return max(0.0, float(parsedate_to_datetime(value).timestamp() - time.time()))
    if asked := _WAIT.search(words):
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
