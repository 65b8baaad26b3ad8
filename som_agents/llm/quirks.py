"""What has been learned of one model by trying, so that no lesson is paid for twice."""

from som_agents.llm.faults import Fault
from som_agents.llm.profiles.base import SCHEMA, Profile, Settings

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
        self.reached = self.schema_works = False
        self.opens_thinking = False
        """Whether the server's chat template does, so that a reply holds only the closing tag, or none."""
        self.token_limit = 0
        """One that worked where the model's own did not."""
        self.unexplained: set[str] = set()
        """Errors that leaving settings out did not cure."""
        self.harmless: set[str] = set()
        """Schemas under which a reply was unusable, and no different without."""
        self._top_logprobs = 0
        self._rejected: set[str] = set()
        self._rejected_schemas: set[str] = set()

    def apply(self, wanted: Settings, left_out: set[str]) -> Settings:
        """The settings less those that were rejected, and those that this request does without."""
        gone = self._rejected | left_out
        if "logprobs" in gone:
            gone.add("top_logprobs")
        if str(wanted.get(SCHEMA)) in self._rejected_schemas:
            gone.add(SCHEMA)
        if self._top_logprobs and "top_logprobs" in wanted:
            wanted["top_logprobs"] = self._top_logprobs
        return {name: value for name, value in {**wanted, SYSTEM: True}.items() if name not in gone}

    def learn(self, setting: str, fault: Fault, sent: Settings) -> None:
        """Ask less of the setting from now on, or leave it out."""
        count = sent.get("top_logprobs", 0) if setting.endswith("logprobs") else 0
        fewer = [number for number in fault.numbers if _FEWEST_TOP_LOGPROBS <= number < count]
        if setting == SCHEMA:
            self.drop_schema(sent[SCHEMA], fault.summary, alone=bool(fault.find(_ABOUT_ONE_SCHEMA)))
        elif fewer or (setting == "top_logprobs" and count > _USUAL_TOP_LOGPROBS):
            self._top_logprobs = max(fewer, default=_USUAL_TOP_LOGPROBS)
            self._profile.notice(f"is now asked for {self._top_logprobs} top logprobs", fault.summary)
        else:
            self._reject(setting.replace("top_logprobs", "logprobs"), fault.summary)

    def drop_schema(self, schema: object, cause: str, *, alone: bool = False) -> None:
        """Other schemas stay, if one has worked or the error is about this one `alone`."""
        if alone or self.schema_works:
            self._rejected_schemas.add(str(schema))
            self._profile.notice("rejects a schema, so that question is asked without one", cause)
        else:
            self._reject(SCHEMA, cause)

    def _reject(self, setting: str, cause: str) -> None:
        self._rejected.add(setting)
        if setting == SYSTEM:
            self._profile.notice("takes no system message, so the rules now open the prompt", cause)
        else:
            self._profile.notice(f"rejects {setting}, so it is no longer sent", cause)


def culprit(fault: Fault, sent: Settings) -> str | None:
    """The setting that the error complains of. Of several, the first one named."""
    # llama.cpp reports a fault of its chat template or its grammar as one of the server.
    suspects = sent if fault.kind == "rejected" else {SYSTEM, SCHEMA} & set(sent) if fault.status == 500 else ()
    named = {name: found.start() for name in suspects if (found := fault.find(_SPELLINGS.get(name, rf"\b{name}\b")))}
    if {"temperature", "top_p"} <= set(named):
        return "top_p"
    if {"max_tokens", "max_completion_tokens"} <= set(named) and fault.find(r"both|same time|together|only one"):
        return "max_tokens"
    return min(named, key=named.__getitem__, default=None)
