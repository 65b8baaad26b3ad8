"""What SOM asks its model, and what it reads from the replies. The paper prints no prompts.

Those that infer a node are with the opponent model, in `som_agents.opponents.causal.inference`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from som_agents.core.concurrency import together
from som_agents.games.spaces import Choice, Number, Record, Several, Space, Text, show
from som_agents.games.view import Event, View
from som_agents.graphs.som.state import Reflection
from som_agents.llm import ModelClient
from som_agents.llm.transcript import seat_text, show_action, show_variables
from som_agents.opponents.causal import knowledge
from som_agents.opponents.causal.graph import clean_name, describe
from som_agents.opponents.causal.inference import LAST_REFLECTION, legend_of
from som_agents.opponents.causal.knowledge import ACTION, REFLECTION, Example, GraphData, Knowledge, Meaning
from som_agents.opponents.causal.observations import recent_moves
from som_agents.opponents.causal.rule_graph import rules_of
from som_agents.opponents.rules.forecaster import spaces_of
from som_agents.opponents.rules.proposed import LANGUAGE, ProposedRules

REFLECT = (
    "What {rival} saw and did:\n{moves}\n{notes}"
    "Reflect on {rival}'s {kind} of {action} in round {round}. Which intermediate reasoning steps or latent beliefs "
    "led from what it observed to that {kind}? Check your idea against its earlier moves. Answer in a few "
    "sentences, and end with the rule by which it seems to decide."
)
YOU_PREDICTED = "You had predicted {value}.\n"
FEEDBACK = "Your last formula, for {verdict}\n"
LEADING_RULE = "The best formula so far is {kind} = {rule}, with an error of {error} on {rows} actions.\n"

# With an example in this prompt, a small model copies the example's names into the graph.
EXTRACT = (
    'A reflection on how {rival} chooses its {kind}:\n"{reflection}"\n'
    "The observations are: {observations}.{legend}\n"
    "Write the reflection as causal chains. A chain leads from one or more observations, through the intermediate "
    "reasoning steps or latent beliefs that the reflection names, to the {kind}. Each step causes the next, and is "
    "neither an observation nor the {kind} itself. Give it a short name, a one-line definition that suits any player "
    "in any round, and a scale: the range of numbers or the few levels that it can take."
)
FORMULA = (
    "\nIf the reflection states how the {kind} follows from the observations, write that as a formula too, and "
    "otherwise give null. It will be tested on {rival}'s earlier moves. {language}\nIts inputs are: {names}.\n"
)
MATCH = (
    "A causal graph of how players decide has these variables:\n{known}\nA new one is proposed:\n{new}\n"
    "Which known variable is the same quantity as the new one? Being its cause or its effect is not enough. "
    'If none is, answer "{none}".'
)

RULE = "{rival} has followed the rule {kind} = {rule}, with an error of {error} on {rows} actions. "
OUR_NAMES = 'In a rule, a name with "our_" is about you, and any other is about that player. '
BELIEVE = "{evidence}{question} Give each player's chance in percent, yours too."
BELIEF = "{question} You believe: {chances}. Let that guide your {kind}."

_NAME, _DEFINITION, _FORMULA = Text(80), Text(240), Text(400)
_TERSE_CHARS = 300
_MOST_RETIRED_SHOWN, _MOST_NEW_SHOWN = 10, 20
_NO_MATCH = "no match"
_WHOSE = {"our", "my", "your", "own", "player", "player's", "opponent", "opponent's", "current", "next", "last"}


class _Words(Text):
    """Holds a small model to a few whole words, where a limit on characters would cut it off in the middle of one."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self["pattern"] = f"^[a-z0-9]{{1,20}}( [a-z0-9]{{1,20}}){{0,{most - 1}}}$"

    def describe(self) -> str:
        return "a few words"


def _is_terse(client: ModelClient) -> bool:
    """Whether the model is given little room to reason, as the smallest are. It is then asked for little else."""
    return client.reasoning_chars <= _TERSE_CHARS


def _rule_lines(template: str, known: Knowledge, name: str) -> str:
    rules = rules_of(known["rivals"].get(name, {})).items()
    return "".join(template.format(rival=name, kind=k, rule=r.text, error=show(r.error), rows=r.rows) for k, r in rules)


