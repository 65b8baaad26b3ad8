"""The flags that several groups of commands share."""

from typing import Annotated

from typer import Option

Many = list[str] | None

BaseUrl = Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible server, usually ending in /v1.")]
ApiKeyEnv = Annotated[str | None, Option(metavar="NAME", help="The variable with the key. Default: the provider's.")]
Seed = Annotated[int | None, Option(metavar="N", help="Fixes the games and the sampling. Default: 0.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]

Action = Annotated[str | None, Option(metavar="COL", help="The column to predict: a number or a choice.")]
Episode = Annotated[str | None, Option(metavar="COL", help="The game or session. Default: all is one.")]
Round = Annotated[str | None, Option("--round", metavar="COL", help="A number or a date. Default: the rows' order.")]
Ignore = Annotated[Many, Option(metavar="COL", help="A column to leave out. Repeat it.")]
After = Annotated[Many, Option(metavar="COL", help="Known only after the action: use its lags. Repeat it.")]
Before = Annotated[Many, Option(metavar="COL", help="Looks like a leak, but is known before. Repeat it.")]
Kind = Annotated[str | None, Option(metavar="number|choice", help="Default: what the column looks like.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="'.' or ',', where a log's 1,234 could be either.")]
DateFormat = Annotated[str | None, Option(metavar="FORMAT", help="Such as %d/%m/%Y, where dates are in doubt.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The file's, such as cp1250. Default: detected.")]
