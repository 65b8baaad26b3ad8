"""CPU seconds for a forecast: `NextToken` against plain transformers with the prefix reused.

    python -m benchmarks.next_token [--model ID] [--rounds 12]

Both read the same generated auction of five bidders. The peer shows every column, takes one bidder at a time, and
finds only the median. `NextToken` gives the whole distribution.
"""

import argparse
import asyncio
import time
from collections.abc import Callable
from random import Random
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from som_agents import chat_model
from som_agents.games import Number, View
from som_agents.graphs import NextToken
from som_agents.opponents.contract import State

RULES = "Five players bid for water each day. One who goes without loses health."
SALARIES = {"P1": 70, "P2": 75, "P3": 100, "P4": 120, "P5": 120}

Events = list[dict[str, Any]]
Medians = Callable[[Events, Events], list[float]]
"""From the earlier events and those of a round, each of that round's bids as it is forecast."""


def auction(rounds: int) -> list[Events]:
    rng, played = Random(0), []
    balances, dry = dict.fromkeys(SALARIES, 0), dict.fromkeys(SALARIES, 0)
    for number in range(1, rounds + 1):
        supply, events = rng.randint(10, 30), []
        for need, (player, salary) in enumerate(SALARIES.items(), 8):
            balances[player] += salary
            known = {"supply": supply, "requirement": need, "salary": salary, "balance": balances[player]}
            known |= {"hp": max(8 - dry[player], 1), "dry_days": dry[player]}
            bid = min(balances[player], 5 * rng.randint(10, 20) + 30 * dry[player])
            events.append({"round": number, "player": player, "action": bid, "variables": known})
        for rank, event in enumerate(sorted(events, key=lambda event: -event["action"])):
            balances[event["player"]] -= event["action"] * (has_won := rank < supply // 8)
            dry[event["player"]] = 0 if has_won else dry[event["player"]] + 1
        played.append(events)
    return played


def ours(model: str) -> Medians:
    forecaster = NextToken(chat_model(model))

    async def medians(history: Events, coming: Events) -> list[float]:
        players = {e["player"]: {"legal": Number(0, 999, name="bid"), "variables": e["variables"]} for e in coming}
        view = View(rules=RULES, seat="us", players={"us": {}} | players, history=history)
        made = await asyncio.gather(*(forecaster.aforecast(view, player, State()) for player in players))
        return [forecast.quantile(0.5) for forecast in made if forecast]

    return lambda history, coming: asyncio.run(medians(history, coming))


def peer(name: str) -> Medians:
    tokenizer, cache, held = AutoTokenizer.from_pretrained(name), DynamicCache(), list[int]()
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    digits = tokenizer.convert_tokens_to_ids(list("0123456789"))

    def start(event: dict[str, Any]) -> str:
        return "".join(f"{value}," for value in (event["round"], event["player"], *event["variables"].values()))

    @torch.inference_mode()
    def median(text: str) -> float:
        tokens, share, number = tokenizer.encode(text), 0.5, 0
        for _ in range(3):
            while held != tokens[: min(len(held), len(tokens) - 1)]:
                held.pop()
            if stale := cache.get_seq_length() - len(held):
                cache.crop(-stale)
            logits = model(torch.tensor([tokens[len(held) :]]), cache=cache, logits_to_keep=1).logits
            chances, held[:] = logits[0, -1, digits].softmax(0), tokens
            digit = min(int(torch.searchsorted(chances.cumsum(0), share)), 9)
            share, number = float((share - chances[:digit].sum()) / chances[digit]), 10 * number + digit
            tokens = [*tokens, digits[digit]]
        return number

    def medians(history: Events, coming: Events) -> list[float]:
        table = f"{RULES}\nround,player,{','.join(coming[0]['variables'])},bid\n"
        table += "".join(f"{start(event)}{event['action']:03}\n" for event in history)
        return [median(table + start(event)) for event in coming]

    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rounds", type=int, default=12)
    given = parser.parse_args()
    rounds = auction(given.rounds)
    ways = {"transformers": peer(given.model), "next-token": ours(f"local:{given.model},dtype=float32")}
    seconds, errors = dict.fromkeys(ways, 0.0), {name: list[float]() for name in ways}
    for number in range(1, len(rounds)):
        history = [event for earlier in rounds[:number] for event in earlier]
        # In turns, so that both meet the same load. The first round loads the weights, and is not timed.
        for name, way in ways.items():
            began, found = time.process_time(), way(history, rounds[number])
            if number > 1:
                seconds[name] += time.process_time() - began
                errors[name] += [abs(bid - event["action"]) for bid, event in zip(found, rounds[number], strict=True)]
    for name in ways:
        each, speed = seconds[name] / len(errors[name]), seconds["transformers"] / seconds[name]
        print(f"{name:13} {each:.3f} CPU s a bid, {speed:.2f}×; error {fmean(errors[name]):.1f} on {len(errors[name])}")


if __name__ == "__main__":
    main()