def _feedback(known: Knowledge, name: str) -> str:
    verdicts = known["rivals"][name].get("feedback", []) if name in known["rivals"] else []
    return "".join(FEEDBACK.format(verdict=verdict) for verdict in verdicts)


async def reflect(
    client: ModelClient, view: View, known: Knowledge, event: Event, scored: Mapping[str, Any], earlier: dict[str, str]
) -> Reflection:
    name, kind, round = event["player"], event["kind"], event["round"]
    notes = f"{LAST_REFLECTION.format(rival=name, text=earlier[name])}\n" if earlier.get(name) else ""
    notes += _rule_lines(LEADING_RULE, known, name) + _feedback(known, name)
    if name in scored and scored[name]["event"] == event["id"]:
        notes += YOU_PREDICTED.format(value=show_action(scored[name]["predicted"]))
    moves, action = "\n".join(recent_moves(view, name, event["id"])), show_action(event["action"])
    question = REFLECT.format(rival=name, moves=moves, notes=notes, kind=kind, action=action, round=round)
    prompt = "\n".join(filter(None, (view["situation"], seat_text(view), question)))
    text = await client.write(view, f"reflect/{event['id']}", prompt)
    return Reflection(event=event["id"], round=round, rival=name, kind=kind, text=text, chains=[], meanings={})


async def extract(
    client: ModelClient, view: View, known: Knowledge, reflection: Reflection, *, formulas: bool
) -> Reflection:
    """With `formulas`, the model may also write one for the action, or for each field of a record."""
    if not reflection["text"]:
        return reflection
    name, kind = reflection["rival"], reflection["kind"]
    roots = [root for root in known["graph"]["observations"] if root != REFLECTION]
    legend, form = legend_of(roots, name), _chains_form(client, roots)
    prompt = EXTRACT.format(
        rival=name, kind=kind, reflection=reflection["text"], observations=", ".join(roots), legend=legend
    )
    actions = spaces_of(known["rivals"][name]["legal"]) if formulas and name in known["rivals"] else {}
    if keys := {"formula" if action == kind else f"formula for {action}": action for action in actions}:
        prompt += FORMULA.format(kind=kind, rival=name, language=LANGUAGE, names=ProposedRules.inputs(view, name))
        prompt += _feedback(known, name)
        form = Record({"chains": form, **dict.fromkeys(keys, _FORMULA)}, optional=keys)
    if not (answer := await client.try_ask(view, f"extract/{reflection['event']}", prompt, form)):
        return reflection
    chains, meanings, restated = [], dict[str, Meaning](), list[str]()
    for chain in answer.value["chains"] if keys else answer.value:
        steps = {clean_name(step["name"]): step for step in chain["steps"]}
        restated += (node for node in steps if not _is_hidden(node, [kind, ACTION, *roots], view))
        steps = {node: step for node, step in steps.items() if node not in restated}
        meanings = {node: Meaning(definition=s["definition"], scale=s["scale"]) for node, s in steps.items()} | meanings
        chains += [[root, *steps] for root in dict.fromkeys(chain["observations"])]
    written = {action: answer.value[key] for key, action in keys.items() if answer.value[key]}
    return {**reflection, "chains": chains, "meanings": meanings, "formulas": written, "restated": restated}


def _is_hidden(name: str, observed: Sequence[str], view: View) -> bool:
    """A name such as "our bid" or "P2's balance" only restates the action or an observation."""
    players = {f"{player.casefold()}{end}" for player in view.players for end in ("", "'s")}
    words = {word.removesuffix("s") for word in name.split() if word not in _WHOSE | players and not word.isdecimal()}
    return not any(words <= {word.removesuffix("s") for word in clean_name(other).split()} for other in observed)


def _chains_form(client: ModelClient, roots: Sequence[str]) -> Space:
    if _is_terse(client):
        step = Record({"name": _Words(3), "definition": _Words(8), "scale": _Words(3)})
        return Several(Record({"observations": Several(Choice(roots), 1, 3), "steps": Several(step, 1, 1)}), 1, 1)
    step = Record({"name": _NAME, "definition": _DEFINITION, "scale": Text(120)})
    return Several(Record({"observations": Several(Choice(roots), 1, len(roots)), "steps": Several(step, 1, 3)}), 1, 3)


