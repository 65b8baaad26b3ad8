"""The flags that several commands share, alone or in groups."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import update_wrapper
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from som_agents.cli.console import reporting_errors

Many = list[str] | None
Text = str | None

_MODELS = (
    "local:ID, or a provider's, such as openai:gpt-4o. Repeat it to cross models; NAME=MODEL sets a named one. "
    "Default: SOM_MODEL, or SmolLM2-360M on this machine."
)
Models = Annotated[Many, Option("--model", metavar="MODEL", help=_MODELS)]
BaseUrl = Annotated[Text, Option(metavar="URL", help="An OpenAI-compatible server, usually ending in /v1.")]
ApiKeyEnv = Annotated[Text, Option(metavar="NAME", help="The variable with the key. Default: the provider's.")]
Seed = Annotated[int | None, Option(metavar="N", help="Fixes the games and the sampling. Default: 0.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run's folder, where it resumes. Default: under runs/.")]
AllowChanges = Annotated[bool, Option("--allow-changes", help="Resume although prompts, files or code changed.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
DryRun = Annotated[bool, Option("--dry-run", help="Give the most calls, with tokens and dollars; call no model.")]
Action = Annotated[Text, Option(metavar="COL", help="The column to predict: a number or a choice.")]


@dataclass
class Playing:
    model: Models = None
    base_url: BaseUrl = None
    api_key_env: ApiKeyEnv = None
    seed: Seed = None
    concurrency: Annotated[int | None, Option(metavar="N", help="Model calls at a time. Default: 16.")] = None
    out: Out = None
    allow_changes: AllowChanges = False
    as_json: Json = False


@dataclass
class Spending:
    dry_run: DryRun = False
    show_prompts: Annotated[bool, Option("--show-prompts", help="With --dry-run: one prompt of each kind.")] = False
    budget: Annotated[float | None, Option(metavar="USD", help="Stop before the whole run costs more.")] = None
    ray: Annotated[Text, Option(metavar="[ADDRESS]", help="Play on Ray, at HOST:PORT. Default: this machine.")] = None
    """Empty if it was given with no address."""


@dataclass
class Columns:
    episode: Annotated[Text, Option(metavar="COL", help="The game or session. Default: all is one.")] = None
    round: Annotated[Text, Option(metavar="COL", help="A number or a date. Default: the rows' order.")] = None
    ignore: Annotated[Many, Option(metavar="COL", help="A column to leave out. Repeat it.")] = None
    after: Annotated[Many, Option(metavar="COL", help="Known only after the action: use its lags. Repeat it.")] = None
    before: Annotated[Many, Option(metavar="COL", help="Looks like a leak, but is known before. Repeat it.")] = None
    kind: Annotated[Text, Option(metavar="number|choice", help="Default: what the column looks like.")] = None


@dataclass
class Spelling:
    decimal: Annotated[Text, Option(metavar="MARK", help="'.' or ',', where a log's 1,234 could be either.")] = None
    date_format: Annotated[Text, Option(metavar="FORMAT", help="Such as %d/%m/%Y, where dates are in doubt.")] = None
    encoding: Annotated[Text, Option(metavar="NAME", help="The file's, such as cp1250. Default: detected.")] = None


def command(app: Typer, short_help: str, **settings: Any) -> Callable[[Callable[..., None]], None]:
    """Add a command that reports its errors. A parameter whose type is one of these groups stands for its flags."""

    def add(function: Callable[..., None]) -> None:
        own = signature(function).parameters
        groups = {key: signature(own[key].annotation).parameters for key in own if is_dataclass(own[key].annotation)}

        def call(**given: Any) -> None:
            for name, members in groups.items():
                given[name] = own[name].annotation(**{member: given.pop(member) for member in members})
            with reporting_errors():
                function(**given)

        flags = [flag for name in own for flag in groups.get(name, {name: own[name]}).values()]
        vars(call)["__signature__"] = Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])
        app.command(short_help=short_help, **settings)(update_wrapper(call, function))

    return add
