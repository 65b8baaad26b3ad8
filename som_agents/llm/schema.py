"""The JSON schema of a space, in the strict subset that OpenAI, llama.cpp and llguidance all enforce."""

from collections.abc import Collection
from functools import partial
from typing import Any

from som_agents.games.offer import Offer
from som_agents.games.spaces import Choice, Number, Record, Several, Space, Text, is_number, show

# llama.cpp unrolls a length limit into its grammar, and refuses long ones.
_LONGEST_ENFORCED = 1500
# On the high side, so that a model that keeps to the words ends well within the characters.
_CHARS_IN_WORD = 10


class Prose(Text):
    """Free text for the agent's own use. A local model writes it before the JSON of a reply, and not inside."""

    def __init__(self, max_chars: int, *, name: str) -> None:
        super().__init__(max_chars, name=name)
        self["prose"] = True
        self.words = max_chars // _CHARS_IN_WORD

    def describe(self) -> str:
        return f"your {self.name}, in at most {self.words} words"


def json_schema(space: Space, *, without: Collection[str] = (), local: bool = False) -> dict[str, Any]:
    """`without` the keywords that a provider lacks. A `local` one has the two that `ChatLocal` adds."""
    inner = partial(json_schema, without=without, local=local)
    schema: dict[str, Any]
    match space:
        case Number():
            kind = "integer" if space["whole"] else "number"
            schema = {"type": kind, "minimum": space["min"], "maximum": space["max"]}
        case Choice() if all(is_number(option) for option in space["options"]):
            whole = all(isinstance(option, int) for option in space["options"])
            schema = {"type": "integer" if whole else "number", "enum": space["options"]}
        case Choice():
            schema = {"type": "string", "enum": [show(option) for option in space["options"]]}
        case Several():
            items = inner(space["item"])
            schema = {"type": "array", "items": items, "minItems": space["min"], "maxItems": space["max"]}
        case Offer():
            schema = {"anyOf": [inner(form) for form in space.variants]}
        case Record():
            fields = {name: inner(field) for name, field in space["fields"].items()}
            fields |= {name: {"anyOf": [fields[name], {"type": "null"}]} for name in space["optional"]}
            schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
        case _ if "pattern" in space:
            schema = {"type": "string", "pattern": space["pattern"]}
        case _ if local and space.get("prose"):
            schema = {"type": "string", "maxLength": space["max_chars"], "x-prose": True}
        case _ if local and space["forbidden"]:
            schema = {"type": "string", "maxLength": space["max_chars"], "x-forbidden": space["forbidden"]}
        case _:
            limit = {"maxLength": space["max_chars"]} if space["max_chars"] <= _LONGEST_ENFORCED else {}
            schema = {"type": "string", "minLength": 1, **limit}
    return {keyword: value for keyword, value in schema.items() if keyword not in without}
