"""The strategist with no model in repeated 2×2 games, against Axelrod's strategies and against itself.

python -m benchmarks.repeated_games dilemma noise others self speed
"""

import gc
import sys
import time
import tomllib
from importlib.resources import files
from statistics import fmean

from som_agents import BadInput, play
from som_agents.catalog import PlayerSpec, make_game
from som_agents.games import Matrix
from som_agents.graphs import strategist
from som_agents.results.statistics import interval

OURS, TIT_FOR_TAT = "strategist:llm=false", "axelrod:strategy=TitForTat"
OPPONENTS = tomllib.loads(files("som_agents").joinpath("presets/axelrod.toml").read_text())["opponents"]
TUNED_ON = OPPONENTS[1::3]


def told(values: list[float]) -> str:
    low, high = interval(values)
    return f"{fmean(values):.3f} [{low:.3f}, {high:.3f}]"


def score(spec: str, opponent: str, game: str, seed: int) -> float:
    """Played without the arena, which would store every decision."""
    played, memory = make_game(game).new(seed), {}
    player, other = (PlayerSpec.parse(each).build(None) for each in (spec, opponent))
    while played.to_move():
        if spec == OURS:
            result = player.invoke({"view": played.view("P1"), "memory": memory}, context={"seed": seed})
            action, memory = result["decision"]["action"], result["memory"]
        else:
            action = player(played.view("P1"), -seed)
        played.step({"P1": action, "P2": other(played.view("P2"), seed)})
    return played.metrics("P1")["score_per_round"]


def tournament(game: str, others: list[str], opponents: list[str]) -> None:
    """One game against each opponent. The intervals are over the opponents."""
    scores = {(a, o): score(a, o, game, 1 + OPPONENTS.index(o)) for o in opponents for a in (OURS, *others)}
    held_out = [opponent for opponent in opponents if opponent not in TUNED_ON]
    print(f"{game}, {len(opponents)} opponents ({len(held_out)} not tuned on)")
    for agent in (OURS, *others):
        lead = told([scores[OURS, opponent] - scores[agent, opponent] for opponent in opponents])
        rest = fmean(scores[agent, opponent] for opponent in held_out)
        print(f"  {agent}: {told([scores[agent, o] for o in opponents])}, not tuned on {rest:.3f}, our lead {lead}")


def can_play(opponent: str, game: str) -> bool:
    try:
        PlayerSpec.parse(opponent).build(None)(make_game(game).view("P2"), 0)
    except BadInput:
        return False
    return True


def dilemma() -> None:
    tournament("matrix", [TIT_FOR_TAT, "axelrod:strategy=EvolvedLookerUp2_2_2"], OPPONENTS)


def noise() -> None:
    tournament("matrix:noise=0.05", [TIT_FOR_TAT, "axelrod:strategy=EvolvedFSM16Noise05"], OPPONENTS)


def others() -> None:
    for game, opponents in (("matrix:game=stag-hunt", OPPONENTS), ("matrix:game=chicken", OPPONENTS[::4])):
        tournament(game, [TIT_FOR_TAT], [opponent for opponent in opponents if can_play(opponent, game)])


def self() -> None:
    for game, games in (("matrix", 1), ("matrix:noise=0.05", 6)):
        print(f"{game}, against itself:", play(game, OURS, OURS, games=games).to_dict()["cells"][0]["metrics"])


def speed() -> None:
    for slips in (0, 0.05):
        agent, game, memory, spent = strategist(llm=False), Matrix(noise=slips), {}, 0.0
        while game.to_move():
            start = time.process_time()
            result = agent.invoke({"view": game.view("P1"), "memory": memory})
            spent, memory = spent + time.process_time() - start, result["memory"]
            game.step({"P1": result["decision"]["action"], "P2": game.history[-2]["action"] if game.history else "C"})
        print(f"Against one who copies it, with noise {slips}: {1000 * spent / game.rounds:.1f} ms of CPU a move")


if __name__ == "__main__":
    PlayerSpec.parse(TIT_FOR_TAT).build(None)
    gc.freeze()  # Axelrod's imports would slow every collection.
    for part in (dilemma, noise, others, self, speed):
        if part.__name__ in sys.argv or not sys.argv[1:]:
            part()
