"""The command that plays a stored run again from the start."""

import shlex
from pathlib import Path
from typing import Any

from som_agents.core.secrets import HIDDEN
from som_agents.core.toml_files import as_toml

FILE = "repeat.toml"

_LACKS_SECRETS = "Settings that may hold a secret are not stored. Put back each one that is hidden first."


def how_to_repeat(settings: dict[str, Any], folder: Path) -> dict[str, str | None]:
    """The `command`, the `toml` text of the file that it reads, and a `note` on what is missing. Any may be None."""
    experiment, backtest = settings.get("experiment"), settings.get("backtest")
    if "experiment" not in settings:
        return {"command": None, "toml": None, "note": "The release that made this run did not record its command."}
    if experiment is None:
        return {
            "command": None,
            "toml": None,
            "note": "This run was given Python objects or tables, so only its program repeats it.",
        }
    if backtest:
        command = shlex.join(["som-agents", "backtest", *experiment])
        return {"command": command, "toml": None, "note": _LACKS_SECRETS if HIDDEN in command else None}
    text = as_toml(experiment)
    note = _LACKS_SECRETS if HIDDEN in text else None
    return {
        "command": shlex.join(["som-agents", "run", str(folder / FILE)]),
        "toml": f"# {note}\n{text}" if note else text,
        "note": note,
    }
