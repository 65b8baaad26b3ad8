"""How often a model names a speaker's top priority from messages: python benchmarks/casino.py FILE MODEL [COUNT].

FILE is CaSiNo (Chawla et al., 2021; CC BY 4.0) with one row a message, in the columns dialogue, speaker, message and
priorities ("Food > Water > Firewood"). The model gets the strategist's own prompt, with no training and no examples.
"""

import asyncio
import csv
import re
import sys
from collections import defaultdict
from pathlib import Path
from random import Random

from scipy.stats import binomtest

import som_agents
from som_agents.games import Number, Offer, View
from som_agents.graphs import ModelClient
from som_agents.planning.bargaining.reading import top_priority

ISSUES = ["firewood", "food", "water"]
MOVE = Offer(dict.fromkeys(ISSUES, Number(0, 3)))
VIEW = View(
    rules="Two campers divide packages of food, water and firewood.",
    seat="us",
    players={"us": {"legal": MOVE}, "them": {"legal": MOVE}},
)


def speakers(path, count):
    """One speaker from each of `count` dialogues, drawn with a fixed seed: its messages, and its top priority."""
    messages, tops = defaultdict(lambda: defaultdict(list)), {}
    with Path(path).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            messages[row["dialogue"]][row["speaker"]].append(row["message"])
            tops[row["dialogue"], row["speaker"]] = row["priorities"].split(">")[0].strip().lower()
    rng = Random(0)
    drawn = [(d, rng.choice(sorted(messages[d]))) for d in rng.sample(sorted(messages), len(messages))[:count]]
    return [(messages[dialogue][speaker], tops[dialogue, speaker]) for dialogue, speaker in drawn]


def most_mentioned(messages):
    text = " ".join(messages).lower()
    return max(ISSUES, key=lambda issue: len(re.findall(issue.removeprefix("fire"), text)))


async def main(path, model, count=1000):
    client, cases = ModelClient(som_agents.chat_model(model)), speakers(path, int(count))
    answers = await asyncio.gather(*(top_priority(client, VIEW, messages, ISSUES) for messages, _ in cases))
    for name, guesses in {model: answers, "counting mentions": [most_mentioned(m) for m, _ in cases]}.items():
        right = sum(guess == top for guess, (_, top) in zip(guesses, cases, strict=True))
        low, high = binomtest(right, len(cases)).proportion_ci(method="wilson")
        print(f"{name}: {right} of {len(cases)}, {right / len(cases):.0%} (95% from {low:.0%} to {high:.0%})")
    print("Chance is 33%. The model's answers:", {str(answer): answers.count(answer) for answer in [*ISSUES, None]})


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
