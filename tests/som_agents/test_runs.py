"""Runs that resume, grow, replay and keep to a budget."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from som_agents import BadInput, Results, RunIncomplete, SomError, aplay, chat_model, estimate, play, run
from som_agents.games import GuessAverage
from som_agents.graphs import build_agent, decide, k_level, view_of
from som_agents.results.store import Store
from tests.support.data import DATA
from tests.support.games import HighCard, Nim
from tests.support.models import ScriptedModel

pytestmark = pytest.mark.usefixtures("no_report")

SMALL = {"game": "guess-average:rounds=3,seats=3", "agents": ["k-level"], "opponents": ["direct"], "games": 2}


@pytest.fixture
def experiment(server):
    return SMALL | {"model": "openai:gpt-4o", "base_url": server.url}


def csv_of(results):
    return (results.folder / "moves.csv").read_text()


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "run.db")) as db, db:
        return db.execute(statement).fetchall()


def test_results_do_not_depend_on_concurrency(experiment, server):
    server.latency = 0.02
    serial = run(experiment, agents=["k-level", "mixed"], concurrency=1)
    assert server.most_in_flight == 1
    assert csv_of(run(experiment, agents=["k-level", "mixed"], concurrency=3)) == csv_of(serial)
    assert server.most_in_flight <= 3


def test_ten_repeats_are_ten_samples(experiment, server):
    run(experiment, game="guess-average:rounds=1", agents=["direct"], opponents=["level0-fix"], games=10)
    assert len({str(body["messages"]) for body in server.requests}) == 1
    assert len({body["seed"] for body in server.requests}) == 10
    assert {(body["temperature"], body["top_p"]) for body in server.requests} == {(0.7, 0.9)}


def test_seeds_are_paired_across_agents():
    moves = run(SMALL, agents=["level0-fix", "random"], opponents=["level0-var"]).moves().query("seat > 0")
    first, second = (list(cell["action"]) for _, cell in moves.groupby(moves["match"].str[:6]))
    assert first == second and len(set(first)) > 3


def test_adding_games_and_agents_plays_only_what_is_new(experiment, server, tmp_path):
    assert run(experiment, out=tmp_path).usage["calls"] == 30
    grown = run(experiment, out=tmp_path, games=3, agents=["direct", "k-level"])
    assert (grown.usage["calls"], grown.usage["replayed"], len(server.requests)) == (15 + 27, 30, 72)
    assert csv_of(grown) == csv_of(run(experiment, games=3, agents=["direct", "k-level"]))


def test_a_finished_run_replays_with_no_server_and_no_key(experiment, tmp_path):
    first = run(experiment, out=tmp_path)
    again = run(experiment | {"base_url": None}, out=tmp_path)
    assert (again.usage["calls"], again.usage["replayed"], again.cells) == (0, 30, first.cells)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"game": "guess-average:rounds=4,seats=3"}, "game had guess-average:rounds=3"),
        ({"agents": ["k-level:k=3"]}, "agents had k-level"),
        ({"model": "openai:gpt-4o-mini"}, "model had openai:gpt-4o"),
        ({"models": {"openai:gpt-4o": {"model": "openai:gpt-4o", "temperature": 0}}}, "temperature of the model"),
        ({"games": 1}, "can only grow"),
    ],
)
def test_changed_settings_are_named_and_refused(experiment, tmp_path, change, named):
    before = csv_of(run(experiment, out=tmp_path))
    with pytest.raises(BadInput, match=named):
        run(experiment | change, out=tmp_path)
    assert csv_of(Results(tmp_path)) == before


def test_a_budget_stops_in_mid_game_and_the_run_goes_on(experiment, server, tmp_path):
    whole = run(experiment)
    budget = whole.usage["cost"] / 2
    server.requests.clear()
    with pytest.raises(RunIncomplete, match="budget") as stop:
        run(experiment, out=tmp_path, budget=budget)
    assert 0.7 * budget < stop.value.results.usage["cost"] <= 1.05 * budget
    resumed = run(experiment, out=tmp_path)
    assert resumed.usage["replayed"] == stop.value.results.usage["calls"] > 0
    assert (csv_of(resumed), len(server.requests)) == (csv_of(whole), 30)


def test_a_budget_needs_a_price(experiment):
    with pytest.raises(BadInput, match="input_price"):
        run(experiment, model="nameless", budget=1)
    assert run(experiment, model="nameless", games=1).usage["cost"] is None


def test_a_request_that_differs_from_the_journal_stops_the_run(experiment, server, tmp_path):
    run(experiment, out=tmp_path)
    sql(tmp_path, "UPDATE matches SET status = 'started'")
    sql(tmp_path, "UPDATE calls SET request = replace(request, 'Win as', 'Lose as')")
    with pytest.raises(RunIncomplete, match="differs from the recorded one"):
        run(experiment, out=tmp_path)
    assert len(server.requests) == 30


def test_a_dry_run_calls_nothing_and_counts_right(experiment, server, tmp_path):
    guess = estimate(experiment | {"base_url": None})
    assert not server.requests
    real = run(experiment, out=tmp_path).usage
    assert guess["usage"]["calls"] == real["calls"]
    assert real["input_tokens"] < guess["usage"]["input_tokens"] < 2 * real["input_tokens"]
    assert guess["usage"]["cost"] > 0
    assert "You predict these moves" in guess["prompts"]["k-level, step move"]
    assert estimate(experiment, out=tmp_path, games=3)["usage"]["calls"] == 15


@pytest.mark.slow
def test_a_dry_run_loads_no_embedder(experiment, tmp_path):
    agent = f"som:m=1,tolerance=1,embedder='{tmp_path}'"
    assert estimate(experiment, game=["guess-average:seats=2", "undercover"], agents=[agent])["usage"]["calls"] > 0


def test_warm_up_history_reaches_both_sides_and_each_game_starts_from_it():
    model = ScriptedModel()
    results = play("guess-average:rounds=1,seats=2", "direct", "direct", model=model, warmup=2, games=3, concurrency=1)
    assert [prompt.count("An earlier game") for prompt in model.prompts] == [0, 0, 1, 1] + [2] * 6
    assert results.cells[0]["games"] == 3 and "conditional" in results.notes[0]


def test_with_memory_carried_the_unit_is_the_chain():
    model = ScriptedModel()
    results = play("guess-average:rounds=1,seats=2", "direct", "random", model=model, memory="carry", games=3, chains=2)
    assert sorted(prompt.count("An earlier game") for prompt in model.prompts) == [0, 0, 1, 1, 2, 2]
    assert (results.cells[0]["games"], results.cells[0]["metrics"]["win_rate"]["n"]) == (6, 2)
    assert list(results.cells[0]["by_game"]) == ["1", "2", "3"]


def test_a_teacher_builds_the_model_that_the_student_plays_with(experiment, server):
    results = run(experiment, agents=["som:m=0,model=student,teacher=tutor"], opponents=["random"], warmup=1, games=1)
    reflecting = {body["model"] for body in server.requests if "as causal chains" in body["messages"][-1]["content"]}
    assert (reflecting, server.requests[-1]["model"]) == ({"tutor"}, "student")
    assert results.opponent_model().data["graph"]["hidden"]
    assert len(list(results.folder.glob("opponent-models/*.json"))) == 2


def test_predictions_are_scored_on_the_games_summary_and_a_probe_stays_apart_from_play():
    def script(prompt, schema):
        return {"answer": {"P2": 10, "P3": 50}} if "Predict the next" in prompt else None

    settings = {"model": ScriptedModel(script=script), "rounds": 1}
    for game, error in (("guess-average:seats=3", 30 - 25), ("survival-auction:seats=3", 50 - 30)):
        rivals = ["level0-fix:start=20", "level0-fix:start=30"]
        probed, plain = (play(game, "direct", rivals, probe=probe, **settings) for probe in (True, False))
        metrics = probed.cells[0]["metrics"]
        assert (metrics["prediction_error"]["mean"], metrics["calls_per_game"]["mean"]) == (error, 1)
        assert list(probed.moves()["action"]) == list(plain.moves()["action"])


def test_a_second_process_on_the_folder_is_refused(tmp_path):
    with Store.open(tmp_path, write=True), pytest.raises(BadInput, match="Another process"):
        play("guess-average", "random", "random", out=tmp_path)


@pytest.mark.parametrize(
    "damage", [lambda data: b"junk" * 100, lambda data: data[:5000], lambda data: data[:4096] + bytes(len(data) - 4096)]
)
def test_a_damaged_database_is_left_as_it_is(tmp_path, damage):
    moves = csv_of(play("guess-average", "random", "random", out=tmp_path))
    (tmp_path / "run.db").write_bytes(damaged := damage((tmp_path / "run.db").read_bytes()))
    with pytest.raises(SomError, match="is damaged"):
        play("guess-average", "random", "random", out=tmp_path)
    assert ((tmp_path / "run.db").read_bytes(), (tmp_path / "moves.csv").read_text()) == (damaged, moves)


def test_a_newer_format_and_other_peoples_files_are_refused(tmp_path):
    (tmp_path / "moves.csv").write_text("mine")
    with pytest.raises(BadInput, match="would be overwritten"):
        play("guess-average", "random", "random", out=tmp_path)
    play("guess-average", "random", "random", out=tmp_path / "run")
    sql(tmp_path / "run", "PRAGMA user_version = 99")
    with pytest.raises(BadInput, match="newer"):
        Results(tmp_path / "run")


def test_a_full_disk_stops_the_run_and_loses_nothing(experiment, tmp_path, monkeypatch):
    save = Store.save_settings

    def save_then_fill_up(store, *settings):
        save(store, *settings)
        list(store.rows("PRAGMA max_page_count = 16"))

    with monkeypatch.context() as patch, pytest.raises(RunIncomplete, match="disk may be full"):
        patch.setattr(Store, "save_settings", save_then_fill_up)
        run(experiment, out=tmp_path)
    resumed = run(experiment, out=tmp_path)
    assert resumed.usage["replayed"] > 0
    assert csv_of(resumed) == csv_of(run(experiment))


def test_a_run_of_format_1_still_opens(tmp_path):
    shutil.copy(DATA / "run-v1.db", tmp_path / "run.db")
    results = Results(tmp_path)
    assert len(results.moves()) == sql(tmp_path, "SELECT count(*) FROM moves")[0][0] > 0
    assert results.cells[0]["metrics"]["survival_round"]["n"] == 1
    assert results.opponent_model().data["graph"]["hidden"]


def test_objects_work_sync_async_and_inside_a_running_loop(server):
    model = chat_model("fake", base_url=server.url)
    pairing = (GuessAverage(rounds=1), k_level(model), lambda view, seed: 7)

    async def inside_a_loop():
        return play(*pairing), await aplay(*pairing)

    runs = [play(*pairing), *asyncio.run(inside_a_loop()), *asyncio.run(inside_a_loop())]
    assert len({csv_of(results) for results in runs}) == 1
    assert runs[0].table().loc[0, ["game", "agent", "calls"]].tolist() == ["guess-average:rounds=1", "k-level", 5]


def wrapped(node):
    state = TypedDict("State", {"view": dict, "memory": dict, "decision": dict})  # noqa: UP013
    return StateGraph(state).add_node("inner", node).add_edge(START, "inner").compile(name="wrapped")


def test_a_plain_function_node_may_invoke_an_agent_and_its_calls_are_journaled(server):
    inner = k_level(chat_model("fake", base_url=server.url))
    results = play("guess-average:rounds=2", wrapped(lambda state: inner.invoke(state)), "random")
    assert results.usage["calls"] == len(server.requests) == 10


def test_an_async_node_that_would_block_the_run_is_told_so():
    inner = k_level(ScriptedModel(), k=1)

    async def node(state):
        return inner.invoke(state)

    with pytest.raises(SomError, match="Await its ainvoke"):
        play("guess-average:rounds=1", wrapped(node), "random")


@pytest.mark.parametrize("game", [Nim(), HighCard()])
def test_the_arena_plays_turns_and_secrets(game):
    seen = []
    results = play(game, "k-level", "direct", model=ScriptedModel(), on_moves=seen.extend)
    assert [move.action for move in seen] == list(results.moves()["action"])
    assert "prediction_error" in results.games()


def test_a_pairing_that_cannot_work_is_refused_before_any_call(experiment, server):
    with pytest.raises(BadInput, match="k-level:respond=exact cannot play undercover"):
        run(experiment, game="undercover", agents=["direct", "k-level:respond=exact"])
    assert not server.requests


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("is_graph", [False, True])
def test_a_player_that_ends_the_program_stops_the_run_which_then_resumes(kind, is_graph, tmp_path):
    errors = [kind()]

    def script(view, seed):
        if view.round == 2 and errors:
            raise errors.pop()
        return 10

    async def act(state):
        return decide(state, action=script(view_of(state), 0))

    player = build_agent("quitter", None, act=[act]) if is_graph else script
    how = {"games": 4, "out": tmp_path, "allow_changes": True}
    with pytest.raises(kind):
        play("guess-average:rounds=5,seats=2", player, "random", **how)
    assert Results(tmp_path).status["state"] == "stopped"
    assert play("guess-average:rounds=5,seats=2", player, "random", **how).cells[0]["games"] == 4


@pytest.mark.parametrize(("budget", "most_begun"), [(None, 5), (100, 3)])
def test_more_games_than_calls_are_under_way_unless_there_is_a_budget(budget, most_begun, experiment, server):
    begun, counts = set(), []

    def count(moves):
        (begun.discard if moves[0].round == 3 else begun.add)(moves[0].match)
        counts.append(len(begun))

    server.latency = 0.05
    run(experiment, agents=["direct"], games=5, concurrency=3, budget=budget, on_moves=count)
    assert (max(counts), server.most_in_flight) == (most_begun, 3)
