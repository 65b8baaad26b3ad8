"""Stand-ins for a chat model, for tests of everything around it."""

import asyncio
import json
import random
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field

TINY_MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = ["fear", "greed", "habit", "trend", "caution", "envy", "hope", "thrift", "pride", "doubt"]


def fill(schema, rng):
    """A random value that fits a JSON schema."""
    if "anyOf" in schema:
        return fill(rng.choice(schema["anyOf"]), rng)
    if "enum" in schema:
        # Most new names that SOM asks about are new indeed, and with even chances its graph would hardly grow.
        return "no match" if "no match" in schema["enum"] and rng.random() < 0.7 else rng.choice(schema["enum"])
    match schema["type"]:
        case "object":
            return {name: fill(field, rng) for name, field in schema["properties"].items()}
        case "array":
            return [fill(schema["items"], rng) for _ in range(rng.randint(schema["minItems"], schema["maxItems"]))]
        case "integer":
            return rng.randint(schema["minimum"], schema["maximum"])
        case "number":
            return rng.uniform(schema["minimum"], schema["maximum"])
        case "string":
            return rng.choice(WORDS)[: schema.get("maxLength")]
    return None


class ScriptedModel(BaseChatModel):
    """Answers by `script(prompt, schema)`; where that gives None, at random from the prompt and seed."""

    script: Callable | None = None
    temperature: float = 0.7
    max_tokens: int = 100
    calls: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "som-local"  # so that the client sends it schemas and seeds

    @property
    def prompts(self):
        return [call["prompt"] for call in self.calls]

    def _generate(self, messages, stop=None, run_manager=None, **settings):
        prompt = "\n".join(message.text for message in messages)
        schema = settings["response_format"]["json_schema"]["schema"]
        self.calls.append({"prompt": prompt, **settings})
        rng = random.Random(f"{prompt}{settings.get('seed')}")
        reply = self.script(prompt, schema) if self.script else None
        if reply is None:
            reply = fill(schema, rng)
        if not isinstance(reply, AIMessage):
            text = reply if isinstance(reply, str) else json.dumps(reply)
            reply = AIMessage(text, response_metadata={"token_entropies": [2 * rng.random()]})
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **settings):
        return self._generate(messages, **settings)


class ThreadedModel(ScriptedModel):
    """For a script that blocks. A local model is asked on the event loop, which such a script would hold up."""

    async def _agenerate(self, messages, stop=None, run_manager=None, **settings):
        return await asyncio.to_thread(self._generate, messages, **settings)


def replying(*replies):
    """A model that gives these replies in turn, and then the last one again."""
    waiting = list(replies)
    return ScriptedModel(script=lambda *_: waiting.pop(0) if len(waiting) > 1 else waiting[0])
