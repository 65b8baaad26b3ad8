"""Gets a question to a model, or to its fallbacks, with each paid request passing through the journal."""

import weakref
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableWithFallbacks

from som_agents.core.queues import within_max_concurrency
from som_agents.core.secrets import remember_secrets
from som_agents.llm.calls import Reply, Request
from som_agents.llm.context import current_context
from som_agents.llm.exchange import RETRY as RETRY
from som_agents.llm.exchange import Exchange
from som_agents.llm.faults import CallFailed, ModelUnusable
from som_agents.llm.providers import profile_of
from som_agents.llm.quirks import Quirks

FIRST_WAIT = 0.25

_transports: "weakref.WeakValueDictionary[int, Transport]" = weakref.WeakValueDictionary()


class ModelWithFallbacks(BaseChatModel):
    """`model.with_fallbacks(…)` as a chat model, so that each member keeps its own profile and price."""

    members: list[BaseChatModel]

    @property
    def _llm_type(self) -> str:
        return "with-fallbacks"

    def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> ChatResult:
        message = self.members[0].with_fallbacks(self.members[1:]).invoke(messages, stop=stop, **kwargs)
        return ChatResult(generations=[ChatGeneration(message=message)])


def as_chat_model(model: Any) -> Any:
    """A chat model in place of what `with_fallbacks` returns. Anything else is left as it is."""
    if not isinstance(model, RunnableWithFallbacks):
        return model
    parts = [as_chat_model(part) for part in model.runnables]
    if not all(isinstance(part, BaseChatModel) for part in parts):
        return model
    members = [member for part in parts for member in members_of(part)]
    return ModelWithFallbacks(members=members, name=" or ".join(profile_of(member).name for member in members))


def members_of(model: BaseChatModel) -> list[BaseChatModel]:
    return model.members if isinstance(model, ModelWithFallbacks) else [model]


def transport_to(model: BaseChatModel) -> "Transport":
    """The transport to a model. Agents share it, so what one learns of the model holds for them all."""
    return _transports.get(id(model)) or _transports.setdefault(id(model), Transport(model))


class Transport:
    def __init__(self, model: BaseChatModel) -> None:
        self._model = model
        self.members = [(profile := profile_of(member), Quirks(profile)) for member in members_of(model)]
        self.profile, self.quirks = self.members[0]
        self.name = model.name or self.profile.name
        remember_secrets([vars(member) for member in members_of(model)])

    async def send(self, request: Request, step: str = "") -> Reply:
        """The reply to use. Further paid requests for it are journaled as `STEP+1`, `STEP+2`, …"""
        # A model that has a fallback gets one try.
        exchanges = [Exchange(*member, request, 0) for member in self.members[:-1]]
        exchanges.append(Exchange(*self.members[-1], request, FIRST_WAIT))
        send, journal, numbers = partial(_first_reply, exchanges), current_context().get("journal"), count()
        while True:
            # A discarded reply that is replayed sets no failure, so a run that resumes tries again.
            name = f"{step}+{number}" if (number := next(numbers)) else step
            async with within_max_concurrency(self):
                reply = await (journal.reply(name, request, send) if journal else send())
            if not reply.discarded:
                return reply
            if failure := exchanges[-1].failure:
                raise failure


async def _first_reply(exchanges: list[Exchange]) -> Reply:
    """That of the first model which has not failed."""
    failed = 0
    for member, exchange in enumerate(exchanges[:-1]):
        try:
            if not exchange.failure:
                reply = await exchange.send()
                return replace(reply, member=member, retries=reply.retries + failed)
        except (CallFailed, ModelUnusable) as error:
            exchange.failure, failed = error, failed + exchange.retries
        exchange.profile.notice("failed, so its fallback answers where it does", str(exchange.failure).rstrip("."))
    reply = await exchanges[-1].send()
    return replace(reply, member=len(exchanges) - 1, retries=reply.retries + failed)
