"""The results of a run, read from its folder."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from som_agents.core.errors import BadInput, unknown
from som_agents.results.charts import Charts
from som_agents.results.comparisons import compare, populations
from som_agents.results.exports import MOVE_COLUMNS, PREDICTION_COLUMNS, how_to_repeat, move_rows, prediction_rows
from som_agents.results.growth import Frame, growth
from som_agents.results.store import Store
from som_agents.results.summary import part_status, read_cells, summarize_cell, unit_of, usage
from som_agents.results.tables import POPULATION_METRICS, as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from som_agents.graphs import OpponentModel

_IDENTITY = ("game", "agent", "opponent", "model")


class Results:
    """A run or a backtest, finished or not. `Results(folder)` opens a stored one, and needs no model.

    Args:
        folder: The run's folder. It may be read-only.
        calls: The model calls that the command which returned this has made.
        replayed: The recorded calls that it reused. By default, all the others.

    Attributes:
        cells: For each agent and opponent, its `metrics` with intervals, its `seats`, `status`, `fingerprint` and
            `warnings`.
        comparisons: For each two agents, the paired `difference`, whether it is `supported`, and if not how many
            games are `more_needed`.
        usage: Calls made and replayed by this command, and the whole run's tokens, fallbacks and `cost`. That is
            the `reported_cost`, and the `estimated_cost` of the requests that were sent and stayed `unanswered`.
        status: Its `state` (finished, running, stopped or failed), with the `cause`.
        repeat: The `command` that plays the run again.
        notes: How to read the intervals.

    Example:
        >>> from som_agents import play
        >>> played = play("guess-average", "level0-fix:start=30,label=Low", "level0-fix")
        >>> results = Results(played.folder)
        >>> results.status["state"], results.cells[0]["agent"], results.cells[0]["metrics"]["win_rate"]["mean"]
        ('finished', 'Low', 1.0)
    """

    def __init__(self, folder: str | Path, *, calls: int = 0, replayed: int | None = None) -> None:
        self.folder = Path(folder).expanduser()
        with Store.open(self.folder) as store:
            self.settings = store.settings()
            if not self.settings:
                raise BadInput(f"{self.folder} holds no run yet.")
            self.data = read_cells(store, self.settings)
            is_complete = all(cell.is_finished for cell in self.data)
            releases = {found.get("methods") for found in (store.meta("fingerprints") or {}).values()} - {None}
            self.status: dict[str, Any] = {"state": "finished", "cause": None} if is_complete else store.status()
        self.cells = [summarize_cell(cell, self.settings, self.status) for cell in self.data]
        self.comparisons = compare(self.data, unit_of(self.settings))
        self.populations = populations(self.data)
        total = usage(self.data)
        reused = total["calls"] - calls if replayed is None else replayed
        self.usage: dict[str, Any] = total | {"calls": calls, "replayed": reused, "recorded": total["calls"]}
        self.repeat = how_to_repeat(self.settings, self.folder)
        self.notes = _notes(self.settings, self.cells)
        known = {name for cell in self.cells for name in (*cell["metrics"], *cell["undefined"], *cell)}
        unknown_shown = [name for name in self.settings["show"] if name not in {*known, *POPULATION_METRICS}]
        if unknown_shown and is_complete and "backtest" not in self.settings:
            self.notes.append(f"No game gave {', '.join(unknown_shown)}, which show names.")
        if len(releases) > 1:
            self.notes.append("Its cells were played by different releases of som-agents, whose prompts may differ.")

    def to_dict(self) -> dict[str, Any]:
        """The plain data that `--json` prints."""
        parts = ("cells", "comparisons", "populations", "usage", "status", "repeat", "notes")
        return {name: getattr(self, name) for name in parts} | {"out": str(self.folder)}

    def matches(self) -> list[dict[str, Any]]:
        """Every game that was begun, warm-ups too: its `status`, `metrics` and `seats`, and each of its `fallbacks`."""
        columns = "event, round, seat, player, fallback AS cause"
        fallbacks = f"SELECT {columns} FROM moves WHERE match = ? AND fallback IS NOT NULL ORDER BY event"
        with Store.open(self.folder) as store:
            return [
                {
                    **{key: match[key] for key in ("id", "cell", "chain", "number")},
                    "warmup": bool(match["warmup"]),
                    "status": part_status(match["status"] == "done", match["error"], self.status),
                    "metrics": match["metrics"] or {},
                    "seats": match["seats"] or [],
                    "fallbacks": store.rows(fallbacks, match["id"]),
                }
                for match in store.matches()
            ]

    def table(self) -> "DataFrame":
        """One row for each cell: every metric with its interval, and the usage."""
        rows = []
        for cell in self.cells:
            row = {key: cell[key] for key in (*_IDENTITY, "games")}
            for name, found in cell["metrics"].items():
                row |= {name: found["mean"], f"{name}_low": found["low"], f"{name}_high": found["high"]}
            row |= {f"{name}_paper": figure["value"] for name, figure in cell["paper"].items()}
            rows.append(row | cell["usage"] | {"fallback_share": cell["fallback_share"]["agent"]})
        return _frame(rows)

    def games(self) -> "DataFrame":
        """One row for each finished game, warm-ups aside."""
        return _frame(
            {"match": game["id"]}
            | {key: cell.info[key] for key in _IDENTITY}
            | {"chain": game["chain"], "number": game["number"], **game["metrics"]}
            | {"fallbacks": game["tally"]["fallbacks"]}
            for cell in self.data
            for game in cell.games
        )

    def seats(self) -> "DataFrame":
        """One row for each seat of each finished game: who sat there, its role, its metrics and its fallbacks."""
        return _frame(
            {"match": game["id"], "game": cell.info["game"], "seat": index, **cell.info["seats"][index]}
            | {"player": seat["player"], "role": seat["role"], **seat["metrics"]}
            | {"fallbacks": game["tally"][f"fallbacks of {index}"]}
            for cell in self.data
            for game in cell.games
            for index, seat in enumerate(game["seats"] or ())
        )

    def predictions(self) -> "DataFrame":
        """For a backtest, one row for each agent and scored action: the columns of predictions.csv."""
        if "backtest" not in self.settings:
            raise BadInput("Only a backtest has scored rows. The predictions of a run are a column of moves().")
        with Store.open(self.folder) as store:
            return _frame(prediction_rows(store), columns=PREDICTION_COLUMNS)

    def moves(self) -> "DataFrame":
        """One row for each move: the columns of moves.csv, what was announced, and the whole decision."""
        with Store.open(self.folder) as store:
            return _frame(move_rows(store), columns=[*MOVE_COLUMNS, "result", "decision"])

    def plot(
        self, chart: str = "cost", *, metric: str | None = None, game: str | None = None, opponent: str | None = None
    ) -> "Figure":
        """One of the report's charts, as a matplotlib figure with its caveats drawn in.

        Args:
            chart: "cost" for a metric against model calls, "learning" for a metric over games, or "error_by_round".
            metric: By default, the game's main one.
            game: Which game, if the run has several.
            opponent: By default, each point is a mean over all opponents.

        Example:
            >>> from som_agents import play
            >>> play("guess-average", "random", "level0-fix", games=3).plot("learning").axes[0].get_ylabel()
            'win_rate'
        """
        if game is None and len(games := self.settings["game"]) > 1:
            raise BadInput(f"This run has several games. Choose one with game=: {'; '.join(games)}.")
        return Charts(self, game or self.settings["game"][0], opponent).chart(chart, metric).figure

    def opponent_model(self, match: str | None = None, *, seat: int = 0) -> "OpponentModel":
        """What a SOM agent knew at the end of a match: by default, of the run's last one that has any."""
        from som_agents.graphs import OpponentModel

        with Store.open(self.folder) as store:
            return OpponentModel.from_memory(_with_som(store, match, seat)[1])

    def growth(self, match: str | None = None, *, seat: int = 0) -> list[Frame]:
        """The same agent's causal graph at each of its decisions in that match, with what changed and why."""
        with Store.open(self.folder) as store:
            return growth(store, _with_som(store, match, seat)[0], seat)

    def __str__(self) -> str:
        return as_text(self)

    __repr__ = __str__


