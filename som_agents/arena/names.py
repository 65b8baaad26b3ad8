"""Names the players and models of an experiment. A key identifies one in a run, and a label only shows it."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel

from som_agents.catalog import PlayerSpec, is_graph, positional
from som_agents.core.errors import BadInput
from som_agents.core.options import option_defaults
from som_agents.core.secrets import remember_secrets, scrub
from som_agents.core.specs import format_spec, parse_spec, without_option
from som_agents.llm.transport import transport_to

_LONGEST_LABEL = 200


@dataclass(frozen=True)
class Contender:
    key: str
    label: str
    source: Any
    """A `PlayerSpec`, or the user's own graph, script or forecaster. For a cell's opponents, their seats."""
    model: str | None = None


def shown(spec: str) -> str:
    """A spec as it may be stored and printed."""
    remember_secrets(parse_spec(spec)[1])
    return scrub(spec.strip())


def split_label(spec: str) -> tuple[str, str | None]:
    """The spec without its `label` option, and that option."""
    options = parse_spec(spec)[1]
    return (without_option(spec, "label"), _checked(options["label"])) if "label" in options else (spec, None)


def contender_of(entry: Any, parse: Callable[[str], Any] = PlayerSpec.parse) -> Contender:
    """From a spec, an object, or a table of either as `player` with a `label`."""
    if isinstance(entry, Mapping):
        return replace(contender_of(entry["player"], parse), label=_checked(entry["label"]))
    if isinstance(entry, str):
        spec, label = split_label(entry)
        key, source = shown(spec), parse(spec)
        if label and (own := getattr(source, "own_builder", None)) and "label" in option_defaults(own):
            return Contender(shown(entry), label, parse(entry))
        return Contender(key, label or key, source)
    name = str(getattr(entry, "name", None) or getattr(entry, "__name__", type(entry).__name__))
    if not _is_builder(entry):
        return Contender(name, name, entry)
    if isinstance(entry, partial):
        remember_secrets(entry.keywords)
        spelled = format_spec(getattr(entry.func, "__name__", name), entry.keywords)
        name = scrub(re.sub(r" at 0x[0-9a-fA-F]+", "", spelled))
    return Contender(name, name, PlayerSpec(name, {}, {}, own_builder=entry))


def _is_builder(player: Any) -> bool:
    """Whether this makes a player from at most a model. A script, which is a player, takes a view and a seed."""
    try:
        inspect.signature(player).bind("view", "seed")
    except TypeError:
        return callable(player) and not is_graph(player) and len(positional(player)) <= 1
    except ValueError:  # It has no signature to read.
        pass
    return False


def lineup_of(entry: Any) -> Contender:
    """The opponents of a cell: one for all the other seats, or one for each."""
    seats = tuple(map(contender_of, entry if isinstance(entry, list | tuple) else [entry]))
    labels = [seat.label for seat in seats]
    is_one_team = len(set(labels)) == 1 and all(seat.label != seat.key for seat in seats)
    return Contender(" + ".join(seat.key for seat in seats), labels[0] if is_one_team else " + ".join(labels), seats)


def distinct(setting: str, entries: Sequence[Contender]) -> list[Contender]:
    """Two of one key are allowed if their labels differ, and are then numbered."""
    for label, count in Counter(entry.label for entry in entries).items():
        if count > 1:
            raise BadInput(f"{setting} has {label!r} twice. Remove one, or give each its own name or label.")
    keys = _numbered(entry.key for entry in entries)
    return [replace(entry, key=key) for key, entry in zip(keys, entries, strict=True)]


def name_models(entries: Iterable[str | BaseChatModel]) -> tuple[dict[str, str | BaseChatModel], dict[str, str]]:
    """The models to cross by key, and the labels of those that have one."""
    models = list({entry if isinstance(entry, str) else id(entry): entry for entry in entries}.values())
    names, labels = zip(*map(name_and_label, models), strict=True)
    keys = _numbered(names)
    by_key = {key: name if isinstance(m, str) else m for key, name, m in zip(keys, names, models, strict=True)}
    return by_key, {key: label for key, label in zip(keys, labels, strict=True) if label}


def name_and_label(model: str | BaseChatModel) -> tuple[str, str | None]:
    if not isinstance(model, str):
        return transport_to(model).name, (getattr(model, "metadata", None) or {}).get("label")
    name, has_label, label = model.partition(",label=")
    label, has_dtype, dtype = label.partition(",dtype=")
    return name + has_dtype + dtype, _checked(label.strip("'\"")) if has_label else None


def _numbered(names: Iterable[str]) -> list[str]:
    seen, numbered = Counter[str](), []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return numbered


def _checked(label: object) -> str:
    if not (isinstance(label, str) and label.strip() and len(label) <= _LONGEST_LABEL and "\n" not in label):
        raise BadInput(f"A label is one line of text, of at most {_LONGEST_LABEL} characters. Put it in quotes.")
    return label.strip()
