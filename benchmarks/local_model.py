"""Times the calls of a match through ChatLocal, plain transformers and, if given, a server.

python benchmarks/local_model.py [--model ID] [--rounds N] [--reasoning CHARACTERS] [--server URL]
"""

import argparse
import random
import time
from collections.abc import Callable
from typing import Any

import torch
from langchain_core.language_models import BaseChatModel
from langchain_openai import ChatOpenAI
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from pydantic import SecretStr
from transformers import AutoModelForCausalLM, AutoTokenizer

from som_agents.models.local import ChatLocal

Messages = list[dict[str, str]]
Backend = Callable[[list[Messages]], list[str]]

MAX_TOKENS = 128
PLAYERS = ["Alex", "Bob", "Cindy", "David", "Eric"]
RULES = (
    "Five players, Alex, Bob, Cindy, David and Eric, play a game of several rounds. In each round every "
    "player picks a whole number from 1 to 100, at the same time and in secret. The numbers are then shown "
    "to all, and their average is taken. The target is 0.8 times that average. The player whose number is "
    "closest to the target wins the round, and players who are equally close all win it. If everyone picks "
    "the same number, nobody wins. Players may not talk to each other or agree on their numbers. Everyone "
    "knows these rules, sees the same history, and wants to win as many rounds as possible. The others may "
    "learn from earlier rounds, so think about what they will pick next before you choose your own number."
)


def match_prompts(rounds: int) -> list[list[Messages]]:
    """For each round, one prompt for each seat: the rules, the history so far, then the question."""
    dice, history, prompts = random.Random(0), "", []
    for number in range(1, rounds + 1):
        questions = [
            f"{history}You are {player}, and this is round {number}. Which number do you pick? Weigh what "
            'the others did before. Reply in JSON, with a whole number from 1 to 100 under "answer".'
            for player in PLAYERS
        ]
        prompts.append([[{"role": "system", "content": RULES}, {"role": "user", "content": q}] for q in questions])
        picks = {player: dice.randint(10, 70) for player in PLAYERS}
        average = sum(picks.values()) / len(picks)
        winner = min(picks, key=lambda player: abs(picks[player] - 0.8 * average))
        moves = ", ".join(f"{player} picked {pick}" for player, pick in picks.items())
        history += f"Round {number}: {moves}. Average {average:.1f}, target {0.8 * average:.1f}. {winner} won.\n"
    return prompts


def answer_schema(reasoning: int) -> dict[str, Any]:
    fields: dict[str, Any] = {"answer": {"type": "integer", "minimum": 1, "maximum": 100}}
    if reasoning:
        fields = {"reasoning": {"type": "string", "minLength": reasoning // 2, "maxLength": reasoning}} | fields
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def through_langchain(model: BaseChatModel, schema: dict[str, Any]) -> Backend:
    bound = model.bind(response_format={"type": "json_schema", "json_schema": {"name": "move", "schema": schema}})
    return lambda prompts: [reply.text for reply in bound.batch(list(prompts))]


def through_generate(name: str, schema: dict[str, Any]) -> Backend:
    """One call after another, in float32, under the same grammar."""
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    vocabulary = from_tokenizer(tokenizer, n_vocab=model.config.vocab_size)
    grammar = LLMatcher.grammar_from_json_schema(
        schema, overrides={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    )

    def call(messages: Messages) -> str:
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        length, matcher = inputs["input_ids"].shape[1], LLMatcher(vocabulary, grammar)

        def constrain(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            if tokens.shape[1] > length:
                matcher.consume_token(int(tokens[0, -1]))
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            return scores.masked_fill(allowed == 0, -torch.inf)

        output = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS, logits_processor=[constrain])
        return str(tokenizer.decode(output[0, length:], skip_special_tokens=True))

    return lambda prompts: [call(messages) for messages in prompts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--reasoning", type=int, default=0, help="characters of reasoning before the answer")
    parser.add_argument("--server", help="the base URL of an OpenAI-style server that runs the same model")
    options = parser.parse_args()

    schema = answer_schema(options.reasoning)
    local = ChatLocal(model=options.model, temperature=0, max_tokens=MAX_TOKENS, device="cpu")
    backends = {
        "transformers": through_generate(options.model, schema),
        "ChatLocal": through_langchain(local, schema),
    }
    if options.server:
        limit = {"max_tokens": MAX_TOKENS}
        server = ChatOpenAI(base_url=options.server, api_key=SecretStr("none"), temperature=0, extra_body=limit)
        backends["server"] = through_langchain(server, schema)

    for backend in backends.values():
        backend([[{"role": "user", "content": "Pick a number."}]])  # Loading is not timed.
    seconds = dict.fromkeys(backends, 0.0)
    answers: dict[str, list[str]] = {name: [] for name in backends}
    # The backends take turns, so that other load on the machine falls on all alike.
    for prompts in match_prompts(options.rounds):
        for name, backend in backends.items():
            start = time.perf_counter()
            answers[name] += backend(prompts)
            seconds[name] += time.perf_counter() - start

    print(f"{options.model}, {options.rounds} rounds of {len(PLAYERS)} calls, {torch.get_num_threads()} threads")
    for name, taken in seconds.items():
        pairs = zip(answers[name], answers["transformers"], strict=True)
        same = sum("".join(ours.split()) == "".join(theirs.split()) for ours, theirs in pairs)
        ratio = seconds["transformers"] / taken
        print(f"{name:13}{taken:7.1f} s {ratio:5.1f}×   same answer in {same} of {len(answers[name])}")


if __name__ == "__main__":
    main()
