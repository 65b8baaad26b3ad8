"""Lets the command and a Ray worker import, of some libraries' packages, only the modules that are used.

These packages define a class for each message of a whole web API, and their `__init__.py` imports them all. That is a
third of the command's start-up. A program that imports som_agents is left alone, since its process is not ours.
"""

import ast
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

PACKAGES = ("openai.types", "langsmith.types", "langgraph_sdk", "langchain_openai")
"""With the packages inside them."""


def import_lazily() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not any(f"{name}.".startswith(f"{package}.") for package in PACKAGES):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and spec.submodule_search_locations and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        found = _contents(ast.parse(self.get_data(self.path)))
        if found is None:
            super().exec_module(module)
            return
        homes, constants = found

        def look_up(name: str) -> Any:
            if name in homes:
                home, original = homes[name]
                value = getattr(import_module(home, self.name), original)
            elif name.isidentifier() and find_spec(f"{self.name}.{name}"):
                value = import_module(f"{self.name}.{name}")
            else:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            setattr(module, name, value)
            return value

        vars(module).update({"__all__": list(homes), **constants, "__getattr__": look_up})


def _contents(source: ast.Module) -> tuple[dict[str, tuple[str, str]], dict[str, Any]] | None:
    """Each imported name's module and name there, and the constants. None if the file does anything else."""
    homes: dict[str, tuple[str, str]] = {}
    constants = {}
    for statement in source.body:
        match statement:
            case ast.ImportFrom(module="__future__") | ast.Expr(ast.Constant()):
                pass
            case ast.ImportFrom(module=str(home), names=names, level=level) if names[0].name != "*":
                homes |= {name.asname or name.name: ("." * level + home, name.name) for name in names}
            case ast.Assign([ast.Name(name)], value):
                try:
                    constants[name] = ast.literal_eval(value)
                except ValueError:
                    return None
            case _:
                return None
    # Importing a submodule would put it in the place of a name that is spelled the same.
    return None if any(name in home.split(".") for name, (home, _) in homes.items()) else (homes, constants)
