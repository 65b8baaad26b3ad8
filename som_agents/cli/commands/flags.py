"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
