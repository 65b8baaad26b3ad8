"""All that a worker needs from the driver's machine, so that they share no disk."""

import os
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from som_agents.arena.backtest_plan import BacktestPlan
from som_agents.arena.experiment import Experiment
from som_agents.arena.plan import Plan
from som_agents.catalog import BASE, PYTHON
from som_agents.core import text_files
from som_agents.core.errors import BadInput, SomError
from som_agents.core.specs import parse_spec
from som_agents.llm.settings import ModelSettings

_FILE_OPTIONS = ("words", "load", "prompts")


@dataclass(frozen=True)
class WorkerBundle:
    version: str
    plan: Callable[[], Plan]
    """Lays the experiment out again, which needs the files and the modules."""
    files: dict[str, bytes]
    """By the path that a spec gives."""
    modules: dict[str, bytes]
    """The user's own code that is not installed, by its path under the import root."""
    environment: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, plan: Plan) -> "WorkerBundle":
        # The default model comes from the driver's environment.
        experiment = plan.experiment.model_copy(update={"model": plan.experiment.default_models()})
        specs = [parse_spec(spec) for spec in _specs(experiment)]
        named = [options.get(key) for _, options in specs for key in _FILE_OPTIONS]
        paths = {name: Path(name).expanduser() for name in named if isinstance(name, str)}
        own = {options["class"] for name, options in specs if name == PYTHON}
        served = [settings for settings in plan.models.values() if isinstance(settings, ModelSettings)]
        variables = {name for settings in served for name in settings.environment_variables()}
        return cls(
            version=version("som-agents"),
            plan=partial(type(plan), experiment, *([plan.backtest] if isinstance(plan, BacktestPlan) else [])),
            files={name: path.read_bytes() for name, path in paths.items() if path.is_file()},
            modules=_own_modules(own),
            environment={name: os.environ[name] for name in variables if name in os.environ},
        )

    def unpack(self) -> Plan:
        """Set this process up as a worker."""
        if (installed := version("som-agents")) != self.version:
            raise SomError(f"It has som-agents {installed}, and the driver has {self.version}.")
        os.environ.update(self.environment)
        text_files.carried.update(self.files)
        if self.modules:
            root = Path(tempfile.mkdtemp(prefix="som-agents-"))
            for name, source in self.modules.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_bytes(source)
            sys.path.insert(0, str(root))
        return self.plan()


def check_portable(plan: Plan) -> None:
    if plan.has_human:
        raise BadInput("A person plays at this terminal, so human cannot play on Ray.")
    for entry in (*_specs(plan.experiment), *plan.experiment.model):
        if not isinstance(entry, str):
            raise BadInput(
                f"Ray's workers build their own games, players and models, so a {type(entry).__name__} object "
                "cannot be used. Give a spec, such as python:class=my_module.my_method, or a [models.NAME] table."
            )
        if re.search(r"class=['\"]?__main__\b", entry):
            raise BadInput(f"Ray's workers cannot import a script or a notebook. Move {entry} into a module.")


def _specs(experiment: Experiment) -> Iterator[Any]:
    for entry in (*experiment.game, *experiment.agents, *experiment.opponents):
        for player in entry if isinstance(entry, list | tuple) else [entry]:
            spec = player["player"] if isinstance(player, dict) else player
            yield spec
            while isinstance(spec, str) and isinstance(spec := parse_spec(spec)[1].get(BASE), str) and ":" in spec:
                yield spec


def _own_modules(classes: set[str]) -> dict[str, bytes]:
    """Every loaded module that lies under the same import root as one of these."""
    places = {name: place for name in list(sys.modules) if (place := _place(name))}
    modules = (name.replace(":", ".").rpartition(".")[0] for name in classes)
    roots = {places[module][0] for module in modules if module in places}
    installed = (*sysconfig.get_paths().values(), *site.getsitepackages(), site.getusersitepackages())
    roots -= {Path(path).resolve() for path in installed}
    return {
        relative.as_posix(): (root / relative).read_bytes()
        for name, (root, relative) in places.items()
        if root in roots and name.partition(".")[0] != "som_agents"
    }


def _place(module: str) -> tuple[Path, Path] | None:
    """A module's import root, and its file's path from there."""
    file = getattr(sys.modules[module], "__dict__", {}).get("__file__")
    if not (isinstance(file, str) and file.endswith(".py")):
        return None
    path, names = Path(file).absolute(), module.split(".")
    relative = Path(*names, "__init__.py") if path.name == "__init__.py" else Path(*names[:-1], f"{names[-1]}.py")
    depth = len(relative.parts)
    return (path.parents[depth - 1].resolve(), relative) if path.parts[-depth:] == relative.parts else None
