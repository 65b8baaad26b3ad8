"""Turns pydantic's findings into messages that name the key and the nearest valid one."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from som_agents.core.errors import BadInput, unknown

M = TypeVar("M", bound=BaseModel)


def validate(kind: type[M], data: Mapping[str, Any], **nested: type[BaseModel]) -> M:
    """`nested` are the models of the tables inside it, by key. Values are not echoed, as one might be a key."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problems: list[str] = []
        for problem in error.errors():
            *table, key = [str(part) for part in problem["loc"]] or [""]
            if problem["type"] == "extra_forbidden":
                owner = nested.get(table[0], kind) if table else kind
                place = f"In [{'.'.join(table)}]: " if table else ""
                problems.insert(0, f"{place}{unknown('key', key, owner.model_fields)}")
            elif problem["type"] == "missing":
                problems.append(f"The key {'.'.join([*table, key])!r} is missing.")
            else:
                cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
                problems.append(f"{'.'.join([*table, key]) or 'Settings'}: {cause}.")
        raise BadInput("\n".join(problems)) from None
