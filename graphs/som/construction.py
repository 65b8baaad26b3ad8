"""The model's part in growing the graph: reflection, extraction and matching (SOM, section 4.2)."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired

from typing_extensions import TypedDict

from som_agents.core.concurrency import together
from som_agents.games.rule_inputs import input_names
from som_agents.games.spaces import Choice, Record, Several, Space, Text
from som_agents.games.view import Event, View
from som_agents.graphs.som import prompts
from som_agents.graphs.som.causal_graph import (
    Change,
    aliases_in,
    clean_name,
    describe,
    is_taken,
    reinforce,
    with_aliases,
)
from som_agents.graphs.som.inference import legend_of
from som_agents.graphs.som.knowledge import GraphData, Meaning, hidden_nodes
from som_agents.graphs.som.observations import REFLECTION, recent_moves
from som_agents.llm import ModelClient
from som_agents.llm.transcript import show_action

NAME, DEFINITION = Text(80), Text(240)

_MOST_CHAINS, _LONGEST_CHAIN = 3, 3
_TERSE_CHARS, _FORMULA_CHARS = 300, 400
_MOST_RETIRED_SHOWN, _MOST_NEW_SHOWN = 10, 20
_NO_MATCH = "no match"


class Reflection(TypedDict):
    event: int
    round: int
    rival: str
    kind: str
    text: str
    chains: list[list[str]]
    """Each is an observation, and then hidden variables."""
    meanings: dict[str, Meaning]
    formulas: NotRequired[dict[str, str]]
    """With rules: the model's formula for the action, or for each field of a record."""


