"""The commands that learn and question opponent models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from som_agents.cli.commands import flags
from som_agents.cli.console import say, stderr
from som_agents.core.errors import BadInput

app = Typer()

Settings = Annotated[flags.Many, Option("--set", metavar="NAME=VALUE", help="An input's value, or a change: -10%.")]
Periods = Annotated[int | None, Option(metavar="N", help="Hold --set for N periods after the log. Default: 4.")]
Report = Annotated[Path | None, Option(metavar="FILE", help="Write a learned model's report, as one HTML page.")]


@dataclass
class LanguageModel:
    model: Annotated[flags.Text, Option("--model", metavar="MODEL", help="An LLM to use. A log needs none.")] = None
    base_url: flags.BaseUrl = None
    api_key_env: flags.ApiKeyEnv = None

    def chat(self, *, required: bool = False) -> Any:
        from som_agents.api import chat_model

        given = {name: value for name, value in vars(self).items() if value}
        return chat_model(**given) if given or required else None


@flags.command(app, "Question a saved opponent model.")
def explain(
    file: Annotated[Path, Argument(metavar="FILE", help="A saved opponent model.")],
    *,
    player: Annotated[str | None, Option(metavar="ID", help="The opponent to explain. Default: the first.")] = None,
    set_: Settings = None,
    periods: Periods = None,
    episode: Annotated[str | None, Option(metavar="ID", help="Where a scenario starts. Default: the latest.")] = None,
    report: Report = None,
    llm: LanguageModel,
    as_json: flags.Json = False,
) -> None:
    """Show how a saved opponent model predicts an opponent, and what it would do if a node were different."""
    from som_agents.cli import learning
    from som_agents.graphs import OpponentModel
    from som_agents.logs import LearnedModel
    from som_agents.logs.notices import collecting
    from som_agents.logs.scenario import PERIODS, relative_change

    fixed, opponents = learning.settings_in(set_), OpponentModel.load(file)
    learning.require_new_file("--report", report, file)
    is_lasting = periods is not None or any(relative_change(value) is not None for value in fixed.values())
    if not isinstance(opponents, LearnedModel) and (report or episode or periods is not None):
        opponents = LearnedModel(opponents.data, source=str(file))
    if isinstance(opponents, LearnedModel) and not (is_lasting or fixed or "equation" in opponents.data):
        return learning.show_model(opponents, None, report, as_json=as_json, whole=True)
    if isinstance(opponents, LearnedModel) and (is_lasting or report or episode):
        if llm.model or llm.base_url:
            raise BadInput("A scenario is computed without an LLM. Leave out --model.")
        count = PERIODS if periods is None else periods
        scenario = opponents.scenario(fixed, periods=count, player=player, episode=episode)
        one = bool(player or episode)
        return learning.show_model(opponents, scenario, report, as_json=as_json, whole=False, one=one)
    is_computed = isinstance(opponents, LearnedModel) or opponents.rules(player)
    chat = llm.chat(required=not is_computed)
    with stderr.status("Inferring"), collecting() as notices:
        found = opponents.explain(chat, player=player, set=fixed)
    return learning.show_explanation(opponents, found, notices, as_json)


@flags.command(app, "Learn an opponent model from a log of past actions.")
def learn(
    log: Annotated[Path, Argument(metavar="LOG", help="CSV, Excel, JSON, Parquet, Stata, R; oTree, z-Tree, Axelrod.")],
    actor: Annotated[str, Option(metavar="COL", help="Who acted; in a wide table, their columns: A,B,C.")],
    *,
    action: flags.Action = None,
    trait: Annotated[str | None, Option(metavar="COL", help="In place of --action: what is hidden and fixed.")] = None,
    columns: flags.Columns,
    spelling: flags.Spelling,
    test: Annotated[Path | None, Option(metavar="LOG", help="Score on this. Default: LOG's last fifth.")] = None,
    llm: LanguageModel,
    embedder: Annotated[str | None, Option(metavar="NAME", help="Reads free text too. Default: words only.")] = None,
    set_: Settings = None,
    periods: Periods = None,
    report: Report = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the opponent model, as JSON.")] = None,
    as_json: flags.Json = False,
) -> None:
    """Learn an opponent model from a log of past actions, and score it on later ones."""
    from som_agents.cli import learning
    from som_agents.logs import learn as learn_from
    from som_agents.logs.scenario import PERIODS

    learning.require_new_file("--out", out, log, test)
    learning.require_new_file("--report", report, log, test, out)
    fixed = learning.settings_in(set_)
    if llm.base_url and not llm.model:
        raise BadInput("--base-url needs --model.")
    if trait and (fixed or periods is not None):
        raise BadInput("--set and --periods are for an --action. A trait has no scenarios.")
    given: dict[str, Any] = {"actor": actor, "action": action, "trait": trait, "test": test, "embedder": embedder}
    given |= {name: value for name, value in (vars(columns) | vars(spelling)).items() if value is not None}
    with stderr.status("Learning"):
        learned = learn_from(log, model=llm.chat(), **given)
    if out:
        learned.save(out)
    count = PERIODS if periods is None else periods
    scenario = learned.scenario(fixed, periods=count) if fixed or periods is not None else None
    learning.show_model(learned, scenario, report, as_json=as_json, whole=True)
    command = f"forecast {out} ROWS" if trait else f"explain {out}"
    say(f"Saved. Next: som-agents {command}" if out else "Not saved. To keep it, add: --out model.json", "dim")


@flags.command(app, "Forecast new rows with a learned opponent model.")
def forecast(
    file: Annotated[Path, Argument(metavar="FILE", help="An opponent model that `learn` saved.")],
    rows: Annotated[Path, Argument(metavar="LOG", help="Rows like the log's. Their action may be empty.")],
    *,
    coverage: Annotated[float, Option(metavar="SHARE", help="How often an interval should hold the action.")] = 0.8,
    spelling: flags.Spelling,
    llm: LanguageModel,
    as_json: flags.Json = False,
) -> None:
    """Forecast new rows with a learned opponent model, as CSV with intervals."""
    from som_agents.cli.learning import show_forecasts
    from som_agents.logs import LearnedModel

    found = LearnedModel.load(file).forecast(rows, coverage=coverage, model=llm.chat(), **vars(spelling))
    show_forecasts(found, coverage, as_json)
