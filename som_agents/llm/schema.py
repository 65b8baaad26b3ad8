"""The JSON schema of a space, in the strict subset that OpenAI, llama.cpp and llguidance all enforce."""

import json
from collections.abc import Collection
from typing import Any

from som_agents.games.offer import Offer
from som_agents.games.spaces import Choice, Number, Record, Several, Space, is_number, show

# llama.cpp unrolls a length limit into its grammar, and refuses long ones.
_LONGEST_ENFORCED = 1500

BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "pattern")


def json_schema(space: Space) -> dict[str, Any]:
    match space:
        case Number():
            kind = "integer" if space["whole"] else "number"
            return {"type": kind, "minimum": space["min"], "maximum": space["max"]}
        case Choice() if all(is_number(option) for option in space["options"]):
            whole = all(isinstance(option, int) for option in space["options"])
            return {"type": "integer" if whole else "number", "enum": space["options"]}
        case Choice():
            return {"type": "string", "enum": [show(option) for option in space["options"]]}
        case Several():
            items = json_schema(space["item"])
            return {"type": "array", "items": items, "minItems": space["min"], "maxItems": space["max"]}
        case Offer():
            return {"anyOf": [json_schema(form) for form in space.variants]}
        case Record():
            fields = {name: json_schema(field) for name, field in space["fields"].items()}
            for name in space["optional"]:
                fields[name] = {"anyOf": [fields[name], {"type": "null"}]}
            return {
                "type": "object",
                "properties": fields,
                "required": list(fields),
                "additionalProperties": False,
            }
    if "pattern" in space:
        return {"type": "string", "pattern": space["pattern"]}
    limit = {"maxLength": space["max_chars"]} if space["max_chars"] <= _LONGEST_ENFORCED else {}
    return {"type": "string", "minLength": 1, **limit}


def without(schema: dict[str, Any], keywords: Collection[str]) -> dict[str, Any]:
    """The schema with these keywords taken out at every depth."""
    kept = {key: value for key, value in schema.items() if key not in keywords}
    if "properties" in kept:
        kept["properties"] = {name: without(field, keywords) for name, field in kept["properties"].items()}
    if "items" in kept:
        kept["items"] = without(kept["items"], keywords)
    if "anyOf" in kept:
        kept["anyOf"] = [without(option, keywords) for option in kept["anyOf"]]
    return kept


def conforms(text: str, schema: dict[str, Any]) -> bool:
    """Whether the text is JSON with the schema's fields, types and options, as from a server that enforces it."""
    try:
        return _conforms(json.loads(text), schema)
    except (ValueError, RecursionError):
        return False


def _conforms(value: Any, schema: dict[str, Any]) -> bool:
    if "enum" in schema:
        return value in schema["enum"]
    match schema.get("type"):
        case "object":
            fields = schema["properties"].items()
            return isinstance(value, dict) and all(_conforms(value.get(name), field) for name, field in fields)
        case "array":
            return isinstance(value, list) and all(_conforms(item, schema["items"]) for item in value)
        case "integer" | "number":
            return is_number(value)
        case "string":
            return isinstance(value, str)
        case "null":
            return value is None
    return any(_conforms(value, option) for option in schema["anyOf"])
