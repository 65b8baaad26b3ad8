"""Each provider's wire format and documented rules, for a loopback server. No live provider was recorded."""

import json
import re
from dataclasses import dataclass
from typing import ClassVar

PRIVATE = 'Privately, I would say {"answer": 99}.'


class Rejected(Exception):
    def __init__(self, message, status=400, **more):
        self.status, self.message, self.more = status, message, more


@dataclass
class Said:
    """A reply, before it is put in a provider's format."""

    text: str
    ending: str = "stop"  # or "length", or "refusal"
    prompt: int = 100
    used: int = 10
    cached: int = 0
    written: int = 0


def require(holds, message, status=400):
    if not holds:
        raise Rejected(message, status)


def allow(body, names):
    for name, value in body.items():
        require(value is None or name in names.split(), f"Unrecognized request argument supplied: {name}")


def nodes(schema):
    yield schema
    for part in (
        *schema.get("properties", {}).values(),
        *schema.get("anyOf", []),
        *filter(None, [schema.get("items")]),
    ):
        yield from nodes(part)


def require_strict(schema):
    require(schema.get("type") == "object", "Invalid schema: the root must be an object")
    for node in nodes(schema):
        if node.get("type") == "object":
            is_closed = node.get("additionalProperties") is False and set(node["required"]) == set(node["properties"])
            require(is_closed, "Invalid schema: objects must be closed, with every property required")


def text_of(content):
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def logprobs(text):
    top = [{"token": str(rank), "logprob": -1.0 - rank, "bytes": None} for rank in range(2)]
    return [
        {"token": token, "logprob": -1.0, "bytes": None, "top_logprobs": top} for token in re.findall(r"\w+|\W+", text)
    ]


class Chat:
    """OpenAI's chat completions."""

    prefix, path, route = "openai", "/v1", r"/v1/chat/completions"
    key_header, key_variable = "Authorization", "OPENAI_API_KEY"
    options: ClassVar = {}
    fields = "model messages stream temperature top_p seed logprobs top_logprobs response_format max_completion_tokens"
    most_logprobs = 20
    reasoning_field = None

    def __init__(self, model):
        self.model = model

    def check(self, body, request):
        allow(body, self.fields)
        most = self.most_logprobs
        require(
            (body.get("top_logprobs") or 0) <= most, f"Invalid 'top_logprobs': must be less than or equal to {most}."
        )
        if schema := self.schema(body):
            require_strict(schema)
        if (body.get("response_format") or {}).get("type") == "json_object":
            require("json" in json.dumps(body["messages"]).lower(), "The prompt must contain the word 'json'.")
        if re.match(r"o\d|gpt-5", self.model):
            require(body.get("temperature", 1) == 1 and "top_p" not in body, "Unsupported value: 'temperature'")
            require("logprobs" not in body, "You are not allowed to request logprobs from this model", 403)

    def prompts(self, body):
        return [text_of(message["content"]) for message in body["messages"]]

    def schema(self, body):
        return (body.get("response_format") or {}).get("json_schema", {}).get("schema")

    def settings(self, body):
        """Under the names that the journal uses."""
        return body

    def cache(self, body, said):
        pass

    def reply(self, body, said):
        message = {"role": "assistant", "content": said.text}
        if self.reasoning_field:
            message[self.reasoning_field] = PRIVATE
        choice = {"index": 0, "finish_reason": said.ending.replace("refusal", "content_filter"), "message": message}
        if body.get("logprobs"):
            choice["logprobs"] = {"content": logprobs(said.text)}
        usage = {"prompt_tokens": said.prompt, "completion_tokens": said.used, "total_tokens": said.prompt + said.used}
        usage["prompt_tokens_details"] = {"cached_tokens": said.cached}
        head = {"id": "x", "object": "chat.completion", "created": 0, "model": self.model, "system_fingerprint": None}
        return head | {"choices": [choice], "usage": usage}

    def error(self, rejected):
        return {"error": {"message": rejected.message, "type": "invalid_request_error", **rejected.more}}


