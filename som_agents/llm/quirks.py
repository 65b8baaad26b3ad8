"""What has been learned of one model by trying, so that no lesson is paid for twice."""

import json
from collections import deque
from typing import Any

from som_agents.llm.faults import Fault
from som_agents.llm.profiles.base import ANY_JSON, LIMIT_NAMES, SCHEMA, Messages, Profile, Settings
from som_agents.llm.schema import is_flat, types_only

SYSTEM = "system"
"""Stands among the settings for the use of a system message."""

_SPELLINGS = {
    SCHEMA: r"response[_ ]?(format|schema|json_?schema|mime)|json[_ ](schema|mode|object)|structured[_ ]output|grammar"
    r"|\bschemas?\b|output_config|(text|output)[._]format|invalid format|(guided|constrained)[_ ](json|decoding)",
    "top_p": r"top[_ -]?p\b",
    "top_logprobs": r"top[_ -]?logprobs",
    "logprobs": r"\blog[ -]?prob",
    "max_output_tokens": r"max_?output_?tokens",
    SYSTEM: r"\b(system|developer)\b\W{0,2}(role|message|prompt|instruction|turn)|\broles?\b.{0,60}\b(system|alternate)"
    r"|\b(support|only)\w*\W+(the )?(system\b|user\W+and\W+assistant)",
}
_ABOUT_ONE_SCHEMA = r"invalid schema|too (complex|large|many|deep)|propert|keyword|enum|nest|compil"
_FEWEST_TOP_LOGPROBS, _USUAL_TOP_LOGPROBS = 2, 5
_TYPES_ONLY, _NO_SCHEMA = 1, 2
_PROMPTS_REMEMBERED = 256


class Quirks:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.reached = False
        self.rejected: set[str] = set()
        self.top_logprobs: int | None = None
        self.token_limit: int | None = None
        """One that worked where the model's own did not."""
        self.longest_exchange = self.longest_reply = 0
        """In tokens, of those that ended well."""
        self.schema_works = False
        """Whether any reply has kept to a schema that was sent."""
        self.opens_thinking = False
        """Whether the server's chat template does, so that a reply holds only the closing tag, or none."""
        self.unexplained: deque[str] = deque(maxlen=_PROMPTS_REMEMBERED)
        """Errors that leaving settings out did not cure."""
        self.endless: deque[Messages] = deque(maxlen=_PROMPTS_REMEMBERED)
        """Prompts whose reply ran past even the highest limit."""
        self._schemas: dict[str, int] = {}
        self._blamed: set[str] = set()
        self._harmless: set[str] = set()

    def apply(self, wanted: Settings, left_out: set[str]) -> Settings:
        """The settings less those that were rejected, and those that this request does without."""
        gone = self.rejected | left_out
        gone |= {"top_logprobs"} if "logprobs" in gone else set()
        settings = {name: value for name, value in {**wanted, SYSTEM: True}.items() if name not in gone}
        if self.top_logprobs and "top_logprobs" in settings:
            settings["top_logprobs"] = self.top_logprobs
        if self._schemas and (level := SCHEMA in settings and self._schemas.get(_key(settings[SCHEMA]))):
            if level == _NO_SCHEMA:
                del settings[SCHEMA]
            else:
                settings[SCHEMA] = types_only(settings[SCHEMA])
        return settings

    def culprit(self, fault: Fault, sent: Settings) -> str | None:
        """The setting that the error complains of. Of several, the first one named."""
        # llama.cpp reports a fault of its chat template or its grammar as one of the server.
        suspects = sent if fault.is_about_request else {SYSTEM, SCHEMA} & set(sent) if fault.status == 500 else ()
        named = {
            name: found.start() for name in suspects if (found := fault.find(_SPELLINGS.get(name, rf"\b{name}\b")))
        }
        if {"temperature", "top_p"} <= set(named):
            return "top_p"
        if {"max_tokens", "max_completion_tokens"} <= set(named) and fault.find(r"both|same time|together|only one"):
            return "max_tokens"
        return min(named, key=named.__getitem__, default=None)

    def learn(self, setting: str, fault: Fault, wanted: Settings, sent: Settings) -> None:
        """Ask less of the setting from now on, or leave it out."""
        if setting == SCHEMA:
            self._loosen(wanted[SCHEMA], sent[SCHEMA], fault)
        elif setting in ("logprobs", "top_logprobs"):
            self._fewer_logprobs(setting, sent["top_logprobs"], fault)
        else:
            self.reject(setting, fault.summary)

    def reject(self, setting: str, cause: str) -> None:
        self.rejected.add(setting)
        if setting == SYSTEM:
            self._profile.notice("takes no system message, so the rules now open the prompt", cause)
        else:
            self._profile.notice(f"rejects {setting}, so it is no longer sent", cause)
        if setting in LIMIT_NAMES and self.rejected >= set(self._profile.limit_names()):
            self._profile.notice("is now sent no limit on the length of a reply")

    def _fewer_logprobs(self, setting: str, count: int, fault: Fault) -> None:
        allowed = [number for number in fault.numbers() if _FEWEST_TOP_LOGPROBS <= number < count]
        if not allowed and setting == "top_logprobs" and count > _USUAL_TOP_LOGPROBS:
            allowed = [_USUAL_TOP_LOGPROBS]
        if allowed:
            self.top_logprobs = max(allowed)
            self._profile.notice(f"is now asked for {self.top_logprobs} top logprobs", fault.summary)
        else:
            self.reject("logprobs", fault.summary)

    def _loosen(self, wanted: Any, sent: Any, fault: Fault) -> None:
        """A schema is tried with types only, and then not sent. What becomes of it depends on no other schema."""
        if sent != ANY_JSON and sent != types_only(sent):
            self._schemas.setdefault(_key(wanted), _TYPES_ONLY)
        elif sent == ANY_JSON or (is_flat(sent) and not self.schema_works and not fault.find(_ABOUT_ONE_SCHEMA)):
            # No schema is simpler than this one, so the server takes none.
            self.reject(SCHEMA, fault.summary)
        else:
            self._schemas[_key(wanted)] = _NO_SCHEMA
            self._profile.notice("rejects a schema, so that question is asked without one", fault.summary)

    def blame(self, schema: object) -> None:
        """A reply was unusable under this schema, and usable without. Where schemas work, once may be chance."""
        if not self.schema_works:
            self.reject(SCHEMA, "it answers only without one")
        elif _key(schema) in self._blamed:
            self._schemas[_key(schema)] = _NO_SCHEMA
            self._profile.notice("garbles its replies to a schema, so that question is asked without one")
        self._blamed.add(_key(schema))

    def acquit(self, schema: object) -> None:
        """A reply was unusable under this schema, and no different without."""
        self._harmless.add(_key(schema))

    def is_harmless(self, schema: object) -> bool:
        return _key(schema) in self._harmless

    def worked(self, wanted: Settings, sent: Settings) -> None:
        if SCHEMA in sent and sent[SCHEMA] != wanted[SCHEMA]:
            self._profile.notice("rejects a schema's bounds, so that question is sent only its types")


def _key(schema: object) -> str:
    return json.dumps(schema)
