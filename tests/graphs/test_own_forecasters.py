"""A user's own forecaster, in the strategist and under its check."""

import random
from decimal import Decimal

import numpy as np
import pytest

from som_agents import BadInput
from som_agents.games import Choice, GuessAverage, Number, Record, SurvivalAuction, Undercover, View
from som_agents.graphs import Forecast, Forecaster, check_forecaster, pcot, strategist
from som_agents.graphs.forecasting.wiring import forecasting_agent
from som_agents.graphs.strategist.wiring import built_in
from tests.graphs.test_strategist import heaviest, play
from tests.support.forecasting import Watch
from tests.support.games import HighCard, Nim
from tests.support.models import ScriptedModel


def secret(view, seed=0):
    return 1 + view.round**3 % 97


class Knows(Forecaster):
    def forecast(self, view, opponent, state):
        return Forecast([secret(view)], note="the cube of the round")


def forecaster(forecast=lambda view, state: Forecast([5]), update=lambda state: None, **settings):
    methods = {
        "forecast": lambda self, view, opponent, state: forecast(view, state),
        "update": lambda self, view, event, state: update(state),
    }
    return type("Mine", (Forecaster,), methods | settings)()


def test_it_takes_the_lead_when_it_holds_the_true_rule():
    decisions, _ = play(strategist(llm=False, forecasters=[Knows()]), GuessAverage(seats=2, rounds=4), secret)
    assert (heaviest(decisions[-1], "P2"), decisions[-1]["predictions"]) == ("knows", {"P2": 65})
    assert decisions[-1]["trace"]["forecasts"]["P2"]["notes"]["knows"] == "the cube of the round"


def test_alone_its_forecast_is_not_blurred():
    decision = forecasting_agent(Knows()).invoke({"view": GuessAverage().view("P1"), "task": "predict"})["decision"]
    assert set(decision["predictions"].values()) == {2}


def test_one_part_of_its_state_lasts_and_the_other_does_not():
    def count(state):
        for part in (state.opponent, state.episode):
            part["n"] = part.get("n", 0) + 1

    def tell(view, state):
        seen.append((state.opponent.get("n"), state.episode.get("n")))

    seen, memory, agent = [], {}, strategist(llm=False, forecasters=[forecaster(tell, count)], horizon=1)
    for episode in (1, 2):
        game = GuessAverage(seats=2).new(episode=episode)
        for _ in range(3):
            game.step({"P1": 1, "P2": 2})
        memory = agent.invoke({"view": game.view("P1"), "memory": memory})["memory"]
    assert seen[-1] == (6, 3)


def test_it_never_sees_the_round_that_it_forecasts():
    seen, game = [], GuessAverage(seats=3)
    for _ in range(3):
        game.step({"P1": 1, "P2": 2, "P3": 3})
    spy = forecaster(lambda view, state: seen.append((view.round, len(view.history))))
    strategist(llm=False, forecasters=[spy]).invoke({"view": game.view("P1"), "task": "learn"})
    assert seen == [(1, 0), (1, 0), (2, 3), (2, 3), (3, 6), (3, 6)]


def test_a_costly_one_is_asked_only_now_and_then():
    asked = []
    costly = forecaster(lambda view, state: asked.append(view.round) or Forecast([5]), cost=1)
    decisions, _ = play(strategist(llm=False, forecasters=[costly]), GuessAverage(seats=3), lambda *_: 70)
    assert asked == [1, 1, 2, 2]
    assert decisions[0]["trace"]["asked"] == {"mine": "unsure"}


def test_any_agent_that_predicts_is_a_forecaster():
    agent = strategist(llm=False, forecasters=[pcot(ScriptedModel())])
    assert (
        "pcot" in agent.invoke({"view": GuessAverage().view("P1")})["decision"]["trace"]["forecasts"]["P2"]["weights"]
    )


def test_whole_records_are_weighed_field_by_field():
    legal = Record({"colour": Choice(["red", "blue"]), "size": Choice([1, 2])})
    right, wrong = {"colour": "red", "size": 1}, {"colour": "blue", "size": 2}
    watch = Watch(legal, [forecaster(lambda *_: {"a": Forecast([right]), "b": Forecast([wrong])})])
    assert watch.play_all([{"colour": "red", "size": 2}] * 3).forecast().point == {"colour": "red", "size": 2}


def test_numpy_numbers_are_taken_as_plain_ones():
    made = Watch(GuessAverage().legal("P1"), [forecaster(lambda *_: Forecast([np.int64(7)]))]).forecast()
    assert type(made.members["mine/mine"].values[0]) is int