class _Words(Text):
    """Holds a small model to a few whole words, where a limit on characters would cut it off in the middle of one."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self["pattern"] = f"^[a-z0-9]{{1,20}}( [a-z0-9]{{1,20}}){{0,{most - 1}}}$"

    def describe(self) -> str:
        return "a few words"


async def reflect_on(client: ModelClient, view: View, event: Event, notes: str) -> Reflection:
    """`notes` are lines on what the agent has made of this opponent so far."""
    rival, kind = event["player"], event["kind"]
    question = prompts.REFLECT.format(
        rival=rival,
        moves="\n".join(recent_moves(view, rival, event["id"])),
        notes=notes,
        kind=kind,
        action=show_action(event["action"]),
        round=event["round"],
    )
    text = await client.write(view, f"reflect/{event['id']}", f"{client.brief(view)}\n\n{question}")
    return Reflection(
        event=event["id"], round=event["round"], rival=rival, kind=kind, text=text, chains=[], meanings={}
    )


async def extract_chains(
    client: ModelClient, view: View, graph: GraphData, reflection: Reflection, formulas_for: Sequence[str] = ()
) -> Reflection:
    """`formulas_for` names the action, or the fields of a record, for which the model may also write a formula."""
    if not reflection["text"]:
        return reflection
    roots = [name for name in graph["observations"] if name != REFLECTION]
    prompt = prompts.EXTRACT.format(
        rival=reflection["rival"],
        kind=reflection["kind"],
        reflection=reflection["text"],
        observations=", ".join(roots),
        legend=legend_of(roots, reflection["rival"]),
    )
    step, form = f"extract/{reflection['event']}", _chains_form(client, roots)
    if not formulas_for:
        answer = await client.try_ask(view, step, prompt, form)
        return _with_chains(reflection, answer.value if answer else [])
    keys = {"formula" if name == reflection["kind"] else f"formula for {name}": name for name in formulas_for}
    names = ", ".join(name if name.isidentifier() else f"`{name}`" for name in input_names(view, reflection["rival"]))
    prompt += prompts.FORMULA.format(kind=reflection["kind"], rival=reflection["rival"], names=names)
    form = Record({"chains": form, **dict.fromkeys(keys, Text(_FORMULA_CHARS))}, optional=keys)
    if not (answer := await client.try_ask(view, step, prompt, form)):
        return reflection
    formulas = {name: answer.value[key] for key, name in keys.items() if answer.value[key]}
    return {**_with_chains(reflection, answer.value["chains"]), "formulas": formulas}


def _chains_form(client: ModelClient, roots: Sequence[str]) -> Space:
    if is_terse(client):
        step = Record({"name": _Words(4), "definition": _Words(10), "scale": _Words(4)})
        return Several(Record({"observations": Several(Choice(roots), 1, 3), "steps": Several(step, 1, 2)}), 1, 2)
    step = Record({"name": NAME, "definition": DEFINITION, "scale": Text(120)})
    chain = Record({"observations": Several(Choice(roots), 1, len(roots)), "steps": Several(step, 1, _LONGEST_CHAIN)})
    return Several(chain, 1, _MOST_CHAINS)


def is_terse(client: ModelClient) -> bool:
    """Whether the model is given little room to reason, as the smallest are. It is then asked for little else."""
    return client.reasoning_chars <= _TERSE_CHARS


def _with_chains(reflection: Reflection, found: Sequence[Mapping[str, Any]]) -> Reflection:
    chains, meanings = [], dict[str, Meaning]()
    for chain in found:
        steps = [(name, step) for step in chain["steps"] if (name := clean_name(step["name"]))]
        for name, step in steps:
            meanings.setdefault(name, Meaning(definition=step["definition"], scale=step["scale"]))
        chains += [[root, *(name for name, _ in steps)] for root in dict.fromkeys(chain["observations"])]
    return {**reflection, "chains": chains, "meanings": meanings}


async def match_names(
    client: ModelClient, view: View, graph: GraphData, reflections: list[Reflection]
) -> dict[str, str]:
    """For each name that means the same as a known node, that node. The model is asked about a name only once."""
    nodes, aliases = graph["retired"] | graph["hidden"], aliases_in(graph)
    meanings: dict[str, Meaning] = {name: m for r in reversed(reflections) for name, m in r["meanings"].items()}
    chains = [chain[1:] for reflection in reflections for chain in reflection["chains"]]
    named = [name for name in dict.fromkeys(name for chain in chains for name in chain) if name not in nodes]
    matches = {name: aliases[name] for name in named if aliases.get(name) in nodes}
    new = [name for name in named if name not in matches and not is_taken(graph, name)]
    retired = sorted(graph["retired"], key=lambda name: (-graph["retired"][name]["count"], name))
    known = [*hidden_nodes(graph), *retired[:_MOST_RETIRED_SHOWN]]

    def line(name: str) -> str:
        return f"- {describe(name, nodes.get(name) or meanings.get(name, {}))}"

    async def match(index: int) -> Any:
        # The steps of one chain are cause and effect, and so not the same thing.
        apart = {matches.get(name, name) for chain in chains if new[index] in chain for name in chain} | {_NO_MATCH}
        # Earlier names of the same round are on offer too, so that all can be matched at once.
        options = [name for name in (*known, *new[:index][-_MOST_NEW_SHOWN:]) if name not in apart]
        if not options:
            return _NO_MATCH
        prompt = prompts.MATCH.format(known="\n".join(map(line, options)), new=line(new[index]), none=_NO_MATCH)
        answer = await client.try_ask(view, f"match/{index}", prompt, Choice([_NO_MATCH, *options]), temperature=0)
        return answer.value if answer else _NO_MATCH

    for name, same in zip(new, await together(map(match, range(len(new)))), strict=True):
        if same != _NO_MATCH:
            matches[name] = matches.get(same, same)
    return matches


def merge(graph: GraphData, reflections: list[Reflection], matches: dict[str, str]) -> tuple[GraphData, list[Change]]:
    changes: list[Change] = [
        {"change": "merged", "node": name, "into": same, "why": f"the model finds that it means {same!r}"}
        for name, same in matches.items()
    ]
    for reflection in reflections:
        chains = [[start, *(matches.get(name, name) for name in names)] for start, *names in reflection["chains"]]
        source = f"the reflection on {reflection['rival']} in round {reflection['round']}"
        graph, made = reinforce(graph, chains, source, reflection["meanings"])
        changes += made
    return with_aliases(graph, matches), changes