class Responses(Chat):
    route = r"/v1/responses"
    options: ClassVar = {"use_responses_api": True}
    fields = "model input stream temperature top_p text max_output_tokens reasoning"

    def prompts(self, body):
        return [text_of(message["content"]) for message in body["input"]]

    def schema(self, body):
        wanted = body.get("text", {}).get("format", {})
        require(not wanted or "name" in wanted, "Missing required parameter: 'text.format.name'.")
        return wanted.get("schema")

    def reply(self, body, said):
        def message(content, **more):
            return {
                "type": "message",
                "id": "m",
                "role": "assistant",
                "status": "completed",
                "content": [content],
                **more,
            }

        def text(words):
            return {"type": "output_text", "text": words, "annotations": []}

        answer = {"type": "refusal", "refusal": "I cannot help."} if said.ending == "refusal" else text(said.text)
        thought = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": PRIVATE}]}
        usage = {"input_tokens": said.prompt, "output_tokens": said.used, "total_tokens": said.prompt + said.used}
        usage |= {"input_tokens_details": {"cached_tokens": said.cached}, "output_tokens_details": {}}
        cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        output = [thought, message(text(PRIVATE), phase="commentary"), message(answer)]
        head = {"id": "x", "object": "response", "created_at": 0, "model": self.model, "status": "completed"}
        return head | {"output": output, "usage": usage} | (cut if said.ending == "length" else {})


class Azure(Chat):
    prefix, path, route = "azure_openai", "", r"/openai/deployments/[^/]+/chat/completions"
    key_header, key_variable = "api-key", "AZURE_OPENAI_API_KEY"
    options: ClassVar = {"api_version": "2024-10-21"}
    most_logprobs = 5

    def check(self, body, request):
        require("api-version" in request.query, "Resource not found", 404)
        super().check(body, request)


class DeepSeek(Chat):
    prefix, key_variable = "deepseek", "DEEPSEEK_API_KEY"
    fields = "model messages stream temperature top_p response_format max_tokens"
    reasoning_field = "reasoning_content"

    def check(self, body, request):
        require(not self.schema(body), "This response_format type is unavailable now")
        super().check(body, request)


class Groq(Chat):
    prefix, path, route, key_variable = "groq", "", r"/openai/v1/chat/completions", "GROQ_API_KEY"
    fields = "model messages stream n temperature top_p seed response_format max_completion_tokens service_tier"
    reasoning_field = "reasoning"

    def check(self, body, request):
        require("gpt-oss" in self.model or not self.schema(body), "This model does not support `json_schema`.")
        super().check(body, request)


class OpenRouter(Chat):
    prefix, path, route, key_variable = "openrouter", "/api/v1", r"/api/v1/chat/completions", "OPENROUTER_API_KEY"
    fields = f"{Chat.fields} max_tokens"
    reasoning_field = "reasoning"

    def reply(self, body, said):
        reply = super().reply(body, said)
        reply["usage"]["cost"] = 0.002
        return reply

    def error(self, rejected):
        return {"error": {"code": rejected.status, "message": rejected.message, **rejected.more}}


class VLLM(Chat):
    fields = f"{Chat.fields} max_tokens"
    reasoning_field = "reasoning_content"

    def error(self, rejected):
        return {"object": "error", "message": rejected.message, "type": "BadRequestError", "code": rejected.status}


