"""What has been learned of one model by trying, so that no lesson is paid for twice."""

from som_agents.llm.faults import Fault
from som_agents.llm.profiles.base import LIMIT_NAMES, SCHEMA, Profile, Settings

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


class Quirks:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.reached = False
        self.rejected: set[str] = set()
        self.top_logprobs: int | None = None
        self.token_limit: int | None = None
        """One that worked where the model's own did not."""
        self.schema_works = False
        """Whether any reply has kept to a schema that was sent."""
        self.opens_thinking = False
        """Whether the server's chat template does, so that a reply holds only the closing tag, or none."""
        self.unexplained: set[str] = set()
        """Errors that leaving settings out did not cure."""
        self.endless: set[int] = set()
        """The hashes of prompts whose reply ran past even the highest limit."""
        self.harmless: set[str] = set()
        """Schemas under which a reply was unusable, and no different without."""
        self._rejected_schemas: set[str] = set()

    def apply(self, wanted: Settings, left_out: set[str]) -> Settings:
        """The settings less those that were rejected, and those that this request does without."""
        gone = self.rejected | left_out
        gone |= {"top_logprobs"} if "logprobs" in gone else set()
        settings = {name: value for name, value in {**wanted, SYSTEM: True}.items() if name not in gone}
        if self.top_logprobs and "top_logprobs" in settings:
            settings["top_logprobs"] = self.top_logprobs
        if self._rejected_schemas and str(settings.get(SCHEMA)) in self._rejected_schemas:
            del settings[SCHEMA]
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

    def learn(self, setting: str, fault: Fault, sent: Settings) -> None:
        """Ask less of the setting from now on, or leave it out."""
        if setting == SCHEMA:
            self.drop_schema(sent[SCHEMA], fault.summary, alone=bool(fault.find(_ABOUT_ONE_SCHEMA)))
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

    def drop_schema(self, schema: object, cause: str, *, alone: bool = False) -> None:
        """Other schemas stay, if one has worked or the error is about this one `alone`."""
        if alone or self.schema_works:
            self._rejected_schemas.add(str(schema))
            self._profile.notice("rejects a schema, so that question is asked without one", cause)
        else:
            self.reject(SCHEMA, cause)
