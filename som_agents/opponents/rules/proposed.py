"""Rules that a model wrote, run as a `Forecaster`, with a record of where they missed for the model to read."""

from collections.abc import Hashable, Mapping
from typing import Any

from som_agents.core.errors import BadInput
from som_agents.games.formula import Formula
from som_agents.games.rule_inputs import action_fields, input_names, inputs_for, rule_inputs, turns
from som_agents.games.spaces import show
from som_agents.games.view import Event, View
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.rules.forecaster import forecast_by, is_near, legal_values, spaces_of

LANGUAGE = """\
A rule is one expression in Python's syntax, with arithmetic, comparisons, and, or, not, `a if test else b`, quoted \
labels, min, max, abs, round, floor, ceil, sqrt, log and exp. It may also use:
- default(x, fallback), where x may not exist yet, as in the first round
- lag(x, n), which is x as it was n turns ago; sum(x), mean(x), highest(x), lowest(x) and ever(test) over all turns \
so far, or over the last n, as in mean(x, n)
- state, which starts at 0 and is set at each turn: `anger = 3 if our_last_x < last_x else max(anger - 1, 0); \
10 if anger else 50`
- any player's inputs by its name, as in P3.last_x; number(last_message); contains(last_message, 'word')
- random(), from 0 to 1, for a mixed strategy: `10 if random() < 0.3 else 50`
last_x is that player's own last x, and our_last_x is ours."""

_MISSES_KEPT, _INPUTS_TOLD = 4, 60


class ProposedRules(Forecaster):
    """Forecasts with the latest usable rule that was proposed for an opponent, and has no opinion without one.

    How well a rule fits the past is only reported. Like any forecaster, it earns weight on the actions that follow.
    `state.opponent` has the "rules" and the reasons for those "refused", by field. `state.episode` has what each rule
    has "followed" of the history, and its latest "misses".
    """

    name = "model-rule"
    prior = 1.5

    @staticmethod
    def inputs(view: View, opponent: str) -> str:
        """The names that a rule may read, for a prompt."""
        return ", ".join(Formula(("name", name)).text for name in input_names(view, opponent)[:_INPUTS_TOLD])

    def propose(self, view: View, opponent: str, text: str, state: State, field: str = "") -> str:
        """Take up a rule for the action, or for one field of a record. Gives the reason if it is refused, else ""."""
        legal: Any = view.players[opponent]["legal"]
        field, misses, kept, after = field or legal.name, list[str](), dict[str, Any](), -1
        try:
            formula = Formula.parse(text, input_names(view, opponent, named=True))
            for before, event in turns(view, opponent, field):
                misses, after = [*misses, _miss(formula, before, event, field, legal, kept)], event["id"]
            row = inputs_for(formula, view, opponent, field, kept, after)
            if (value := formula.value(row)) is not None and not legal_values(formula, row, spaces_of(legal)[field]):
                raise BadInput(f"It gives {show(value)[:40]}, which is not {spaces_of(legal)[field].describe()}.")  # type: ignore[attr-defined]
        except BadInput as error:
            state.opponent.setdefault("refused", {})[field] = str(error)
            return str(error)
        state.opponent.get("refused", {}).pop(field, None)
        state.opponent.setdefault("rules", {})[field] = formula.text
        state.episode.setdefault("followed", {})[field] = [formula.text, kept, after]
        state.episode.setdefault("misses", {})[field] = list(filter(None, misses))[-_MISSES_KEPT:]
        return ""

    def feedback(self, state: State) -> str:
        """What became of the rules so far, in words for the model that wrote them."""
        sentences = []
        for field, text in state.opponent.get("rules", {}).items():
            misses = state.episode.get("misses", {}).get(field)
            verdict = f"It missed: {'; '.join(misses)}. Mend it." if misses else "It has not missed."
            sentences.append(f"Your rule is {field} = {text}. {verdict}")
        refusals = [f"Your last rule was refused: {why}" for why in state.opponent.get("refused", {}).values()]
        return " ".join(sentences + refusals)

    def update(self, view: View, event: Event, state: State) -> None:
        """Move each rule's memory on by this turn, and note a miss."""
        legal: Any = view.players[event["player"]]["legal"] or {"fields": {}}
        for field, text in state.opponent.get("rules", {}).items():
            if field in spaces_of(legal) and action_fields(event).get(field) is not None:
                formula, (kept, after) = Formula.parse(text), _followed(state).get(field, ({}, -1))
                for before, _ in turns(view, event["player"], field, after) if formula.remembered else ():
                    formula.follow(rule_inputs(before, event["player"], also=formula.parents), kept)
                if miss := _miss(formula, view, event, field, legal, kept):
                    misses = state.episode.setdefault("misses", {})
                    misses[field] = [*misses.get(field, ()), miss][-_MISSES_KEPT:]
                state.episode.setdefault("followed", {})[field] = [text, kept, event["id"]]

    def forecast(self, view: View, opponent: str, state: State) -> Forecast | None:
        """The rule's value in this view, made legal."""
        return forecast_by(state.opponent.get("rules", {}), view, opponent, _followed(state))

    def context(self, view: View, opponent: str, state: State) -> Hashable:
        """Each rule's state and inputs, since they may reach back beyond the last round."""
        followed, found = _followed(state), []
        for field, text in state.opponent.get("rules", {}).items():
            row = inputs_for(formula := Formula.parse(text), view, opponent, field, *followed.get(field, ()))
            found += [repr(row.get(name)) for name in (*formula.parents, *formula.remembered)]
        return tuple(found)


def _followed(state: State) -> dict[str, Any]:
    """Each rule's memory, and the id of the last event in it. Another episode may have replaced a rule since."""
    rules = state.opponent.get("rules", {})
    return {
        field: rest for field, (text, *rest) in state.episode.get("followed", {}).items() if rules.get(field) == text
    }


def _miss(
    formula: Formula, view: View, event: Event, field: str, legal: Mapping[str, Any], kept: dict[str, Any]
) -> str:
    """How the rule missed this action, or "" if it did not. Its memory moves on."""
    space, actual = spaces_of(legal)[field], action_fields(event)[field]
    row = formula.follow(rule_inputs(view, event["player"], event["variables"], formula.parents), kept)
    said = [space["options"][value] if "options" in space else value for value in legal_values(formula, row, space)]
    if not said or any(is_near(value, actual, 0.01) for value in said):
        return ""
    return f"in round {event['round']} it gave {show(said[len(said) // 2])}, and the {field} was {show(actual)}"
