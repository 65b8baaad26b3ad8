"""A model that runs in this process."""

from typing import Any

from som_agents.llm.calls import Request
from som_agents.llm.grammar import local_schema
from som_agents.llm.profiles.base import Call, Messages, Profile, Settings, with_response_format


class Local(Profile):
    provider = "local"
    takes_seed = local = True

    @property
    def timeout(self) -> None:
        return None

    def schema(self, request: Request) -> dict[str, Any]:
        return local_schema(request.form)

    def call(self, messages: Messages, settings: Settings) -> Call:
        model = self.model.model_copy(update={"rate_limiter": None}) if self.model.rate_limiter else self.model
        return model, messages, with_response_format(settings)