def _with_som(store: Store, match: str | None, seat: int) -> tuple[str, dict[str, Any]]:
    """The match, and the seat's memory at its end."""
    ids = [row["id"] for row in store.matches()]
    if match is not None and match not in ids:
        raise unknown("match", match, ids[:20])
    for candidate in reversed(ids) if match is None else [match]:
        memories = store.memories(candidate)
        if 0 <= seat < len(memories) and memories[seat].get("som"):
            return candidate, memories[seat]
    raise BadInput(f"Seat {seat} has no opponent model in {match or 'this run'}: only som builds one.")


def _frame(rows: Any, **how: Any) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(list(rows), **how)


def _notes(settings: dict[str, Any], cells: list[dict[str, Any]]) -> list[str]:
    if "backtest" in settings:
        probed = ", ".join(dict.fromkeys(cell["agent"] for cell in cells if cell["probed"]))
        probe = f"Where {probed} predicted nothing, its model was asked directly, by the probe."
        return [*settings["backtest"]["notes"], *[probe] * bool(probed)]
    if unit_of(settings) == "chain":
        advice = " One chain cannot give one: set chains = 5 or more." * (settings["chains"] == 1)
        return [f"Games in a chain share memory, so 95% intervals are over chains.{advice}"]
    conditional = " They are conditional on each cell's single warm-up." * bool(settings["warmup"])
    return [f"Intervals are 95%, over games.{conditional}"] if settings["games"] > 1 else []
