"""Several forecasters as one opponent model: it learns from events, and mixes their forecasts by track record."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from som_agents.core.concurrency import together
from som_agents.core.errors import BadInput
from som_agents.games.spaces import Space, is_number
from som_agents.games.view import Event, View
from som_agents.opponents import guarded
from som_agents.opponents.contract import Forecast, Forecaster, State
from som_agents.opponents.fields import Field, family_of, fields_of, legal_of
from som_agents.opponents.guarded import Opinions, copied
from som_agents.opponents.mixing import ChoiceMixer, Mixer, NumberMixer, SimilarityMixer
from som_agents.opponents.mixture import Mixture
from som_agents.opponents.positions import positions

MOST_IN_VIEW, MOST_REMEMBERED = 1000, 2000

_SCALE_FROM, _MISSES_KEPT = 20, 12


class Ensemble:
    """Works on a copy of what is stored, so nothing changes until the caller keeps what `stored` returns.

    `lasting` has "opponents": for each its "weights" by field, its "states" by forecaster, their latest "notes",
    how often each optional field was "absent", and when it was last "seen" by the "clock". `episode` has
    "together", and "opponents": for each its "states", its "recent" numbers, our last "misses" of them, and the
    forecasts that are "pending" until it acts.
    """

    def __init__(
        self,
        forecasters: Iterable[Forecaster],
        lasting: Mapping[str, Any],
        episode: Mapping[str, Any],
        memory: Mapping[str, Any],
    ) -> None:
        self.forecasters = {forecaster.name: forecaster for forecaster in forecasters}
        self._free = [forecaster for forecaster in self.forecasters.values() if not forecaster.cost]
        self._memory, self._clock = memory, lasting.get("clock", 0)
        self._together = dict(episode.get("together", {}))
        self._lasting, self._episode = dict(lasting.get("opponents", {})), dict(episode.get("opponents", {}))
        self._copied: set[str] = set()
        self._states: dict[tuple[str, str], State] = {}

    def learn(self, view: View, events: Sequence[Event]) -> None:
        """Score every hypothesis on the history's last `events`, each by what came before it, and update all."""
        if len(view.players) - 1 > MOST_IN_VIEW:
            raise BadInput(f"A view may hold {MOST_IN_VIEW:,} opponents, and this one has {len(view.players) - 1:,}.")
        known = {name: own["pending"] for name, own in self._episode.items() if "pending" in own}
        taught = set()
        for before, event in positions(view, events, self._together, known):
            self._score(before, event)
            for forecaster in self.forecasters.values():
                with guarded.blamed(forecaster, "update", before, event):
                    forecaster.update(before, event, self.state(event["player"], forecaster))
            taught.add(event["player"])
        for opponent in taught:
            self.keep_states(opponent)
        for mover in view.to_move:
            if legal := view.players[mover]["legal"]:
                self._together[legal.name] = len(view.to_move) > 1

    async def consult(self, view: View, names: Iterable[str] | None = None) -> dict[str, dict[str, Any]]:
        """Ask the costly forecasters, or those named, about every opponent at once. It gives `expect` its advice."""
        costly = [f for f in self.forecasters.values() if f.cost]
        asked = costly if names is None else [self.forecasters[name] for name in names]
        made = iter(await together(guarded.ask(f, view, o, self.state(o, f)) for o in view.rivals for f in asked))
        return {opponent: {f.name: next(made) for f in asked} for opponent in view.rivals if asked}

    def expect(self, view: View, advice: Mapping[str, Mapping[str, Any]] | None = None) -> dict[str, Mixture]:
        """Forecast each opponent in the real view, and keep the forecasts to be scored.

        `advice` has what costly forecasters said, by opponent and then by forecaster.
        """
        for opponent in view.rivals:
            if self._is_current(view, opponent) and not advice:
                continue
            found = self.opinions(view, opponent, exact=True)
            for name, made in (advice or {}).get(opponent, {}).items():
                _merge(found, guarded.opinions(self.forecasters[name], made, view, opponent, exact=True))
            pending = {"after": view.last_event, **view.players[opponent], "opinions": _packed(found)}
            self._entries(opponent)[1]["pending"] = pending | {"legal": dict(legal_of(view, opponent))}
        return {name: made for name in view.rivals if (made := self._mixed(view, name, self._pending(view, name)))}

    def has_expected(self, view: View) -> bool:
        """Whether this very position was forecast before, as when `task="predict"` comes before the move."""
        return all(self._is_current(view, opponent) for opponent in view.rivals)

    def forecast(self, view: View, opponent: str) -> Mixture | None:
        """For any view, real or supposed. Nothing is learned or kept, and nothing costly is asked."""
        return self._mixed(view, opponent, self.opinions(view, opponent))

    def forecasts(self, view: View) -> dict[str, Mixture]:
        return {opponent: made for opponent in view.rivals if (made := self.forecast(view, opponent))}

    def opinions(
        self, view: View, opponent: str, *, exact: bool = False, only: Iterable[Forecaster] | None = None
    ) -> Opinions:
        """What the free forecasters say of the view, and what costly ones have said of the same coming action."""
        if only is None and not exact and self._is_current(view, opponent):
            return self._pending(view, opponent)
        found: Opinions = {}
        for forecaster in self._free if only is None else only:
            with guarded.blamed(forecaster, "forecast", view, view.players[opponent]):
                made = forecaster.forecast(view, opponent, self.state(opponent, forecaster))
            _merge(found, guarded.opinions(forecaster, made, view, opponent, exact=exact))
        if only is None and len(self._free) < len(self.forecasters):
            _merge(found, self._pending(view, opponent, costly_only=True))
        return found

    def context(self, view: View, opponent: str, forecasters: Iterable[Forecaster]) -> Hashable:
        return tuple([guarded.context(f, view, opponent, self.state(opponent, f)) for f in forecasters])

    def looking_ahead(self, hypothesis: str) -> Forecaster | None:
        """The forecaster that gives this hypothesis, if the planner may ask it about later rounds."""
        owner = self.forecasters.get(hypothesis.partition("/")[0])
        return owner if owner and owner.looks_ahead and not owner.cost else None

    def mixer(self, opponent: str, field: Field, opinions: Opinions) -> Mixer | None:
        (lasting, episode), members = self._entries(opponent), opinions.get(field.key, {})
        owners = {name: self.forecasters[name.partition("/")[0]] for name in members}
        record, family = lasting["weights"].get(field.key, {}), family_of(field.legal)
        if family == "number":
            recent, misses = (episode[part].get(field.key, ()) for part in ("recent", "misses"))
            return NumberMixer(field.legal, members, owners, record, recent, misses)
        kind = ChoiceMixer if family == "choice" else SimilarityMixer
        return kind(field.legal, members, owners, record) if members else None

    def standings(self, view: View, opponent: str) -> dict[str, float]:
        """The weight of every hypothesis that has been scored on such an action, whether or not it speaks now."""
        weights, found = self._entries(opponent)[0]["weights"], dict[str, float]()
        for field in fields_of(legal_of(view, opponent)):
            for name, row in sorted(weights.get(field.key, {}).items()):
                found[name] = found.get(name, 0) + sum(row)
        return found

    def state(self, opponent: str, forecaster: Forecaster) -> State:
        """A working copy. It is stored after `update`, or by `keep_states`."""
        if (key := (opponent, forecaster.name)) not in self._states:
            kept: list[Any] = [entry["states"].get(forecaster.name) for entry in self._entries(opponent)]
            lasting, episode = [copied(part, forecaster, "state") if part else dict[str, Any]() for part in kept]
            self._states[key] = State(lasting, episode, self._memory)
        return self._states[key]

    def stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The lasting part and the episode's. Those who were seen longest ago make room for new opponents."""
        lasting = self._lasting
        if len(lasting) > MOST_REMEMBERED:
            kept = sorted(lasting, key=lambda name: (lasting[name]["seen"], name))[-MOST_REMEMBERED:]
            lasting = {name: lasting[name] for name in kept}
        return {"clock": self._clock, "opponents": lasting}, {"together": self._together, "opponents": self._episode}

    def _entries(self, opponent: str) -> tuple[dict[str, Any], dict[str, Any]]:
        if opponent not in self._copied:
            self._copied.add(opponent)
            for entries, parts in ((self._lasting, ("weights", "absent")), (self._episode, ("recent", "misses"))):
                old = entries.get(opponent, {})
                entries[opponent] = {**old, **{part: dict(old.get(part, {})) for part in (*parts, "states")}}
            self._lasting[opponent].setdefault("seen", self._clock)
        return self._lasting[opponent], self._episode[opponent]

    def keep_states(self, opponent: str) -> None:
        """Store the working copies as they are now."""
        for forecaster in self.forecasters.values():
            state = self.state(opponent, forecaster)
            for entry, part in zip(self._entries(opponent), ("opponent", "episode"), strict=True):
                if (value := getattr(state, part)) or forecaster.name in entry["states"]:
                    entry["states"][forecaster.name] = copied(value, forecaster, f"state.{part}")

    def _score(self, view: View, event: Event) -> None:
        opponent = event["player"]
        opinions, (lasting, episode) = self.opinions(view, opponent), self._entries(opponent)
        episode.pop("pending", None)
        lasting["notes"] = {name: str(f.note) for named in opinions.values() for name, f in named.items() if f.note}
        lasting["seen"] = self._clock = self._clock + 1
        for field in fields_of(legal_of(view, opponent)):
            value, is_numeric = field.of(event["action"]), field.legal["kind"] == "number"
            if field.name is not None:
                before = lasting["absent"].get(field.key, value is None)
                lasting["absent"][field.key] = (3 * before + (value is None)) / 4
            if value is None or (is_numeric and not is_number(value)):
                continue
            if mixer := self.mixer(opponent, field, opinions):
                lasting["weights"][field.key] = mixer.scored(value)
            if isinstance(mixer, NumberMixer) and (miss := mixer.miss(value)):
                episode["misses"][field.key] = [*episode["misses"].get(field.key, ()), miss][-_MISSES_KEPT:]
            if is_numeric:
                episode["recent"][field.key] = [*episode["recent"].get(field.key, ()), value][-_SCALE_FROM:]

    def _is_current(self, view: View, opponent: str) -> bool:
        pending = self._episode.get(opponent, {}).get("pending")
        return bool(pending) and pending == {**pending, "after": view.last_event, **view.players[opponent]}

    def _pending(self, view: View, opponent: str, *, costly_only: bool = False) -> Opinions:
        """The kept forecasts, if the opponent's action that they are for is still to come in this view."""
        pending = self._entries(opponent)[1].get("pending")
        if not pending or pending["legal"] != view.players[opponent]["legal"]:
            return {}
        if any(event["player"] == opponent for event in view.since(pending["after"])):
            return {}
        found: Opinions = {}
        for key, name, values, chances, note in pending["opinions"]:
            forecaster = self.forecasters.get(name.partition("/")[0])
            if forecaster and (forecaster.cost or not costly_only):
                found.setdefault(key, {})[name] = Forecast(values, chances, note=note)
        return found

    def _mixed(self, view: View, opponent: str, opinions: Opinions) -> Mixture | None:
        legal = legal_of(view, opponent)
        mixers = [(field, self.mixer(opponent, field, opinions)) for field in fields_of(legal)]
        if "fields" not in legal:
            return mixers[0][1].mixture() if mixers[0][1] else None
        absent = self._entries(opponent)[0]["absent"]
        parts = {str(field.name): mixer.mixture() for field, mixer in mixers if mixer}
        return _record(legal, parts, {str(field.name): absent.get(field.key, 0) for field, _ in mixers})


def _record(legal: Space, parts: dict[str, Mixture], absent: Mapping[str, float]) -> Mixture | None:
    """The record of each field's point. An optional field that is mostly left out is left out."""
    optional = legal.get("optional", ())
    point = {name: part.point for name, part in parts.items() if absent[name] <= 0.5 or name not in optional}
    # Some fields need others or rule them out, as an offer needs a price and an acceptance has none.
    whole = {name: part.point for name, part in parts.items()}
    for record in (point, whole, *({name: value} for name, value in point.items())):
        if parts and legal.allows(record):
            return Mixture.of_record(legal.check(record), parts)
    return None


def _merge(found: Opinions, more: Opinions) -> None:
    for key, members in more.items():
        found.setdefault(key, {}).update(members)


def _packed(opinions: Opinions) -> list[list[Any]]:
    """A list, because a store may reorder the keys of a dict."""
    return [
        [key, name, f.values, f.chances, str(f.note)] for key, named in opinions.items() for name, f in named.items()
    ]
