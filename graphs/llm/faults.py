"""Sorts a provider's errors into those to wait out, those to adapt to, and those that end the run."""

import re
import time
from collections.abc import Iterable, Iterator
from email.utils import parsedate_to_datetime

from langchain_core import exceptions

from som_agents.core.errors import SomError


class NoAnswer(SomError):
    """The model replied every time, but never with a usable answer."""


class CallFailed(SomError):
    """One call could not be completed. Others may still work."""


class ModelUnusable(SomError):
    """No call to this model can work until the user changes something."""


_SPENT = re.compile(r"insufficient_quota|exceeded your current quota|credit balance|billing_hard_limit", re.I)
_TOO_LONG = re.compile(r"context[ _](length|size|window)|prompt is too long|too many tokens", re.I)
_SECRET = re.compile(r"\b(sk-|Bearer )[\w*.-]+")
_NETWORK = re.compile(r"Timeout|Connect|Transport|Protocol|ReadError|JSONDecode|ResponseValidation")
# A gateway may answer 200 with a page of its own, or with an error where the choices should be.
_BROKEN_BODY = re.compile(r"Unexpected response type|choices|'code': (?:429|5\d\d)")
_SPELLINGS = {
    "response_format": r"response[_ ]format|json[_ ]schema|structured output|grammar",
    "top_p": r"top[_ -]p\b",
}


def status_of(error: BaseException) -> int | None:
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def summary(error: BaseException, secrets: Iterable[str] = ()) -> str:
    """The provider's own words, on one short line and without any key that it echoed."""
    body = getattr(error, "body", None)
    text = str(body["message"] if isinstance(body, dict) and body.get("message") else error)
    for secret in secrets:
        text = text.replace(secret, "…")
    text = " ".join(_SECRET.sub(r"\1…", text).split())[:300].rstrip(".") or type(error).__name__
    return f"HTTP {status_of(error)}: {text}" if status_of(error) else text


def advice(error: BaseException) -> str | None:
    """What the user must do, if the error means that no further call can work."""
    status = status_of(error)
    if status == 402 or _SPENT.search(str(error)):
        return "The account's quota is spent. Add credit, then run the same command again."
    if status in (401, 403) or isinstance(error, exceptions.ModelAuthenticationError):
        return "Check the API key, and that it may use this model."
    if status == 404 or isinstance(error, exceptions.ModelNotFoundError):
        return "Check the model's name, and the base URL, which usually ends in /v1."
    return None


def is_too_long(error: BaseException) -> bool:
    overflow = status_of(error) in (400, 413, 422) and _TOO_LONG.search(str(error))
    return isinstance(error, exceptions.ContextOverflowError) or bool(overflow)


def is_transient(error: BaseException) -> bool:
    if status := status_of(error):
        return status in (408, 409, 429) or status >= 500
    if getattr(error, "is_retryable", False) or hasattr(error, "response") or _BROKEN_BODY.search(str(error)):
        return True
    return any(_NETWORK.search(kind.__name__) for kind in type(error).__mro__)


def is_unreachable(error: BaseException) -> bool:
    """Whether no connection was made at all."""
    return any(type(e).__name__ in ("ConnectError", "ConnectionRefusedError") for e in _causes(error))


def rejected_setting(error: BaseException, sent: Iterable[str]) -> str | None:
    """The setting that the error complains of. Of several, the first one named is the culprit."""
    if status_of(error) not in (400, 422, 501) and not isinstance(error, TypeError):
        return None
    named = [
        (found.start(), name)
        for name in sent
        if (found := re.search(_SPELLINGS.get(name, rf"\b{name}\b"), str(error), re.I))
    ]
    return min(named)[1] if named else None


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked us to wait."""
    value = getattr(getattr(error, "response", None), "headers", {}).get("retry-after")
    if value is None:
        return None
    try:
        return max(0.0, float(value))
    except ValueError:
        try:
            return max(0.0, float(parsedate_to_datetime(value).timestamp() - time.time()))
        except ValueError:
            return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
