"""An experiment as the plain data of a file that repeats it, with no secret."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from som_agents.arena.experiment import Experiment
from som_agents.catalog import GAMES, game_label
from som_agents.core.secrets import HIDDEN, redact, scrub

_PLAIN_PATH = re.compile(r"(/[a-z0-9.]{1,12})*/?")


class _IsAnObject(Exception):
    pass


def as_data(experiment: Experiment, *, uses_default: bool) -> dict[str, Any] | None:
    """None if a game, player or model is an object that no file can name."""
    data = experiment.model_dump(exclude_defaults=True, exclude={"game", "agents", "opponents", "model"})
    games = [game_label(game) if type(game) in GAMES.values() else game for game in experiment.game]
    try:
        named = {"game": games, "agents": experiment.agents, "opponents": experiment.opponents}
        entries = _specs(named | ({"model": experiment.default_models()} if uses_default else {}))
    except _IsAnObject:
        return None
    for table in (data, *data.get("models", {}).values()):
        table |= {key: False for key in ("temperature", "top_p") if table.get(key, 0) is None}
        if options := table.get("options"):
            left_out = options.keys() - (kept := redact(options)).keys()
            table["options"] = kept | dict.fromkeys(sorted(left_out), HIDDEN)
        if url := table.get("base_url"):
            # A gateway's path may be its key.
            parts = urlsplit(url)
            path = parts.path if _PLAIN_PATH.fullmatch(parts.path) else f"/{HIDDEN}"
            table["base_url"] = scrub(f"{parts.scheme}://{parts.netloc}{path}")
        # A key that was typed in place of its variable's name.
        if not re.fullmatch(r"[A-Z]+(_[A-Z0-9]{1,12})*", table.get("api_key_env", "KEY")):
            table["api_key_env"] = HIDDEN
    return {**entries, "games": experiment.games, "seed": experiment.seed, **data}


def _specs(entry: Any) -> Any:
    if isinstance(entry, Mapping):
        return {key: _specs(part) for key, part in entry.items()}
    if isinstance(entry, list | tuple):
        return [_specs(part) for part in entry]
    if not isinstance(entry, str):
        raise _IsAnObject
    return scrub(entry)
