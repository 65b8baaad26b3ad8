"""Our addition to SOM: the model names and explains the parts of a rule that code has found."""

from som_agents.games.spaces import Record
from som_agents.games.view import View
from som_agents.graphs.som import prompts
from som_agents.graphs.som.causal_graph import clean_name
from som_agents.graphs.som.construction import DEFINITION, NAME, is_terse
from som_agents.graphs.som.knowledge import Naming, Rival
from som_agents.graphs.som.rule_graph import rules_of, shape_of
from som_agents.llm import ModelClient
from som_agents.opponents.rules import Rule

_MOST_PARTS, _MOST_KEPT = 8, 12


async def namings(client: ModelClient, view: View, name: str, rival: Rival) -> list[Naming]:
    """The opponent's namings, with one for each rule of a new shape. Each costs a call, and is never asked again."""
    kept = rival.get("namings", [])
    if is_terse(client):
        # The smallest models misname a part, and its formula says more than a wrong name.
        return kept
    for action, rule in rules_of(rival).items():
        if len(rule.formula.parts()) > 1 and all(naming["shape"] != shape_of(rule, action) for naming in kept):
            kept = [*kept, await _ask(client, view, name, action, rule)]
    return kept[-_MOST_KEPT:]


async def _ask(client: ModelClient, view: View, name: str, action: str, rule: Rule) -> Naming:
    parts = {f"part {number}": part for number, part in enumerate(rule.formula.parts()[:-1][:_MOST_PARTS], 1)}
    listed = "\n".join(f"- {label}: {part.text}" for label, part in parts.items())
    prompt = prompts.NAME.format(rival=name, kind=action, rule=rule.text, parts=listed)
    form = Record(dict.fromkeys(parts, Record({"name": NAME, "definition": DEFINITION})))
    answer = await client.try_ask(view, f"name/{name}/{action}", prompt, form, temperature=0)
    found = [answer.value[label] for label in parts] if answer else []
    named = [{"name": clean_name(part["name"]), "definition": part["definition"]} for part in found]
    return Naming(shape=shape_of(rule, action), parts=named)
