"""Whatever was released can still be called in the same way."""

import json

from tests.support.interface import RECORD, interface


def breaks(released, current):
    for name, old in released.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        for parameter, before in old.items():
            after = current[name].get(parameter)
            if after is None:
                yield f"{name} no longer takes {parameter}"
            elif after["required"] > before["required"]:
                yield f"{name} now needs {parameter}"
            elif changed := [key for key in ("place", "default") if key in before and after.get(key) != before[key]]:
                yield f"{name} changed the {changed[0]} of {parameter}"
        yield from (f"{name} now needs {new}" for new in current[name].keys() - old if current[name][new]["required"])


def test_every_released_name_parameter_and_flag_is_still_there():
    assert list(breaks(json.loads(RECORD.read_text(encoding="utf-8")), interface())) == []


def test_the_check_sees_each_kind_of_break():
    optional, needed = {"required": False}, {"required": True}
    released = {"gone": {}, "f": {"a": optional, "b": optional, "c": needed | {"place": 0}}}
    current = {"f": {"b": needed, "c": needed | {"place": 1}, "d": needed, "e": optional}}
    assert list(breaks(released, current)) == [
        "gone is gone",
        "f no longer takes a",
        "f now needs b",
        "f changed the place of c",
        "f now needs d",
    ]
