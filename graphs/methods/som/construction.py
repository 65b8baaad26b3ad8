"""The model's part in growing the graph: reflection, extraction and matching (SOM, section 4.2)."""

from typing import Any

from typing_extensions import TypedDict

from som_agents.games.spaces import Choice, Record, Several, Text
from som_agents.games.view import Event, View
from som_agents.graphs.llm import ModelClient
from som_agents.graphs.llm.transcript import show_action, show_variables
from som_agents.graphs.methods.som import prompts
from som_agents.graphs.methods.som.causal_graph import Change, clean_name, is_taken, reinforce
from som_agents.graphs.methods.som.knowledge import GraphData, observed
from som_agents.graphs.steps import together

_MOST_CHAINS, _LONGEST_CHAIN = 2, 3
_MOST_RETIRED_SHOWN, _MOST_NEW_SHOWN = 10, 20
_NO_MATCH = "no synonym"


class Reflection(TypedDict):
    event: int
    round: int
    rival: str
    text: str
    chains: list[list[str]]


class _Name(Text):
    """Held to a few plain words where the model can be constrained. Anything longer is cut down later."""

    def __init__(self) -> None:
        super().__init__(name="name")
        self["pattern"] = "^[a-z]{3,13}( [a-z]{2,13}){0,2}$"

    def describe(self) -> str:
        return "name"


async def reflect_on(client: ModelClient, view: View, event: Event) -> Reflection:
    question = prompts.REFLECT.format(
        round=event["round"],
        rival=event["player"],
        variables=show_variables(observed(event["variables"], event["round"])),
        kind=event["kind"],
        action=show_action(event["action"]),
    )
    text = await client.write(view, f"reflect/{event['id']}", f"{client.brief(view)}\n{question}")
    return Reflection(event=event["id"], round=event["round"], rival=event["player"], text=text, chains=[])


async def extract_chains(client: ModelClient, view: View, graph: GraphData, reflection: Reflection) -> Reflection:
    if not reflection["text"]:
        return reflection
    chain = Record({"motives": Several(_Name(), 1, _LONGEST_CHAIN), "observation": Choice(graph["observations"])})
    prompt = prompts.EXTRACT.format(reflection=reflection["text"])
    answer = await client.try_ask(view, f"extract/{reflection['event']}", prompt, Several(chain, 1, _MOST_CHAINS))
    chains = [[found["observation"], *found["motives"]] for found in (answer.value if answer else [])]
    return {**reflection, "chains": chains}


async def match_names(
    client: ModelClient, view: View, graph: GraphData, reflections: list[Reflection]
) -> dict[str, str]:
    """For each new name that the model finds to mean the same as a known one, that one."""
    retired = sorted(graph["retired"], key=lambda name: -graph["retired"][name]["count"])
    known = [*graph["hidden"], *retired[:_MOST_RETIRED_SHOWN]]
    named = (clean_name(name) for reflection in reflections for chain in reflection["chains"] for name in chain[1:])
    new = [n for n in dict.fromkeys(named) if n and n not in (*graph["hidden"], *retired) and not is_taken(graph, n)]

    async def match(index: int) -> Any:
        # Earlier names of the same round are on offer too, so that all can be matched at once.
        options = [name for name in (*known, *new[:index][-_MOST_NEW_SHOWN:]) if name != _NO_MATCH]
        if not options:
            return _NO_MATCH
        prompt = prompts.MATCH.format(name=new[index], none=_NO_MATCH)
        answer = await client.try_ask(view, f"match/{index}", prompt, Choice([_NO_MATCH, *options]), temperature=0)
        return answer.value if answer else _NO_MATCH

    matches: dict[str, str] = {}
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
        chains = [[start, *(matches.get(clean_name(n), n) for n in names)] for start, *names in reflection["chains"]]
        source = f"the reflection on {reflection['rival']} in round {reflection['round']}"
        graph, made = reinforce(graph, chains, source)
        changes += made
    return graph, changes
