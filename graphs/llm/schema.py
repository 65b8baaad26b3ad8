"""The JSON schema of a space, in the strict subset that OpenAI, llama.cpp and llguidance all enforce."""

from typing import Any

from som_agents.games.offer import Offer
from som_agents.games.spaces import Choice, Number, Record, Several, Space, is_number, show

# llama.cpp unrolls a length limit into its grammar, and refuses long ones.
_LONGEST_ENFORCED = 1500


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
