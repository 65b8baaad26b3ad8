"""A belief about a game's mystery, such as who holds a hidden role. The paper does not say how it forms one."""

from collections.abc import Mapping, Sequence

from som_agents.games.spaces import Number, Record
from som_agents.games.view import View
from som_agents.graphs.som import prompts
from som_agents.llm import ModelClient
from som_agents.llm.transcript import show_variables
from som_agents.opponents.causal.knowledge import ACTION, Example

Belief = dict[str, float]


async def revise(
    client: ModelClient, view: View, prior: Belief | None, inferred: Mapping[str, Sequence[Example]]
) -> Belief:
    """Each remaining player's chance of being the answer, given the clues and the inferred hidden variables."""
    suspects = [player for player, entry in view.players.items() if entry["legal"]]
    weights = {player: (prior or {}).get(player, 1.0) for player in suspects}
    if view.history:
        evidence = [f"Your belief so far: {_percentages(dict(sorted(prior.items())))}.\n"] if prior else []
        for rival, steps in inferred.items():
            if hidden := {step["node"]: step["value"] for step in steps if step["node"] != ACTION}:
                evidence.append(f"You infer of {rival}: {show_variables(hidden)}.\n")
        question = prompts.BELIEVE.format(evidence="".join(evidence), question=view["mystery"]["question"])
        form = Record(dict.fromkeys(suspects, Number(0, 100)), name="belief")
        answer = await client.try_ask(view, "believe", f"{client.brief(view)}\n{question}", form, reason=True)
        if answer and any(answer.value.values()):
            weights = answer.value
    total = sum(weights.values())
    return {player: weight / total if total else 1 / len(weights) for player, weight in weights.items()}


def advice(view: View, belief: Belief) -> str:
    return prompts.BELIEF.format(
        question=view["mystery"]["question"], chances=_percentages(belief), kind=view.legal.name
    )


def score(belief: Belief, answer: Sequence[str]) -> dict[str, float]:
    """The chance that the belief gave to the truth."""
    return {"belief_in_truth": min(1.0, sum(belief.get(player, 0.0) for player in answer))}


def _percentages(belief: Belief) -> str:
    return ", ".join(f"{player} {chance:.0%}" for player, chance in belief.items())
