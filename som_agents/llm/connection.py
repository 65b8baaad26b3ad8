"""Makes one request within its time limit, from any thread or event loop."""

import asyncio
import weakref

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage

from som_agents.core.concurrency import in_thread, is_blocking, on_own_thread
from som_agents.llm.profiles.base import Messages, Profile, Settings

_first_loops: dict[int, "weakref.ref[asyncio.AbstractEventLoop] | None"] = {}
"""By each model's id, the event loop that its asynchronous client belongs to. None if that one is closed."""


async def invoke(profile: Profile, messages: Messages, settings: Settings) -> AIMessage:
    model, prompt, keywords = profile.call(messages, settings)
    seconds = profile.timeout

    def request() -> AIMessage:
        return model.invoke(prompt, **keywords)

    if limiter := profile.model.rate_limiter:
        await (on_own_thread(limiter.acquire) if is_blocking() else limiter.aacquire())
    try:
        if is_blocking():
            return await on_own_thread(request if seconds is None else lambda: in_thread(request).result(seconds))
        async with asyncio.timeout(seconds):
            if profile.local or _may_use_this_loop(profile):
                try:
                    return await model.ainvoke(prompt, **keywords)
                except Exception as error:
                    if not _is_closed_loop(error):
                        raise
                    _set_loop(profile.model, None)
            return await asyncio.wrap_future(in_thread(request))
    except TimeoutError as error:
        raise error if str(error) or not seconds else TimeoutError(f"no whole reply in {seconds:g} s") from None


def _may_use_this_loop(profile: Profile) -> bool:
    """An asynchronous client works only on the loop that first used it. The blocking one works anywhere."""
    loop, key = asyncio.get_running_loop(), id(profile.model)
    if key not in _first_loops:
        if profile.provider:
            _set_loop(profile.model, weakref.ref(loop))
        return True
    first = _first_loops[key]
    return first is not None and first() is loop


def _set_loop(model: BaseChatModel, loop: "weakref.ref[asyncio.AbstractEventLoop] | None") -> None:
    if id(model) not in _first_loops:
        weakref.finalize(model, _first_loops.pop, id(model), None)
    _first_loops[id(model)] = loop


def _is_closed_loop(error: BaseException) -> bool:
    """For a model that its owner has used on an earlier loop."""
    return any("Event loop is closed" in str(cause) for cause in (error, error.__cause__))