async def match(client: ModelClient, view: View, graph: GraphData, reflections: list[Reflection]) -> dict[str, str]:
    """For each new name that means the same as a node of any kind, that node. A match is asked for only once."""
    # SmolLM2-360M takes unrelated names for observations, and its graph then hardly grows.
    fixed = [name for name in (*graph["observations"], ACTION) if name != REFLECTION and not _is_terse(client)]
    nodes = dict.fromkeys(fixed, Meaning()) | graph["retired"] | graph["hidden"]
    aliases = {pair[0]: pair[-1] for pair in graph.get("aliases", []) if pair}
    meanings = {name: each for r in reversed(reflections) for name, each in r.get("meanings", {}).items()} | nodes
    chains = [chain[1:] for reflection in reflections for chain in reflection.get("chains", [])]
    named = [name for name in dict.fromkeys(name for chain in chains for name in chain) if name not in nodes]
    matches = {name: aliases[name] for name in named if aliases.get(name) in nodes}
    new = [name for name in named if name not in matches]
    retired = sorted(graph["retired"], key=lambda name: (-graph["retired"][name]["count"], name))
    known = [*knowledge.hidden_nodes(graph), *retired[:_MOST_RETIRED_SHOWN], *fixed]

    async def one(index: int) -> Any:
        # The steps of one chain are cause and effect, and so not the same thing.
        apart = {matches.get(name, name) for chain in chains if new[index] in chain for name in chain} | {_NO_MATCH}
        # Earlier names of the same round are on offer too, so that all can be matched at once.
        options = [name for name in (*known, *new[:index][-_MOST_NEW_SHOWN:]) if name not in apart]
        if not options:
            return _NO_MATCH
        *lines, line = (f"- {describe(name, meanings.get(name, {}))}" for name in (*options, new[index]))
        prompt = MATCH.format(known="\n".join(lines), new=line, none=_NO_MATCH)
        answer = await client.try_ask(view, f"match/{index}", prompt, Choice([_NO_MATCH, *options]), temperature=0)
        return answer.value if answer else _NO_MATCH

    for name, same in zip(new, await together(map(one, range(len(new)))), strict=True):
        if same != _NO_MATCH:
            matches[name] = matches.get(same, same)
    return matches


async def believe(
    client: ModelClient, view: View, prior: Mapping[str, float] | None, inferred: Mapping[str, Sequence[Example]]
) -> dict[str, float]:
    """Each player's chance of being the answer to the game's mystery. The paper does not say how it forms a belief."""
    suspects = [player for player, entry in view.players.items() if entry["legal"]]
    weights = {player: (prior or {}).get(player, 1.0) for player in suspects}
    if view.history:
        evidence = [f"Your belief so far: {_percentages(dict(sorted(prior.items())))}.\n"] if prior else []
        for rival, steps in inferred.items():
            if hidden := {step["node"]: step["value"] for step in steps if step["node"] != ACTION}:
                evidence.append(f"You infer of {rival}: {show_variables(hidden)}.\n")
        question = BELIEVE.format(evidence="".join(evidence), question=view["mystery"]["question"])
        form = Record(dict.fromkeys(suspects, Number(0, 100)), name="belief")
        answer = await client.try_ask(view, "believe", f"{client.brief(view)}\n{question}", form, reason=True)
        if answer and any(answer.value.values()):
            weights = answer.value
    total = sum(weights.values())
    return {player: weight / total if total else 1 / len(weights) for player, weight in weights.items()}


def our_knowledge(view: View, known: Knowledge, belief: Mapping[str, float] | None, *, rules: bool) -> str:
    """What the prompt for our own move says beside the predictions."""
    question = view["mystery"]["question"] if belief else ""
    hunch = BELIEF.format(question=question, chances=_percentages(belief), kind=view.legal.name) if belief else ""
    followed = "".join(_rule_lines(RULE, known, name) for name in view.rivals) if rules else ""
    return f"{hunch} {followed}{OUR_NAMES if followed else ''}"


def _percentages(belief: Mapping[str, float]) -> str:
    return ", ".join(f"{player} {chance:.0%}" for player, chance in belief.items())
