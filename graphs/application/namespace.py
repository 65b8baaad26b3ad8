"""Where in a store a Consultant's memory lives. A label such as "{user_id}" is filled from the call's config."""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any
from uuid import UUID

from langchain_core.runnables import ensure_config

from som_agents.core.errors import BadInput

_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")
# LangGraph's stores refuse these, or cannot keep them. The last is the form that such a label is given.
_NOT_STORABLE = re.compile(r"[.\0\ud800-\udfff]|^langgraph$|~[0-9a-f]{32}$")


def checked(namespace: object) -> tuple[str, ...]:
    if isinstance(namespace, str) or not isinstance(namespace, Sequence) or not namespace:
        raise BadInput('A namespace is a tuple of names, such as ("sales", "som").')
    labels = tuple(_text(label, "A label of the namespace") for label in namespace)
    for label in labels:
        if re.search("[{}]", _PLACEHOLDER.sub("", label)):
            raise BadInput(f'The label {label!r} cannot be filled. Write a plain name, as in "{{user_id}}".')
    return labels


def filled(template: str, bound: Mapping[str, Any]) -> str:
    """With each "{name}" replaced by its value in `bound`, or else in the running call's config."""
    values = {**ensure_config().get("configurable", {}), **bound}

    def value(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if values.get(name) is None:
            raise BadInput(
                f'{placeholder[0]} has no value. Pass {{"configurable": {{"{name}": …}}}} as the config, '
                f"or outside a graph use consultant.bind({name}=…)."
            )
        return _text(values[name], f"The value of {placeholder[0]}")

    return _PLACEHOLDER.sub(value, template)


def storable(template: str, bound: Mapping[str, Any]) -> str:
    """The filled label, in a form that every store takes and that no other tenant's label has."""
    label, parts = filled(template, bound), [filled(found[0], bound) for found in _PLACEHOLDER.finditer(template)]
    if len(parts) < 2 and not _NOT_STORABLE.search(label):
        return label
    # "{team}-{user}" spells the same for a-b and c as for a and b-c.
    digest = sha256(ascii(parts if len(parts) > 1 else label).encode()).hexdigest()[:32]
    return f"{_NOT_STORABLE.sub('_', label)}~{digest}"


def _text(value: object, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | UUID) or value == "":
        raise BadInput(f"{what} must be a name or a number, not {value!r:.60}.")
    return str(value)
