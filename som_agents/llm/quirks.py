"""Finds by trying what one model's server accepts, so that no lesson is paid for twice."""

from som_agents.llm.faults import Fault
from som_agents.llm.profile import SCHEMA, Profile, Settings

SYSTEM = "system"
"""Stands among the settings for the use of a system message."""
GROWTH, MOST_GROWTH = 4, 16
"""Of the token limit: at each step, and in all."""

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
_SHORTEST = 128
_MARGIN = 0.95
_ABOUT_REPLY = r"max\w*[_ ]?tokens|num_predict|n_predict|(token|output|length) (limit|budget|cap)|completion|\boutput\b"
_TOO_LOW = (
    r"\b(raise|rais\w+|increas\w+|higher|larger|bigger)\b(?! than)|more (\w+ )?(tokens|room)|too (low|small|few)"
    r"|must be (greater|larger|at least)|not finish|ran out|exhausted|\breached"
)
_TOO_HIGH = (
    r"too (large|high|big|many)|at most|(less|more|larger|greater) than|exceed|\brange\b|maximum|[<>]|up to|between"
)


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


class TokenLimit:
    """The limit for one question, or 0. It stays above those that proved too low, and below those that were refused."""

    def __init__(self, start: int, highest: int) -> None:
        self.value, self._highest = start, highest
        self._too_low = self.refused = 0

    def grow(self) -> bool:
        """False if there is no more room to give."""
        higher = min(self.value * GROWTH, self._highest)
        if 0 < self.refused <= higher:
            higher = (self.value + self.refused) // 2
        self._too_low = self.value
        return self._move(higher, above=self.value)

    def adapt(self, fault: Fault, prompt_tokens: int, *, is_explained: bool) -> bool | None:
        """Whether another limit is worth a try, or None if the error is not about the limit's size."""
        if not self.value or fault.kind not in ("too long", "rejected"):
            return None
        if fault.kind == "too long":
            # A server that counts the limit in may name only the total.
            is_named = self.value in fault.numbers or prompt_tokens < self.value < max(fault.numbers, default=0)
            counts_reply = bool(self._too_low or is_named or fault.find(_ABOUT_REPLY))
            return counts_reply and self._shrink([size - prompt_tokens for size in fault.numbers], _MARGIN)
        is_about_limit = fault.find(_ABOUT_REPLY) and fault.find("tokens?|predict|length")
        if is_about_limit and fault.find(_TOO_LOW):
            return self.grow()
        # The limit may be all that has changed since a request that the server took.
        is_suspect = self._too_low and fault.status in (400, 422) and not is_explained
        return self._shrink(fault.numbers, 1) if is_suspect or (is_about_limit and fault.find(_TOO_HIGH)) else None

    def _shrink(self, named: list[int], margin: float) -> bool:
        """To what the error's own figures allow, or else half way."""
        self.refused, lowest = self.value, max(self._too_low, _SHORTEST)
        fitting = [int(size * margin) for size in named if lowest < size * margin and size < self.value]
        return self._move(min(fitting, default=(self._too_low + self.value) // 2), above=lowest)

    def _move(self, value: int, above: int) -> bool:
        if is_worth_a_try := value * _MARGIN > above:
            self.value = value
        return is_worth_a_try
