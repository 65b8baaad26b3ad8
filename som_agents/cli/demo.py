"""What `som-agents demo` plays: first the search for rules, which needs no model, and then an LLM."""

from pathlib import Path

from som_agents.cli.console import stdout
from som_agents.cli.rule_demo import NOISE, show_rules
from som_agents.cli.running import execute, model_flags, new_folder
from som_agents.results.tables import plain

_GAME = "survival-auction:seats=2,rounds=10,health=60,max_health=60"
_AGENT = "som:rules=true,k=2,respond=exact,reasoning_chars=100"
_SECRET = "min(15 * round, 75)"


def show_demo(model: list[str] | None, base_url: str | None, out: Path | None) -> None:
    folder = out.expanduser() if out else new_folder("demo")
    show_rules(folder / "rules.svg")
    stdout.rule(plain("2. The LLM's part: SOM with rules", "bold"), align="left")
    stdout.print(
        plain(
            f"P1 is now an LLM agent, and P2's secret rule is {_SECRET}. At first the LLM guesses at P2's motives and "
            "predicts along them. Once the search finds a rule, code predicts, and a capable LLM names the rule's "
            "parts. The default model is too small for that, and guesses badly. It is downloaded once; Ctrl-C stops."
        )
    )
    pairing = {"game": _GAME, "agents": [_AGENT], "opponents": [f"rule:formula={_SECRET},noise={NOISE}"], "games": 1}
    results = execute(pairing, model_flags(model) | {"base_url": base_url}, folder / "som", show_rounds=True)
    for rule in results.opponent_model().rules():
        stdout.print(plain(f"\nThe {rule['proposed_by']} found: {rule['action']} = {rule['text']}", "bold"))
        for part in rule["parts"]:
            if part["name"] != part["formula"]:
                stdout.print(plain(f'The LLM calls {part["formula"]} "{part["name"]}". {part.get("definition", "")}'))
    stdout.print(plain("\nNext: som-agents list, or the same on a stronger model with --model openai:gpt-4o."))
