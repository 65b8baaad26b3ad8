"""Tiny models with random weights, in an engine that runs pass by pass. The reference is an uncached forward pass."""

import copy
from typing import Any

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from som_agents.llm.local.engine import Engine
from som_agents.llm.local.request import Options, Request, Weights

SIZES = {
    "vocab_size": 264,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "initializer_range": 0.3,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
SPECIAL: dict[str, dict[str, Any]] = {
    "gpt2": {},
    "gpt_neox": {},
    "mistral": GROUPED | {"sliding_window": None},
}
PROMPTS = ["Rules first, then the history. " + end for end in ("Seat 1", "Seat 2 or 3", "Seat 1", "S")] + ["Hi"]


def byte_tokenizer() -> Any:
    symbols = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<end>"]
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")


class Rig:
    def __init__(self, architecture: str = "llama", settings: dict[str, Any] = GROUPED) -> None:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            config = AutoConfig.for_model(architecture, **copy.deepcopy(SIZES | settings))
            self.model: Any = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
            for vector in (weights for weights in self.model.parameters() if weights.dim() == 1):
                vector += 0.2 * torch.randn_like(vector)  # Norms and biases all start out alike.
        self.reference = copy.deepcopy(self.model)
        self.tokenizer = byte_tokenizer()
        self.start(self.model, "float32")

    def start(self, model: Any, precision: Any) -> None:
        self.model = model
        self.passes: list[int] = []
        self.model.get_input_embeddings().register_forward_pre_hook(
            lambda _, inputs: self.passes.append(inputs[0].numel())
        )
        self.engine = Engine(self.model, self.tokenizer, precision)

    def ask(self, prompt: str, cache_mb: float = 1, **options: Any) -> Request:
        chosen = Options(**{"temperature": 0, "top_p": 1, "max_tokens": 5} | options)
        request = Request(Weights("tiny"), cache_mb, [{"role": "user", "content": prompt}], chosen)
        self.engine.add(request)
        return request

    def run(self) -> None:
        while self.engine.busy:
            self.engine.step()

    def check(self, request: Request) -> None:
        self.run()
        reply = request.future.result(0)
        tokens = self.tokenizer.encode(request.messages[0]["content"])
        prompt, entropies = len(tokens), reply.response_metadata["token_entropies"]
        assert entropies
        for entropy in entropies:
            logits = self.reference(torch.tensor([tokens]), use_cache=False).logits[0, -1]
            assert entropy == pytest.approx(float(torch.special.entr(logits.softmax(-1)).sum()), abs=2e-4)
            tokens.append(int(logits.argmax()))
        assert reply.text == self.tokenizer.decode(tokens[prompt:], skip_special_tokens=True)
