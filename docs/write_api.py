"""Writes docs/api.md from the docstrings of the public names: python docs/write_api.py"""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from textwrap import dedent
from typing import Any

PAGE = Path(__file__).with_name("api.md")
PACKAGES = ("som_agents", "som_agents.games", "som_agents.graphs")

_HEAD = """# API reference

This page lists every public name, with its arguments and an example. `make docs` writes it from the docstrings, and the
tests run the examples. An example assumes that the names on this page have been imported.
"""
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n((?:(?:    .*)?(?:\n|$))+)", re.M)
_ENTRY = re.compile(r"^([\w*, ]+): ", re.M)


def public_names() -> Iterator[tuple[str, str, Any]]:
    for package in PACKAGES:
        module = import_module(package)
        for name in sorted(module.__all__, key=str.casefold):
            yield package, name, getattr(module, name)


def members(owner: type) -> Iterator[tuple[str, Any]]:
    """The documented methods and properties. One that overrides a public class's is told there."""
    public = [value for _, _, value in public_names() if value is not owner]
    inherited = {name for base in owner.__mro__ if base in public for name in dir(base)}
    for name, member in vars(owner).items():
        if not name.startswith("_") and name not in inherited and _is_code(member) and member.__doc__:
            yield name, getattr(owner, name)


def signature(name: str, value: Any) -> str:
    """Without annotations, which would hide the names."""
    if isinstance(value, property):
        return name
    function = value.__init__ if inspect.isclass(value) else value
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return name
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in given])
    return name + re.sub(r"<[^>]*>", "...", str(bare))


def markdown(docstring: str) -> str:
    def section(match: re.Match[str]) -> str:
        title, body = match[1], dedent(match[2]).strip()
        if title == "Example":
            return f"```pycon\n{body}\n```\n\n"
        if title not in ("Args", "Attributes"):
            return f"{title}: {' '.join(body.split())}\n\n"
        _, *cells = _ENTRY.split(body)
        meanings = [" ".join(text.split()).replace("|", r"\|") for text in cells[1::2]]
        rows = "".join(f"| `{name}` | {meaning} |\n" for name, meaning in zip(cells[::2], meanings, strict=True))
        return f"| {'Argument' if title == 'Args' else 'Attribute'} | Meaning |\n|---|---|\n{rows}\n"

    return _SECTION.sub(section, inspect.cleandoc(docstring)).strip()


def page() -> str:
    parts, told, last = [_HEAD.rstrip()], {}, ""
    for package, name, value in public_names():
        if package != last:
            names = import_module(last := package).__all__
            parts += [f"## {package}", ", ".join(f"[{n}](#{n.lower()})" for n in sorted(names, key=str.casefold))]
        parts.append(f"### {name}")
        if name != value.__name__ or id(value) in told:
            parts.append(f"The same as `{told.get(id(value), f'{package}.{value.__name__}')}`.")
            continue
        told[id(value)] = f"{package}.{name}"
        parts += [f"`{signature(name, value)}`", markdown(value.__doc__)]
        for member, code in members(value) if inspect.isclass(value) else ():
            parts += [f"#### `{signature(f'{name}.{member}', code)}`", markdown(code.__doc__)]
    return "\n\n".join(parts) + "\n"


def _is_code(member: Any) -> bool:
    return inspect.isfunction(member) or isinstance(member, property | classmethod | staticmethod)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
