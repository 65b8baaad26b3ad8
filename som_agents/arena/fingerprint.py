"""A cell's fingerprint: all that decides its play, in named parts, so that a change can be named.

A part is a number, a short option or a digest. A user's code is read as it is loaded, so comments, docstrings and
layout do not count. It is followed through the functions, classes, constants and files that it names.
"""

import dis
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from inspect import get_annotations
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.embeddings import Embeddings
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel

from som_agents.arena.plan import Cell, Plan
from som_agents.arena.recording import Recording
from som_agents.catalog import BASE, CLIENT_OPTIONS, METHODS, SCRIPTED, PlayerSpec, load, parse_predictor
from som_agents.core.digests import as_part, digest, file_digest, release_digest
from som_agents.core.options import how_built, option_defaults
from som_agents.core.secrets import is_secret_name, may_carry_secrets, redact
from som_agents.games import Game
from som_agents.llm.settings import ModelSettings
from som_agents.llm.transport import Transport

Parts = dict[str, Any]

_MOST_LEVELS, _MOST_PARTS, _MOST_ITEMS = 40, 3000, 50
_PLAIN = (type(None), bool, int, float)
# How a request travels, and who watches it, decide no answer.
_NOT_PLAY = ("timeout", "retries", "url", "api_base", "endpoint", "client", "callback", "cache", "verbose", "stream")
_NOT_PLAY_EXACTLY = ("name", "tags", "metadata", "profile", "rate_limiter")


def fingerprints(plan: Plan) -> dict[str, Parts]:
    """The parts of each cell, by its id."""
    known: dict[object, Parts] = {}
    found = {cell.id: Parts() for cell in plan.cells}
    for cell in plan.cells:
        for owner, thing in _deciders(cell, plan):
            if (owner, id(thing)) not in known:
                known[owner, id(thing)] = _Walk(owner).of(thing)
            found[cell.id] |= known[owner, id(thing)]
    return found


def _deciders(cell: Cell, plan: Plan) -> Iterator[tuple[str, Any]]:
    """The game, the players and their models, each with its name."""
    yield cell.game_label, cell.game
    for index, seat in enumerate(cell.seats):
        is_namesake = any(other.key == seat.key and other.source != seat.source for other in cell.seats[:index])
        yield f"{seat.key}{f' in seat {index}' * is_namesake}", seat.source
        for name in filter(None, [seat.model, seat.model and seat.source.teacher]):
            yield f"the model {name}", plan.models[name]


