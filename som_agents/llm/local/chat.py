"""The LangChain face of a local model."""

import asyncio
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from pydantic import ConfigDict, Field, ValidationError

from som_agents.core.concurrency import run_blocking
from som_agents.core.errors import BadInput
from som_agents.llm.local import worker
from som_agents.llm.local.request import Options, Precision, Reply, Request, Weights


class ChatLocal(BaseChatModel):
    """A causal language model from Hugging Face or a folder, run in this process.

    A call may set `seed`, `temperature`, `top_p`, `max_tokens`, `thinking`, `stop`, and `response_format` or
    `regex`. Weights load on the first call, and all objects for the same weights, device and dtype share them.
    """

    model_config = ConfigDict(extra="forbid")

    model: str = Field(min_length=1)
    temperature: float = Field(default=0.7, ge=0)
    top_p: float = Field(default=0.9, gt=0, le=1)
    max_tokens: int = Field(default=512, ge=1)
    thinking: bool = False
    """Lets a model that can think at length do so, in replies that no schema or regex constrains."""
    device: str | None = None
    """A torch device. By default CUDA, then MPS, then the CPU."""
    dtype: Precision = "float32"
    """The number type of the weights. It changes some answers, so nothing chooses it but you."""
    cache_mb: float = Field(default=2048, ge=0, allow_inf_nan=False)
    """Memory for the keys and values of prompts, which later calls reuse. In int8 as many tokens take half of it."""

    @property
    def _llm_type(self) -> str:
        return "som-local"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "dtype": self.dtype, **self._defaults}

    @property
    def _defaults(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("temperature", "top_p", "max_tokens", "thinking")}

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        request = self._submit(messages, stop, kwargs)
        try:
            return self._result(request.future.result())
        finally:
            request.future.cancel()  # Ctrl-C in a notebook must stop the work too.

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        request = self._submit(messages, stop, kwargs)
        return self._result(await asyncio.wrap_future(request.future))

    def batch(
        self,
        inputs: list[LanguageModelInput],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[AIMessage]:
        # LangChain's thread pool would hold back all but a few calls, and make Ctrl-C wait for those.
        return run_blocking(self.abatch(inputs, config, return_exceptions=return_exceptions, **kwargs))

    async def read(self, texts: list[str]) -> list[Reply]:
        """The `next_tokens` after each plain text."""
        weights, options = Weights(self.model, self.device, self.dtype), Options(**self._defaults)
        requests = [Request(weights, self.cache_mb, [], options, text) for text in texts]
        for request in requests:
            worker.submit(request)
        return await asyncio.gather(*(asyncio.wrap_future(request.future) for request in requests))

    def _submit(self, messages: list[BaseMessage], stop: list[str] | str | None, kwargs: dict[str, Any]) -> Request:
        given = {**kwargs, "stop": [stop] if isinstance(stop, str) else stop}
        try:
            options = Options(**self._defaults | {k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            faults = "; ".join(": ".join([*map(str, e["loc"]), e["msg"]]) for e in error.errors())
            raise BadInput(f"A local model cannot take these options. {faults}") from None
        turns = [_turn(message) for message in messages]
        request = Request(Weights(self.model, self.device, self.dtype), self.cache_mb, turns, options)
        worker.submit(request)
        return request

    def _result(self, reply: Reply) -> ChatResult:
        message = AIMessage(
            reply.text,
            usage_metadata={
                "input_tokens": reply.input_tokens,
                "output_tokens": reply.output_tokens,
                "total_tokens": reply.input_tokens + reply.output_tokens,
                "input_token_details": {"cache_read": reply.cached_tokens},
            },
            response_metadata={
                "finish_reason": reply.finish_reason,
                "model_name": self.model,
                "dtype": self.dtype,
                "token_entropies": reply.entropies,
                "legal_entropy": reply.legal_entropy,
            },
        )
        return ChatResult(generations=[ChatGeneration(message=message)])


def _turn(message: BaseMessage) -> dict[str, str]:
    if any(block["type"] not in ("text", "reasoning") for block in message.content_blocks):
        raise BadInput("A local model reads only text, but a message holds a file, an image or a tool call.")
    role = convert_to_openai_messages([message])[0]["role"]
    return {"role": role, "content": str(message.text)}
