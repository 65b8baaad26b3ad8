"""What `som-agents list` shows."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from som_agents.arena.experiment import presets
from som_agents.catalog import CLIENT_OPTIONS, GAMES, METHODS, MODEL_OPTIONS, SCRIPTED, installed
from som_agents.cli.console import print_json, stdout
from som_agents.core.options import option_defaults
from som_agents.core.specs import format_spec
from som_agents.results.tables import plain, table


def show_catalog(as_json: bool) -> None:
    sections = {"games": _entries(GAMES), "methods": _entries(METHODS), "scripted": _entries(SCRIPTED)}
    titles = {name: preset["title"] for name, preset in presets().items()}
    if as_json:
        print_json(sections | {"presets": titles})
        return
    for section, entries in sections.items():
        rows = (
            [name, entry["about"], " ".join(format_spec("", {k: v})[1:] for k, v in entry["options"].items())]
            for name, entry in entries.items()
        )
        stdout.print(table(section.capitalize(), ["name", "what it is", "options"], rows))
    stdout.print(table("Presets", ["name", "what it runs"], titles.items()))
    common = ", ".join([*MODEL_OPTIONS, *CLIENT_OPTIONS])
    stdout.print(plain(f"Write options as name:key=value,key=value. Methods also take {common}; all players, label."))
    own = ", ".join([*installed("games"), *installed("methods")])
    stdout.print(plain(f"Your own: python:class=my_module.MyName.{f' Installed: {own}.' * bool(own)}"))


def _entries(factories: Mapping[str, Callable[..., Any]]) -> dict[str, dict[str, Any]]:
    return {
        name: {"about": (inspect.getdoc(factory) or "").partition("\n")[0], "options": option_defaults(factory)}
        for name, factory in factories.items()
    }
