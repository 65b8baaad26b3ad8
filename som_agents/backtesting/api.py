"""`backtest`, and the plan that it and the command make from a log or a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, overload

from som_agents.api import estimate_plan, run_to_the_end
from som_agents.arena.background_loop import run_in_background
from som_agents.arena.backtest_plan import Backtest, BacktestExperiment, BacktestPlan
from som_agents.arena.experiment import Experiment, as_data, load_experiment
from som_agents.backtesting.from_log import LogOptions, record_log
from som_agents.backtesting.from_run import record_run
from som_agents.backtesting.rows import choose_rows
from som_agents.core.errors import BadInput, unknown
from som_agents.core.validation import validate
from som_agents.logs.notices import collecting
from som_agents.logs.tables import Source
from som_agents.results import Results

DEFAULT_AGENT = "strategist:llm=false"

_KEYS_OF_AN_EXPERIMENT = ("model", "models", "base_url", "api_key_env", "seed", "concurrency", "memory", "title")
_METRICS = ["prediction_error", "action_error", "coverage", "interval_width", "log_loss"]


@overload
def backtest(source: Source | Results, agents: Any = ..., *, dry_run: Literal[False] = ..., **more: Any) -> Results: ...
@overload
def backtest(source: Source | Results, agents: Any = ..., *, dry_run: Literal[True], **more: Any) -> dict[str, Any]: ...
def backtest(
    source: Source | Results,
    agents: Any = DEFAULT_AGENT,
    *,
    dry_run: bool = False,
    sample: int | None = None,
    out: str | Path | None = None,
    budget: float | None = None,
    ray: bool | str = False,
    allow_changes: bool = False,
    **settings: Any,
) -> Results | dict[str, Any]:
    """Score agents on the same recorded actions, beside "same as last time". Each predicts an action, then sees it.

    Args:
        source: A log (a file, a DataFrame or a list of rows), or a stored run (its folder or its `Results`).
        agents: One or a list of specs, compiled graphs, builders or `Forecaster` objects.
        dry_run: Call no model, and return the most calls that it would make, as `estimate` does.
        sample: Score only about this many rows, in whole rounds drawn by the seed. Agents still see all earlier rows.
        out: The folder in which it is kept, and resumes.
        budget: The most dollars that it may cost.
        ray: As for `run`.
        allow_changes: As for `run`.
        **settings: For a log, its columns `actor`, `action`, `episode` and `round`; `ignore`, `after`, `before`,
            `kind`, `decimal`, `date_format` and `encoding` as for `learn`; the `rules` in words; and a number's `min`
            and `max`, each a number or a column. For a run of your own game, that `game`. For both, `model`, `models`,
            `base_url`, `seed`, `concurrency` and `memory`.

    Example:
        >>> log = [{"week": week, "shop": "Ada", "price": 200 - 3 * week} for week in range(1, 41)]
        >>> results = backtest(log, "strategist:llm=false", actor="shop", action="price", round="week")
        >>> ours, control = (cell["metrics"]["prediction_error"]["mean"] for cell in results.cells)
        >>> ours < 1, control
        (True, 3.0)
    """
    plan = plan_backtest(source, agents, sample, settings)
    if dry_run:
        return estimate_plan(plan, out, allow_changes=allow_changes)
    return run_in_background(run_to_the_end(plan, out, budget=budget, ray=ray, allow_changes=allow_changes))


def plan_backtest(
    source: Source | Results, agents: Any, sample: int | None, settings: Mapping[str, Any]
) -> BacktestPlan:
    """Settings of None are ignored."""
    given = {key: value for key, value in settings.items() if value is not None}
    for key in given.keys() - {*_KEYS_OF_AN_EXPERIMENT, *LogOptions.model_fields, "game"}:
        raise unknown("setting", key, [*LogOptions.model_fields, "game", *_KEYS_OF_AN_EXPERIMENT])
    keys = {key: given.pop(key) for key in _KEYS_OF_AN_EXPERIMENT if key in given}
    experiment = load_experiment({"agents": agents, "show": _METRICS, **keys}, BacktestExperiment)
    carry = experiment.memory == "carry"
    with collecting() as notices:
        if folder := _run_folder(source):
            for key in given.keys() - {"game"}:
                raise BadInput(f"{key} describes a log, and this is a stored run. To use it, give the run's moves.csv.")
            recordings = record_run(folder, given.get("game"), carry=carry)
        else:
            assert not isinstance(source, Results)
            recordings = [record_log(source, validate(LogOptions, given), carry=carry)]
        unit, notes = choose_rows(recordings, sample, experiment.seed)
    identity = {"sample": sample, "the recorded data": recordings[0].identity["the recorded data"]}
    about = {"unit": unit, "notes": [*notices, *notes], "identity": identity}
    arguments = _arguments(folder or source, given | {"sample": sample}, experiment)
    return BacktestPlan(experiment, Backtest(recordings, about, arguments))


def _run_folder(source: object) -> Path | None:
    if not isinstance(source, str | Path):
        return source.folder if isinstance(source, Results) else None
    path = Path(source).expanduser()
    return path.parent if path.name == "run.db" else path if path.is_dir() else None


def _arguments(source: object, given: dict[str, Any], experiment: Experiment) -> list[str] | None:
    """None if the data, an agent or a model is an object or a table, which no flag can name."""
    data = as_data(experiment, uses_default=bool(experiment.model))
    if data is None or "models" in data or not isinstance(source, str | Path):
        return None
    flags = given | {"agent": data["agents"]}
    flags |= {key: data.get(key) or None for key in ("model", "base_url", "api_key_env", "memory", "seed")}
    pairs = [(key, one) for key, each in flags.items() for one in (each if isinstance(each, list | tuple) else [each])]
    if not all(isinstance(value, str | int | float | None) for _, value in pairs):
        return None
    return [str(source), *(f"--{key.replace('_', '-')}={value}" for key, value in pairs if value is not None)]
