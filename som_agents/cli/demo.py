"""What `som-agents demo` plays."""

from pathlib import Path

from som_agents.cli.console import stdout
from som_agents.cli.running import execute, model_flags, new_folder
from som_agents.results.tables import plain

_ACTS = {
    "k-level": (
        "guess-average:rounds=4",
        "Five players each pick a number, and the closest to 0.8 × the average wins. P1 uses K-Level "
        "Reasoning: it imagines each rival's move, then answers those predictions.",
    ),
    "som:k=3,reasoning_chars=100": (
        "survival-auction:seats=3,rounds=3",
        "Three players bid for water. P1 uses SOM: after each round it reflects on why its rivals bid as they "
        "did, grows a causal graph of hidden variables, and predicts them along it.",
    ),
}


def show_demo(model: list[str] | None, base_url: str | None, out: Path | None) -> None:
    folder = out or new_folder("demo")
    for agent, (game, introduction) in _ACTS.items():
        stdout.rule(plain(f"som-agents play {game} --agent {agent} --vs direct", "bold"), align="left")
        stdout.print(plain(introduction))
        pairing = {"game": game, "agents": [agent], "opponents": ["direct"], "games": 1}
        execute(
            pairing, model_flags(model) | {"base_url": base_url}, folder / agent.partition(":")[0], show_rounds=True
        )
        stdout.print()
    stdout.print(plain("Next: som-agents list, or the same on a stronger model with --model openai:gpt-4o."))
