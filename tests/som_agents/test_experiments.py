import pytest
from hypothesis import given
from hypothesis import strategies as st

from som_agents import BadInput, run
from som_agents.arena.experiment import load_experiment, presets
from som_agents.arena.plan import Plan
from som_agents.core.specs import format_spec, parse_spec

pytestmark = pytest.mark.usefixtures("no_report")

FILE = '# café\ngame = "guess-average"\ngames = 2\nagents = ["random"]\nopponents = ["level0-fix"]\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows(tmp_path, encoding):
    (tmp_path / "e.toml").write_bytes(FILE.replace("\n", "\r\n").encode(encoding))
    assert run(tmp_path / "e.toml").cells[0]["games"] == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("opponents", "oponents", "Unknown key 'oponents'. Did you mean 'opponents'"),
        ("games = 2", "games = 0", "games: Input should be greater"),
        ("games = 2", 'games = "2"', "games: Input should be a valid integer"),
        ("games = 2", "games = 100000\nwarmup = 1", "at most 100,000"),
        ("games = 2", "games = ", "line 3"),
        ('"random"', '"k-levle"', "Did you mean 'k-level'"),
        ('"random"', '"k-level:respnd=exact"', "Did you mean 'respond'"),
        ('"random"', '"k-level:k=two"', "k='two'"),
        ('"random"', '"random", "random"', "twice"),
        ('"random"', "3", "agents takes names"),
        ('"level0-fix"', '["random", "random"]', "one opponent or 4, not 2"),
        ("guess-average", "guess-avrage", "Did you mean 'guess-average'"),
        ("guess-average", "guess-average:round=2", "Did you mean 'rounds'"),
        ('fix"]', 'fix"]\n[models.a]\nmodel = "x"\nbase_ulr = ""', r"In \[models.a\]: .*Did you mean 'base_url'"),
        ('fix"]', 'fix"]\n[[paper]]\nsorce = "x"', r"In \[paper.0\]: .*Did you mean 'source'"),
        ('"level0-fix"]', '"direct"]\n[models.a]\nmodel = "openai:x"', r"Nothing uses \[models.a\]"),
        ('"level0-fix"]', '"direct:model=bigg"]\n[models.big]\nmodel = "openai:x"', "Did you mean 'big'"),
    ],
)
def test_an_error_names_the_key_and_the_nearest_valid_one(tmp_path, old, new, message):
    (tmp_path / "e.toml").write_text(FILE.replace(old, new), encoding="utf-8")
    with pytest.raises(BadInput, match=message):
        run(tmp_path / "e.toml")


@pytest.mark.parametrize("name", presets())
def test_each_of_a_papers_figures_belongs_to_a_cell_of_its_preset(name):
    plan = Plan(load_experiment(name))
    cells = {(cell.game.name, cell.agent.key, cell.opponent.key) for cell in plan.cells}
    figures = {
        (f.game, agent, rival) for f in plan.experiment.paper for agent, row in f.values.items() for rival in row
    }
    assert cells and figures <= cells


def test_a_metric_to_show_that_no_game_has_is_named():
    results = run(game="guess-average:rounds=1", agents="random", opponents="random", games=1, show="winrate")
    assert "winrate" in results.notes[-1]


def test_the_papers_figure_stands_beside_ours(server):
    results = run(
        "k-level-table-7", agents=["k-level"], opponents=["lastbids-fix"], games=1, rounds=1, base_url=server.url
    )
    assert results.table().loc[0, "win_rate_paper"] == 0.75
    assert "paper 0.75" in str(results)


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ("a: k = 2 ,model=local:x/y", {"k": "2", "model": "local:x/y"}),
        ("a:game=repeated(stage=rps(),n=10),b=1", {"game": "repeated(stage=rps(),n=10)", "b": "1"}),
        ('a:w=[["x","y,z"]],role="Hi, you"', {"w": [["x", "y,z"]], "role": "Hi, you"}),
        ("a:role=You're sly,load='C:\\a,b'", {"role": "You're sly", "load": "C:\\a,b"}),
    ],
)
def test_specs(spec, options):
    assert parse_spec(spec) == ("a", options)


@pytest.mark.parametrize("spec", ["a:k", "a:k=1,k=2", "a:k=(1", "a:k=1)", 'a:k="1'])
def test_broken_specs(spec):
    with pytest.raises(BadInput):
        parse_spec(spec)


@given(st.dictionaries(st.sampled_from("abc"), st.text() | st.lists(st.text(), max_size=2) | st.none()))
def test_a_spec_reads_back(options):
    assert parse_spec(format_spec("name", options)) == ("name", options)