class _Walk:
    """Collects the parts of one game, player or model."""

    def __init__(self, owner: str) -> None:
        self._owner, self._parts, self._names = owner, Parts(), Counter[str]()
        self._seen: dict[int, Any] = {}
        self._packages: set[str] = set()
        """Installed packages that count as the user's code, because a player or game comes from them."""
        self._level = 0

    def of(self, thing: Any) -> Parts:
        if isinstance(thing, PlayerSpec):
            builder = thing.own_builder or SCRIPTED.get(thing.name) or METHODS[thing.name]
            client = CLIENT_OPTIONS | thing.client_options if thing.uses_model else {}
            self._options(option_defaults(builder) | thing.options | client)
            # A graph that is already compiled is named by its path.
            self._root(builder() if getattr(builder, "func", None) is load else builder)
            if thing.name in METHODS and isinstance(base := thing.options.get(BASE), str):
                self._parts |= _Walk(f"the base of {self._owner}").of(parse_predictor(base))
        elif isinstance(thing, Game):
            self._options(thing.options)
            self._root(type(thing))
        elif isinstance(thing, Recording):
            self._options(thing.identity)
        elif isinstance(thing, ModelSettings):
            self._options({k: redact(v) if k == "options" else v for k, v in thing.identity().items()})
            self._file(thing.model.removeprefix("local:"), is_option=True)
        else:
            self._root(thing)
        return self._parts

    def _root(self, thing: Any) -> None:
        package = str(getattr(getattr(thing, "func", thing), "__module__", "")).partition(".")[0]
        if not package.startswith(("langchain", "langgraph")):
            self._packages.add(package)
        self._add("object", thing)

    def _put(self, name: str, value: Any) -> None:
        self._names[name] += 1
        self._parts[f"{name}{f' ({self._names[name]})' * (self._names[name] > 1)} of {self._owner}"] = value

    def _options(self, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            if isinstance(value, str) and not is_secret_name(name):
                self._put(name, as_part(value))
            else:
                self._add(name, value)
            self._file(value, is_option=True)

    def _file(self, path: Any, *, is_option: bool = False) -> None:
        is_path = isinstance(path, PurePath) or (isinstance(path, str) and 0 < len(path) < 1000 and "\n" not in path)
        if is_path and (found := file_digest(Path(path), folders=is_option)):
            self._parts[f"the file {path}"] = found

    def _add(self, name: str, value: Any) -> None:
        if isinstance(value, _PLAIN):
            self._put(name, as_part(value))
        elif isinstance(value, str | bytes | PurePath):
            if not is_secret_name(name.rpartition(".")[2]):
                self._put(name, digest(value))
                self._file(value)
        elif id(value) not in self._seen and self._level < _MOST_LEVELS and len(self._parts) < _MOST_PARTS:
            self._seen[id(value)] = value
            self._level += 1
            with suppress(Exception):  # A user's object may fail in any way when it is looked at.
                self._look_into(name, value)
            self._level -= 1

    def _look_into(self, name: str, value: Any) -> None:
        if recipe := how_built(value):
            builder, arguments, options = recipe
            self._function(builder)
            self._options(option_defaults(builder) | options)
            self._add("model", list(arguments))
        elif isinstance(value, Mapping | list | tuple | set | frozenset):
            self._collection(name, value)
        elif isinstance(value, CompiledStateGraph):
            self._graph(value)
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, partial):
            self._add(name, [value.func, *value.args])
            self._options(value.keywords)
        elif isinstance(value, MethodType):
            self._add(name, [value.__func__, value.__self__])
        elif isinstance(value, Transport):
            self._add("model", [profile.model for profile, _ in value.members])
        elif hasattr(value, "__array__"):
            self._put(name, digest(value))
        elif not isinstance(value, ModuleType):
            self._object(name, value)

    def _collection(self, name: str, value: Any) -> None:
        if isinstance(value, Mapping):
            items = {key: item for key, item in value.items() if not is_secret_name(key)}
        else:
            items = dict(enumerate(sorted(value, key=digest) if isinstance(value, set | frozenset) else value))
        self._put(name, digest(items))
        for index, (key, item) in enumerate(items.items()):
            if not isinstance(item, (*_PLAIN, str)) and (index < _MOST_ITEMS or callable(item)):
                self._add(f"{name}[{key if isinstance(key, int) or str(key).isidentifier() else index}]", item)
            elif index < _MOST_ITEMS:
                self._file(item)

    def _graph(self, graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
        wiring = graph.builder
        routes = [(source, branch) for source, found in wiring.branches.items() for branch in found.values()]
        ends = [(source, branch.ends) for source, branch in routes]
        self._put("the wiring", digest([list(wiring.nodes), wiring.edges, wiring.waiting_edges, ends]))
        for name, node in wiring.nodes.items():
            self._add(name, node.runnable)
        for source, branch in routes:
            self._add(source, branch.path)

    def _object(self, name: str, value: Any) -> None:
        kind = type(value)
        self._put(name, digest(kind.__qualname__))
        self._add(name, kind)
        attributes = dict(getattr(value, "__dict__", {}))
        attributes |= {slot: getattr(value, slot, None) for slot in getattr(kind, "__slots__", ()) if slot[0] != "_"}
        if isinstance(value, BaseModel | Embeddings):
            attributes = {key: item for key, item in attributes.items() if _decides_answers(key)}
            attributes |= {key: redact(item) for key, item in attributes.items() if isinstance(item, dict)}
        elif not (self._is_own(kind) or _is_ours(kind)):
            # Of another library's object only the functions that it wraps can be told from its caches.
            attributes = {key: attributes[key] for key in ("func", "afunc", "__wrapped__") if key in attributes}
        for key, item in attributes.items():
            self._add(key if name == "object" else f"{name}.{key}", item)

    def _class(self, kind: type) -> None:
        # Our base classes keep some books of their own on each subclass.
        books = {key for base in kind.__mro__ if _is_ours(base) for key in get_annotations(base) if key[0] == "_"}
        for base in kind.__mro__:
            self._release(base)
            for key, member in vars(base).items() if self._is_own(base) else ():
                member = getattr(member, "__func__", None) or getattr(member, "fget", None) or member
                if isinstance(member, FunctionType) or not (key in books or key.startswith(("__", "_abc"))):
                    self._add(f"{base.__name__}.{key}", member)
        if self._is_own(kind):
            methods = [(b.__name__, key) for b in kind.__mro__ if self._is_own(b) for key in vars(b) if key[0] != "_"]
            self._put(f"the members of {kind.__name__}", digest(set(methods)))

    def _function(self, function: Any) -> None:
        self._release(function)
        if not self._is_own(function):
            self._put("function", digest(function.__qualname__))
        else:
            steps = list(_instructions(function.__code__))
            self._put(f"the code in {function.__qualname__.replace('<locals>.', '')}", digest(steps))
            self._add(f"the defaults of {function.__name__}", [function.__defaults__, function.__kwdefaults__])
            self._names_in(steps, function.__globals__)
        for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                self._add(key, cell.cell_contents)

    def _names_in(self, steps: list[tuple[str, Any]], scope: dict[str, Any]) -> None:
        attributes = dict.fromkeys(name for step, name in steps if step in ("LOAD_ATTR", "LOAD_METHOD"))
        for step, name in dict.fromkeys((step, name) for step, name in steps if isinstance(name, str)):
            if step == "LOAD_CONST":
                self._file(name)
            elif step == "IMPORT_NAME":
                with suppress(ImportError, ValueError):
                    if (found := find_spec(name.partition(".")[0])) and _is_outside_libraries(found.origin):
                        self._file(found.origin)
            elif step in ("LOAD_GLOBAL", "LOAD_NAME") and name in scope:
                self._add(name, scope[name])
                self._in_module(name, scope[name], list(attributes))

    def _in_module(self, name: str, module: Any, attributes: list[str]) -> None:
        if isinstance(module, ModuleType) and self._is_own(module):
            for key in (key for key in attributes if key in vars(module)):
                self._add(f"{name}.{key}", vars(module)[key])
                self._in_module(f"{name}.{key}", vars(module)[key], [other for other in attributes if other != key])

    def _release(self, thing: Any) -> None:
        if _is_ours(thing) and (found := release_digest(thing.__module__)):
            self._parts[found[0]] = found[1]

    def _is_own(self, thing: Any) -> bool:
        name = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
        package = name.partition(".")[0]
        if package == "som_agents" or package in sys.stdlib_module_names:
            return False
        return package in self._packages or _is_outside_libraries(getattr(sys.modules.get(name), "__file__", "-"))


def _is_ours(thing: Any) -> bool:
    return str(thing.__module__).startswith("som_agents.")


@cache
def _is_outside_libraries(file: str | None) -> bool:
    places = (sysconfig.get_path("stdlib"), "site-packages", "dist-packages")
    return file not in (None, "built-in", "frozen") and not any(place in str(file) for place in places)


def _decides_answers(field: str) -> bool:
    is_noise = field in _NOT_PLAY_EXACTLY or any(word in field for word in _NOT_PLAY)
    return not (is_noise or field.startswith("_") or may_carry_secrets(field))


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    """What the code does, without its line numbers. A jump is given by the number of the step that it reaches."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    places = [step.offset for step in steps]
    for step in steps:
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        elif step.opcode in dis.hasjrel:
            yield step.opname, sum(place < step.argval for place in places)
        else:
            # Python 3.11 gives no value for the names of a call's keywords.
            yield step.opname, code.co_consts[step.arg or 0] if step.opname == "KW_NAMES" else step.argval
