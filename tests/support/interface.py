"""The public interface as data. After a release, record it again: python -m tests.support.interface"""

import inspect
import json
from importlib import import_module
from pathlib import Path

import typer

RECORD = Path(__file__).parents[1] / "released" / "interface.json"
PACKAGES = ("som_agents", "som_agents.games", "som_agents.graphs")
SHOWN_IN_THE_MANUAL = (
    "som_agents.entropy_study.observe",
    "som_agents.models.local.ChatLocal",
    "som_agents.retrieval.boards.BoardStore",
)


def parameters(function):
    """Each parameter's kind, its place if it may be given by position, and its default where that is plain."""
    found = {}
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        default = parameter.default
        found[name] = {"required": default is parameter.empty and "VAR" not in parameter.kind.name}
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            found[name]["place"] = place
        if isinstance(default, bool | int | float | str):
            found[name]["default"] = default
    return found


def callables():
    names = [f"{package}.{name}" for package in PACKAGES for name in import_module(package).__all__]
    found = {}
    for name in (*names, *SHOWN_IN_THE_MANUAL):
        module, _, attribute = name.rpartition(".")
        value = getattr(import_module(module), attribute)
        if not inspect.isclass(value):
            found[name] = parameters(value) if callable(value) else {}
            continue
        found[name] = parameters(value.__init__) if inspect.isfunction(value.__init__) else {}
        ours = [base for base in value.__mro__ if base.__module__.startswith("som_agents")]
        for member in sorted({member for base in ours for member in vars(base) if not member.startswith("_")}):
            method = getattr(value, member)
            is_method = inspect.isfunction(method) or inspect.ismethod(method)
            found[f"{name}.{member}"] = parameters(method) if is_method else {}
    return found


def specs():
    from som_agents import catalog

    tables = {"game": catalog.GAMES, "method": catalog.METHODS, "player": catalog.SCRIPTED}
    return {f"{kind} {name}": parameters(maker) for kind, table in tables.items() for name, maker in table.items()}


def commands():
    from som_agents.cli.commands import app

    return {
        f"som-agents {name}": {flag: {"required": option.required} for option in command.params for flag in option.opts}
        for name, command in typer.main.get_command(app).commands.items()
    }


def presets():
    folder = Path(import_module("som_agents").__file__).parent / "presets"
    return {f"preset {path.stem}": {} for path in sorted(folder.glob("*.toml"))}


def interface():
    return callables() | specs() | commands() | presets()


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in interface().items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