class Anthropic(Chat):
    prefix, path, route = "anthropic", "", r"/v1/messages"
    key_variable = "ANTHROPIC_API_KEY"
    shortest_cached, lookback = 1024, 20

    def __init__(self, model):
        super().__init__(model)
        self._cached = set()

    def check(self, body, request):
        allow(body, "model messages system max_tokens temperature top_p output_config thinking")
        require("anthropic-version" in request.headers and "max_tokens" in body, "max_tokens: Field required")
        sampling = {"temperature", "top_p"} & set(body)
        require(len(sampling) < 2, "`temperature` and `top_p` cannot both be specified for this model.")
        require(body.get("temperature", 0) <= 1, "temperature: range: 0..1")
        budget = body.get("thinking", {}).get("budget_tokens", 0)
        require(body["max_tokens"] > budget, "`max_tokens` must be greater than `thinking.budget_tokens`.")
        require(not (sampling and (budget or "-4-" not in self.model)), "`temperature` is not supported here.")
        blocks = self._blocks(body)
        require(all(block["text"].strip() for block in blocks), "text content blocks must contain non-whitespace text")
        require(sum("cache_control" in block for block in blocks) <= 4, "A maximum of 4 blocks with cache_control")
        for node in nodes(self.schema(body) or {}):
            bounds = {"minimum", "maximum", "minLength", "maxLength", "maxItems"} & set(node)
            require(not bounds and node.get("minItems", 0) < 2, f"output_config.format.schema: {bounds} not supported")

    def _blocks(self, body):
        parts = [body.get("system", []), *(message["content"] for message in body["messages"])]
        return [block for part in parts for block in ([{"text": part}] if isinstance(part, str) else part)]

    def schema(self, body):
        return body.get("output_config", {}).get("format", {}).get("schema")

    def cache(self, body, said):
        """Marked prefixes are written. One is found if a block ends there, at most 20 blocks before a mark."""
        blocks = self._blocks(body)
        prefixes = [(str(self.schema(body)), *(b["text"] for b in blocks[: end + 1])) for end in range(len(blocks))]
        tokens = [sum(map(len, prefix[1:])) // 4 for prefix in prefixes]
        marks = [i for i, block in enumerate(blocks) if "cache_control" in block and tokens[i] >= self.shortest_cached]
        near = [i for mark in marks for i in range(max(0, mark - self.lookback + 1), mark + 1)]
        said.cached = max((tokens[i] for i in near if prefixes[i] in self._cached), default=0)
        said.written = max((tokens[mark] for mark in marks), default=0) - said.cached
        self._cached.update(prefixes[mark] for mark in marks)

    def prompts(self, body):
        return [text_of(body.get("system", "")), *super().prompts(body)]

    def reply(self, body, said):
        content = [{"type": "thinking", "thinking": PRIVATE, "signature": "s"}, {"type": "text", "text": said.text}]
        usage = {"input_tokens": said.prompt - said.cached - said.written, "output_tokens": said.used}
        usage |= {"cache_read_input_tokens": said.cached, "cache_creation_input_tokens": said.written}
        usage["cache_creation"] = {"ephemeral_5m_input_tokens": said.written, "ephemeral_1h_input_tokens": 0}
        reason = {"stop": "end_turn", "length": "max_tokens"}.get(said.ending, said.ending)
        head = {"id": "x", "type": "message", "role": "assistant", "model": self.model}
        return head | {"content": content, "stop_reason": reason, "usage": usage}

    def error(self, rejected):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": rejected.message}}


class Gemini(Chat):
    prefix, path, route = "google_genai", "", r"/v1beta/models/[^/]+:generateContent"
    key_header, key_variable = "x-goog-api-key", "GOOGLE_API_KEY"
    keywords = "type enum items minItems maxItems minimum maximum anyOf properties additionalProperties required"

    def check(self, body, request):
        allow(body, "contents systemInstruction generationConfig safetySettings")
        config = body["generationConfig"]
        allow(config, "candidateCount temperature topP maxOutputTokens seed responseMimeType responseJsonSchema")
        require(int(request.headers.get("X-Server-Timeout", 10)) >= 10, "Minimum allowed deadline is 10s.")
        if schema := self.schema(body):
            require(config.get("responseMimeType") == "application/json", "A schema needs the JSON mime type.")
            for node in nodes(schema):
                allow(node, self.keywords)

    def prompts(self, body):
        return [text_of(turn["parts"]) for turn in filter(None, [body.get("systemInstruction"), *body["contents"]])]

    def schema(self, body):
        return body["generationConfig"].get("responseJsonSchema")

    def settings(self, body):
        return {re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", name): v for name, v in body["generationConfig"].items()}

    def reply(self, body, said):
        parts = [{"text": PRIVATE, "thought": True}, {"text": said.text}]
        reason = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[said.ending]
        usage = {"promptTokenCount": said.prompt, "candidatesTokenCount": 4, "thoughtsTokenCount": said.used - 4}
        usage |= {"totalTokenCount": said.prompt + said.used, "cachedContentTokenCount": said.cached}
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": self.model}

    def error(self, rejected):
        status = "RESOURCE_EXHAUSTED" if rejected.status == 429 else "INVALID_ARGUMENT"
        return {"error": {"code": rejected.status, "message": rejected.message, "status": status, **rejected.more}}


class Ollama(Chat):
    prefix, path, route = "ollama", "", r"/api/chat"
    key_header = key_variable = None

    def check(self, body, request):
        allow(body, "model messages stream format options tools logprobs top_logprobs think")
        options = body["options"]
        # Ollama itself would go on for ever, or drop the start of the prompt.
        require("num_predict" in options, "no limit on the reply")
        needed = sum(map(len, self.prompts(body))) // 3 + options["num_predict"]
        require(needed <= options.get("num_ctx", 4096), "messages were lost")

    def schema(self, body):
        return body.get("format")

    def settings(self, body):
        return body | body["options"]

    def reply(self, body, said):
        message = {"role": "assistant", "content": said.text, "thinking": PRIVATE}
        reply = {"model": self.model, "message": message, "done": True, "done_reason": said.ending}
        reply |= {"logprobs": logprobs(said.text)} if body.get("logprobs") else {}
        return reply | {"prompt_eval_count": said.prompt, "eval_count": said.used}

    def error(self, rejected):
        return {"error": rejected.message}
