import networkx as nx
from hypothesis import given
from hypothesis import strategies as st

from som_agents.games import SurvivalAuction
from som_agents.opponents.causal.graph import LONGEST_NAME, clean_name, reinforce, stages, to_digraph, top
from som_agents.opponents.causal.observations import fitted_to

START = fitted_to(None, SurvivalAuction().view("P1"))["graph"]
NAMES = st.sampled_from(["fear", "Fear!", "greed", "hope", "envy", "Dry Days", "action", "", "x" * 999]) | st.text()
CHAINS = st.tuples(st.sampled_from(["health", "balance", "nowhere"]), st.lists(NAMES, max_size=5))


def grow(graph, *chains, keep=5):
    grown, changes = reinforce(graph, chains, "a test")
    pruned, more = top(grown, keep)
    return pruned, changes + more


@given(st.lists(st.lists(CHAINS, max_size=4), max_size=8), st.integers(0, 4))
def test_no_extraction_can_break_the_graph(rounds, keep):
    graph = START
    for chains in rounds:
        graph, _ = grow(graph, *([start, *names] for start, names in chains), keep=keep)
        dag = to_digraph(graph)
        assert nx.is_directed_acyclic_graph(dag)
        assert set(dag) == {*START["observations"], *graph["hidden"], "action"}
        assert len(graph["hidden"]) <= keep
        assert all(dag.has_edge(name, "action") and not dag.in_degree(name) for name in START["observations"])
        for name in graph["hidden"]:
            assert nx.ancestors(dag, name) & set(START["observations"])
            assert nx.has_path(dag, name, "action")
            assert 0 < len(name) <= LONGEST_NAME
        assert list(stages(graph)[-1]) == ["action"]


@given(NAMES)
def test_a_clean_name_stays_as_it_is(text):
    assert clean_name(clean_name(text)) == clean_name(text)


def test_names_are_short_and_say_something():
    given = [
        "The Fear_of_death!",
        "it bids too much on a day of drought",
        "for",
        "42",
        "always all in",
        "minus 4",
        "0.8 of it",
    ]
    assert list(map(clean_name, given)) == ["fear of death", "it bids too much", "", "", *given[4:]]


def test_an_edge_that_closes_a_cycle_is_refused_and_strands_nothing():
    graph, _ = grow(START, ["health", "fear", "haste"])
    graph, changes = grow(graph, ["balance", "haste", "panic", "fear"])
    assert {"change": "refused", "node": "panic → fear", "why": "the edge would close a cycle"} in changes
    assert ["panic", "action"] in graph["edges"]


def test_pruning_joins_parents_to_children():
    graph, _ = grow(START, ["health", "fear", "haste"])
    graph, _ = grow(graph, ["balance", "haste"], keep=1)
    assert list(graph["hidden"]) == ["haste"]
    assert ["health", "haste"] in graph["edges"]


def test_a_new_idea_wins_a_tie_and_counts_are_remembered():
    graph, _ = grow(START, ["health", "fear"], keep=2)
    graph, _ = grow(graph, ["health", "greed"], keep=2)
    graph, _ = grow(graph, ["health", "hope"], keep=2)
    assert set(graph["hidden"]) == {"hope", "greed"}
    graph, changes = grow(graph, ["health", "fear"], keep=2)
    assert (graph["hidden"]["fear"]["count"], changes[0]["change"]) == (2, "restored")


def test_one_reflection_counts_once():
    graph, _ = grow(START, ["health", "fear", "Fear"], ["balance", "fear"])
    assert graph["hidden"]["fear"]["count"] == 1
