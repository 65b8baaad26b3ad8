import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from som_agents import LearnedModel, learn
from tests.support.logs import market


def odd_log(seed):
    """Small and uneven, with gaps, and with or without rounds, episodes and observations."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(12, 50))
    log = pd.DataFrame({"who": rng.choice(["Ann", "B b", "7"][: seed % 3 + 1], size), "game": np.arange(size) // 17})
    log["day"] = log.groupby(["game", "who"]).cumcount() * 2
    extras = {
        "last_move": rng.integers(3, size=size),
        "year": 2000 + rng.random(size).round(1),
        "gappy": np.where(rng.random(size) < 0.6, np.nan, rng.random(size)),
        "mood": rng.choice(["it's `up`", "down", ""], size),
        "note": [f"seen at gate {gate} today" for gate in rng.integers(30, size=size)],
    }
    log = log.assign(**{name: column for name, column in extras.items() if rng.random() < 0.6 and seed % 5})
    signal = log.get("last_move", 0) + rng.normal(0, 0.2, size)
    moves = [signal, 1e9 * signal, np.where(signal > 0.3, "Hawk", "Dove"), (signal * 3).round(), -1e-6 * signal]
    columns = {"actor": "who", "action": "move", "episode": "game", "round": "day" if seed % 4 else None}
    return log.assign(move=moves[seed // 2 % 5]), columns


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in (0, *range(3, 12)))])
def test_whatever_is_learned_can_be_saved_and_asked(seed, tmp_path):
    log, columns = odd_log(seed)
    learn(log, **columns).save(tmp_path / "model.json")
    model = LearnedModel.load(tmp_path / "model.json")
    future = pd.concat([log.tail(1).assign(day=100 + step, move=None) for step in range(3)], ignore_index=True)
    found = model.forecast(future)
    assert found.forecast.notna().all()
    assert "low" not in found or ((found.low <= found.forecast) & (found.forecast <= found.high)).all()
    setting = {name: 1 for name in ("last_move", "gappy") if name in log}
    scenario = model.scenario(setting, periods=2)
    assert all(len(outlook.change) == 2 for outlook in scenario.actors.values())
    json.dumps([asdict(scenario), model.report, asdict(model.explain())], allow_nan=False)
    assert seed % 3 or "<h3>Ann" in model.to_html(scenario)


def test_a_scenario_shifts_the_chances_of_a_choice():
    log = market({"Follower": [1.0], "Deaf": []}, weeks=70, noise=0.02)
    level = log.price + 1.4 * log.promo - 0.5 * log.cost
    log = log.assign(price=np.where(level < 6.8, "cut", "hold"))[["week", "shop", "our_price", "price"]]
    log.loc[log.index[-4:], ["our_price", "price"]] = 11, "hold"
    found = learn(log, actor="shop", action="price", round="week").scenario({"our_price": 9}, periods=2).actors
    assert (found["Follower"].option, found["Follower"].verdict) == ("cut", "reacts")
    assert found["Follower"].change[1] > 0.5
    assert found["Deaf"].verdict == "does not react"
