"""Gets a question to a model, or to its fallbacks, with each paid request passing through the journal."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableWithFallbacks

from som_agents.core.errors import SomError
from som_agents.core.queues import within_max_concurrency
from som_agents.core.secrets import remember_secrets
from som_agents.llm.backoff import RETRY as RETRY
from som_agents.llm.backoff import retrying
from som_agents.llm.calls import Journal, Reply, Request
from som_agents.llm.exchange import Exchange
from som_agents.llm.faults import CallFailed, ModelUnusable
from som_agents.llm.profiles import profile_of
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

    async def send(self, request: Request, journal: Journal | None = None, step: str = "") -> Reply:
        """The reply to use. Further paid requests for it are journaled as `STEP+1`, `STEP+2`, …"""
        waits = [*[None] * (len(self.members) - 1), FIRST_WAIT]
        members = zip(self.members, waits, strict=True)
        question = _Question(
            [Exchange(profile, quirks, request, retrying(profile, wait)) for (profile, quirks), wait in members]
        )
        numbers = count()
        while True:
            # A discarded reply that is replayed sets no failure, so a run that resumes tries again.
            name = f"{step}+{number}" if (number := next(numbers)) else step
            async with within_max_concurrency(self):
                reply = await (journal.reply(name, request, question.send) if journal else question.send())
            if not reply.discarded:
                return reply
            if question.failure:
                raise question.failure


class _Question:
    """Stays with each model until that has failed."""

    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        self._exchanges = exchanges
        self._current = 0

    @property
    def failure(self) -> SomError | None:
        return self._exchanges[-1].failure

    async def send(self) -> Reply:
        failed = 0
        while (exchange := self._exchanges[self._current]) is not self._exchanges[-1]:
            try:
                if not exchange.failure:
                    return self._marked(await exchange.send(), failed)
            except (CallFailed, ModelUnusable) as error:
                exchange.failure, failed = error, failed + exchange.retries
            exchange.profile.notice("failed, so its fallback answers where it does", str(exchange.failure).rstrip("."))
            self._current += 1
        return self._marked(await exchange.send(), failed)

    def _marked(self, reply: Reply, failed: int) -> Reply:
        return replace(reply, member=self._current, retries=reply.retries + failed) if self._current else reply
