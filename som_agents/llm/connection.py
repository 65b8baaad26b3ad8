"""Makes one request within its time limit, from any thread or event loop."""

import asyncio
import weakref

from langchain_core.messages import AIMessage

from som_agents.core.concurrency import in_thread, is_blocking
from som_agents.llm.profiles.base import Messages, Profile, Settings

_first_loops: dict[int, "weakref.ref[asyncio.AbstractEventLoop] | None"] = {}
"""By each model's id, the event loop that its asynchronous client belongs to. None if that one is closed."""


async def invoke(profile: Profile, messages: Messages, settings: Settings) -> AIMessage:
    model, prompt, keywords = profile.call(messages, settings)
    if limiter := profile.model.rate_limiter:
        await limiter.aacquire()
    try:
        async with asyncio.timeout(seconds := profile.timeout):
            if profile.local or (not is_blocking() and _may_use_this_loop(profile)):
                try:
                    return await model.ainvoke(prompt, **keywords)
                except Exception as error:
                    # Its owner may have used it on an earlier loop.
                    if "Event loop is closed" not in f"{error} {error.__cause__}":
                        raise
                    _first_loops[id(profile.model)] = None
            return await asyncio.wrap_future(in_thread(lambda: model.invoke(prompt, **keywords)))
    except TimeoutError as error:
        raise error if str(error) or not seconds else TimeoutError(f"no whole reply in {seconds:g} s") from None


def _may_use_this_loop(profile: Profile) -> bool:
    """A provider's asynchronous client works only on the loop that first used it. Its blocking one works anywhere."""
    loop, key = asyncio.get_running_loop(), id(profile.model)
    if key not in _first_loops:
        _first_loops[key] = weakref.ref(loop)
        weakref.finalize(profile.model, _first_loops.pop, key, None)
    first = _first_loops[key]
    return first is not None and (first() is loop or not profile.provider)