@pytest.mark.parametrize("made", [np.array([7.5]), [Decimal("7.5")]])
def test_arrays_and_decimals_will_do_and_a_hypothesis_may_be_silent(made):
    watch = Watch(GuessAverage().legal("P1"), [forecaster(lambda *_: {"a": Forecast(made), "b": None})])
    assert {name: each.values for name, each in watch.forecast().members.items()} == {"mine/a": [7.5]}


async def waits(self, view, event, state):
    state.opponent["seen"] = True


FAULTS = {
    "ZeroDivisionError": forecaster(lambda *_: 1 / 0),
    "in round 1: KeyError": forecaster(update=lambda state: state.episode["none"]),
    "illegal number.*500 is not a number from 1 to 100": forecaster(lambda *_: Forecast([500])),
    "illegal number.*many": forecaster(lambda *_: Forecast(["many"])),
    "'5' is not a number": forecaster(lambda *_: Forecast(["5"])),
    "field 'price' needs a Forecast": forecaster(lambda *_: Forecast.by_field({"price": 3})),
    "update with def, not async def": type("Mine", (Knows,), {"update": waits})(),
    "illegal number.*nan": forecaster(lambda *_: Forecast([float("nan")])),
    "must return a Forecast": forecaster(lambda *_: 5),
    "takes a list of actions": forecaster(lambda *_: Forecast(5)),
    "a chance of 0 or more": forecaster(lambda *_: Forecast([1, 2], [1, -1])),
    "state.opponent that is not JSON: .* set": forecaster(update=lambda state: state.opponent.update(seen={1})),
    "not JSON: Out of range float": forecaster(update=lambda state: state.episode.update(mean=float("nan"))),
    "not JSON: .* a key that is not text": forecaster(update=lambda state: state.episode.update({3: 1})),
    "not JSON: Circular": forecaster(update=lambda state: state.episode.update(me=state.episode)),
    "needs a prior": forecaster(prior=0),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named_with_its_cause(cause):
    with pytest.raises(BadInput, match=f"The forecaster 'mine' .*{cause}"):
        play(strategist(llm=False, forecasters=[FAULTS[cause]]), GuessAverage(rounds=2), secret)
    with pytest.raises(BadInput, match=f"The forecaster 'mine' .*{cause}"):
        check_forecaster(FAULTS[cause], GuessAverage())


@pytest.mark.parametrize(
    ("cause", "forecast"),
    [
        ("changes its state", lambda view, state: state.episode.update(n=1)),
        ("changes the view", lambda view, state: view["options"].update(n=1)),
        ("two forecasts for one view", lambda *_: Forecast([random.uniform(1, 100)])),
        ("gave no forecast", lambda *_: None),
    ],
)
def test_the_check_finds_what_a_run_would_not(cause, forecast):
    with pytest.raises(BadInput, match=cause):
        check_forecaster(forecaster(forecast), GuessAverage())


def test_the_check_finds_what_is_kept_on_the_object():
    class Mine(Forecaster):
        last = 1

        def forecast(self, view, opponent, state):
            return Forecast([self.last])

        def update(self, view, event, state):
            self.last = event["action"]

    with pytest.raises(BadInput, match="Keep what it learns in the state"):
        check_forecaster(Mine(), GuessAverage(seats=2))
    with pytest.raises(BadInput, match="'mine' must return a context that can be hashed"):
        check_forecaster(forecaster(context=lambda *_: [1]), GuessAverage())
    with pytest.raises(BadInput, match="takes a Game, such as"):
        check_forecaster(Knows(), "guess-average")


def test_an_application_checks_on_a_view():
    def view(**event):
        players = {"us": {"legal": Number(0, 99)}, "acme": {"legal": Number(0, 99), "variables": {"cost": 4}}}
        return View(rules="", seat="us", players=players, history=[{"round": 1, "player": "acme", "action": 6} | event])

    markup = forecaster(lambda view, state: Forecast([2 * view.players["acme"]["variables"]["cost"]]))
    check_forecaster(markup, view(variables={"cost": 3}))
    with pytest.raises(BadInput, match=r"KeyError: 'cost'.*only the `variables` that its events were given"):
        check_forecaster(markup, view())


def test_what_is_no_forecaster_is_refused():
    for given, cause in (([Knows], "Pass an instance"), ([secret], "Subclass"), ([Knows(), Knows()], "another name")):
        with pytest.raises(BadInput, match=cause):
            strategist(llm=False, forecasters=given)


@pytest.mark.parametrize("built", built_in(), ids=lambda built: built.name)
def test_the_built_in_ones_keep_the_contract(built):
    for game in (GuessAverage(seats=3, rounds=5), SurvivalAuction(seats=3), Undercover(), Nim(), HighCard()):
        try:
            check_forecaster(built, game, games=2)
        except BadInput as error:
            assert "gave no forecast" in str(error)
