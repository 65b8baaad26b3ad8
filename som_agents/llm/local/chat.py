"""The LangChain face of a local model."""

import asyncio
from concurrent.futures import Future
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import ConfigDict, Field

from som_agents.core.concurrency import run_blocking
from som_agents.core.errors import BadInput
from som_agents.core.validation import validate
from som_agents.llm.local import worker
from som_agents.llm.local.request import Options, Precision, Request, Weights

_DEFAULTS = ("temperature", "top_p", "max_tokens", "thinking")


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
        return {name: getattr(self, name) for name in ("model", "dtype", *_DEFAULTS)}

    def _generate(self, messages: list[Any], stop: Any = None, run_manager: Any = None, **kwargs: Any) -> ChatResult:
        future = self._submit(messages, stop=stop, **kwargs)
        try:
            return ChatResult(generations=[ChatGeneration(message=future.result())])
        finally:
            future.cancel()  # Ctrl-C in a notebook must stop the work too.

    async def _agenerate(self, messages: list[Any], stop: Any = None, run_manager: Any = None, **kw: Any) -> ChatResult:
        message = await asyncio.wrap_future(self._submit(messages, stop=stop, **kw))
        return ChatResult(generations=[ChatGeneration(message=message)])

    def batch(self, inputs: list[Any], config: Any = None, *, return_exceptions: bool = False, **kwargs: Any) -> Any:
        # LangChain's thread pool would hold back all but a few calls, and make Ctrl-C wait for those.
        return run_blocking(self.abatch(inputs, config, return_exceptions=return_exceptions, **kwargs))

    async def read(self, texts: list[str]) -> list[AIMessage]:
        """For each plain text, an empty reply whose metadata holds the likely `next_tokens` with their chances."""
        return await asyncio.gather(*(asyncio.wrap_future(self._submit([], text, max_tokens=1)) for text in texts))

    def _submit(self, messages: list[BaseMessage], text: str = "", /, **given: Any) -> Future[AIMessage]:
        if isinstance(given.get("stop"), str):
            given["stop"] = [given["stop"]]
        chosen = {name: value for name, value in given.items() if value is not None}
        options = validate(Options, {name: getattr(self, name) for name in _DEFAULTS} | chosen)
        weights = Weights(self.model, self.device, self.dtype)
        worker.submit(request := Request(weights, self.cache_mb, list(map(_turn, messages)), options, text))
        return request.future


def _turn(message: BaseMessage) -> dict[str, str]:
    if any(block["type"] not in ("text", "reasoning") for block in message.content_blocks):
        raise BadInput("A local model reads only text, but a message holds a file, an image or a tool call.")
    role = convert_to_openai_messages([message])[0]["role"]
    return {"role": role, "content": str(message.text)}
