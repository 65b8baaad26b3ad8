"""The command that tries a model before a run pays for it."""

from typing import Annotated

import typer
from typer import Option

from som_agents.cli.commands.flags import ApiKeyEnv, BaseUrl, Json, Seed
from som_agents.cli.console import reporting_errors

app = typer.Typer()


@app.command(short_help="Try a model in about a dozen calls, and say what to set.")
def doctor(
    model: Annotated[
        str | None,
        Option("--model", metavar="MODEL", help="local:ID, or a provider's. Default: SOM_MODEL, or SmolLM2-360M."),
    ] = None,
    base_url: BaseUrl = None,
    api_key_env: ApiKeyEnv = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="One of the model's options, such as dtype=int8. Repeat it."),
    ] = None,
    cases: Annotated[
        int, Option(metavar="N", min=1, max=1000, help="Cases in each of the two tests of ability. Each is one call.")
    ] = 4,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Say where a model's calls go, which features work there, what the model can do, and what to set."""
    with reporting_errors():
        from som_agents.cli.doctor import show_diagnosis

        access = {"model": model, "base_url": base_url, "api_key_env": api_key_env}
        show_diagnosis(access, option or [], cases=cases, seed=seed or 0, as_json=as_json)
