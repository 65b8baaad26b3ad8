"""How well `read_moves` reads chat messages. They are made up and model-labelled, and were written before the reader.

python -m benchmarks.read_moves [--model MODEL] [--part test|dev]

The prompt was worked out on the dev part. A price is wrong if it is given and is not the label's.
"""

import argparse
import asyncio
import json
from pathlib import Path

from langchain_core.messages import AIMessage
from scipy.stats import binomtest

from som_agents import chat_model
from som_agents.games import Number, Offer
from som_agents.graphs import aread_moves
from som_agents.planning.bargaining.reading import OWN_MOVE

PRICE = {"price": Number(0, 10_000, whole=False)}


async def read(model, case: dict) -> dict:
    before = case["before"]
    move = {"kind": "offer", **before} if isinstance(before, dict) else {"kind": "talk"}
    ours = [AIMessage(str(before), response_metadata={OWN_MOVE: move})] if before else []
    legal = Offer(PRICE | ({"days": Number(1, 60)} if "days" in move else {}))
    action = (await aread_moves(model, [*ours, ("human", case["text"])], legal))[-1]["action"]
    return {key: value for key, value in action.items() if key != "message"}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="as in som-agents play")
    parser.add_argument("--part", choices=["test", "dev"], default="test")
    given = parser.parse_args()
    lines = Path(__file__).with_name("chat_messages.jsonl").read_text(encoding="utf-8").splitlines()
    cases, model = [case for case in map(json.loads, lines) if case["part"] == given.part], chat_model(given.model)
    moves = await asyncio.gather(*(read(model, case) for case in cases))
    right = wrong_price = 0
    for case, move in zip(cases, moves, strict=True):
        right += move == case["move"]
        wrong_price += move.get("price") not in (None, case["move"].get("price"))
        if move != case["move"]:
            print(f"{case['text']!r}: read as {move}, labelled {case['move']}")
    for name, count in (("Right", right), ("A wrong price", wrong_price)):
        low, high = binomtest(count, len(cases)).proportion_ci(method="wilson")
        print(f"{name}: {count} of {len(cases)}, {count / len(cases):.1%} [{low:.1%}, {high:.1%}]")


if __name__ == "__main__":
    asyncio.run(main())
