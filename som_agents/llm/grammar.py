"""What a local model's grammar can hold a reply to, beyond the schema that servers enforce."""

from typing import Any

from som_agents.games.spaces import Record, Several, Space, Text
from som_agents.llm.schema import json_schema

# On the high side, so that a model that keeps to the words ends well within the characters.
_CHARS_IN_WORD = 10


class Prose(Text):
    """Free text for the agent's own use. A local model writes it before the JSON of a reply, and not inside."""

    def __init__(self, max_chars: int, *, name: str) -> None:
        super().__init__(max_chars, name=name)
        self["prose"] = True

    @property
    def words(self) -> int:
        return int(self["max_chars"]) // _CHARS_IN_WORD

    def describe(self) -> str:
        return f"your {self.name}, in at most {self.words} words"


def local_schema(space: Space) -> dict[str, Any]:
    """The space's JSON schema, with the two keywords that `ChatLocal` adds to the standard ones."""
    schema = json_schema(space)
    if space.get("prose"):
        return {"type": "string", "maxLength": space["max_chars"], "x-prose": True}
    if isinstance(space, Text) and space["forbidden"]:
        return {**schema, "maxLength": space["max_chars"], "x-forbidden": space["forbidden"]}
    if isinstance(space, Several):
        return {**schema, "items": local_schema(space["item"])}
    if isinstance(space, Record) and "properties" in schema:
        fields = {name: local_schema(field) for name, field in space["fields"].items()}
        fields |= {name: {"anyOf": [fields[name], {"type": "null"}]} for name in space["optional"]}
        return {**schema, "properties": fields}
    return schema
