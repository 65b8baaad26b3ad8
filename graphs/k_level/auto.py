"""The steps that `k=auto` adds: score each level against what the opponents did, and predict each by its own.

Memory: "depths" holds each opponent's record. Trace: "depths" holds each one's likeliest level, and the chances.
"""

from som_agents.graphs.agent import Update, decide, unseen, view_of
from som_agents.graphs.episodes import EPISODE_STATE
from som_agents.graphs.k_level.state import KLevelState, moves_at
from som_agents.planning import depth

DEEPEST = 3
"""The highest level at which an opponent is thought to reason."""


async def score_depths(state: KLevelState) -> Update:
    memory, view = state["memory"], view_of(state)
    episode, records = memory.get(EPISODE_STATE, {}), dict(memory.get("depths", {}))
    waiting = dict(episode.get("k-level", {}))
    for event in unseen(state):
        if expected := waiting.pop(name := event["player"], None):
            records[name] = depth.scored(records.get(name), expected, event["action"], view.players[name]["legal"])
    return {"memory": {**memory, "depths": records, EPISODE_STATE: {**episode, "k-level": waiting}}}


def predict_by_depth(state: KLevelState, *, exact: bool) -> Update:
    """With an exact response, code climbs from each anchor too. Otherwise only the model gives levels above 0."""
    memory, view = state["memory"], view_of(state)
    rungs = {f"model/{level}": moves_at(state, level, [], view.seat) for level in range(1, DEEPEST + 1)}
    rungs |= depth.ladders(view, DEEPEST if exact else 0)
    waiting, predictions, depths = {}, {}, {}
    for rival in view.rivals:
        if expected := {name: moves[rival] for name, moves in rungs.items() if rival in moves}:
            leader, chances = depth.believed(memory["depths"].get(rival), expected)
            waiting[rival], predictions[rival] = expected, expected[leader]
            rounded = {str(level): round(chance, 3) for level, chance in chances.items()}
            depths[rival] = {"level": depth.level_of(leader), "from": leader.partition("/")[0], "chances": rounded}
    return {
        "memory": {**memory, EPISODE_STATE: {**memory[EPISODE_STATE], "k-level": waiting}},
        **decide(state, predictions=predictions, trace={"depths": depths}),
    }
