"""The flags that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option
from typer.core import TyperCommand

Games = Annotated[int | None, Option(metavar="N", help="Games for each pairing.")]
Models = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="MODEL",
        help="local:ID, or a provider's, such as openai:gpt-4o. Repeat it to cross models; NAME=MODEL sets "
        "a named one. Default: SOM_MODEL, or SmolLM2-360M on this machine.",
    ),
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible server, usually ending in /v1.")]
ApiKeyEnv = Annotated[
    str | None, Option(metavar="NAME", help="The environment variable that holds the key. Default: the provider's.")
]
Seed = Annotated[int | None, Option(metavar="N", help="Fixes the games and the sampling. Default: 0.")]
Concurrency = Annotated[int | None, Option(metavar="N", help="Model calls at a time. Default: 16.")]
Out = Annotated[
    Path | None,
    Option(metavar="DIR", help="The run's folder. A run that is there resumes. Default: under runs/."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="'.' or ',', where a log's 1,234 could be either.")]
DateFormat = Annotated[str | None, Option(metavar="FORMAT", help="Such as %d/%m/%Y, where dates are in doubt.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The file's, such as cp1250. Default: detected.")]
After = Annotated[list[str] | None, Option(metavar="COL", help="Known only after the action: use its lags. Repeat it.")]
Before = Annotated[list[str] | None, Option(metavar="COL", help="Looks like a leak, but is known before. Repeat it.")]
DryRun = Annotated[bool, Option("--dry-run", help="Estimate calls, tokens and dollars; call no model.")]
ShowPrompts = Annotated[bool, Option("--show-prompts", help="With --dry-run: one prompt of each kind.")]
Budget = Annotated[float | None, Option(metavar="USD", help="Stop before the whole run costs more.")]
Ray = Annotated[
    str | None,
    Option(metavar="[ADDRESS]", help="Play on Ray, at a head node's HOST:PORT. Default: this machine's cores."),
]
AllowChanges = Annotated[
    bool, Option("--allow-changes", help="Resume although prompts, files or code changed. The results say so.")
]


def check_dry_run(dry_run: bool, show_prompts: bool) -> None:
    if show_prompts and not dry_run:
        raise BadParameter("It goes with --dry-run.", param_hint="--show-prompts")


class WithOptionalAddress(TyperCommand):
    """A command that takes `Ray`. Typer has no flag whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = []
        for word, following in zip(args, [*args[1:], ""], strict=False):
            is_bare = word == "--ray" and not re.fullmatch(r"auto|local|[^-].*:\d+|\w+://.*", following)
            given += ["--ray", ""] if is_bare else [word]
        return super().parse_args(ctx, given)
