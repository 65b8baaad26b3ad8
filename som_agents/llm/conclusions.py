"""Finds the value that prose recommends or settles on, where it has no plain "I pick …"."""

import re
from collections.abc import Iterator

_GOOD = r"(?:best|optimal|safest|smartest|right|ideal|wisest|logical|recommended|suggested|most \w+)"
_THING = r"(?:answer|number|bid|choice|guess|move|vote|pick|option|offer|play|price|bet|strategy|response|action)"
_CHOOSE = r"(?:pick|choose|bid|select|guess|play|vote for|submit|offer|go with)"
_WILL = r"\b(?:i|we)(?:'ll| will|'m going to| am going to|'m| am)? (?:\w+ly |just |now )?"
_OWN = rf"(?:it|(?:my|our) (?:{_THING}|x|o|mark|piece|disc|token))"
_VALUE_FOLLOWS = "|".join(
    (
        rf"\b(?:the|my|our) {_GOOD} {_THING}(?: to \w+| here| now| for (?:me|us|this round))?"
        rf" (?:is|would be|seems to be)(?: to {_CHOOSE}| to)?",
        rf"\bthe {_THING} that (?:maximi[sz]es|gives me|gives us)[^.,\n]{{0,50}}? is",
        rf"^(?:a|answer|conclusion|decision|{_GOOD} {_THING}) ?(?:[:→]|- )(?: {_CHOOSE})?|\Ap\d+:(?= \S+\Z)",
        rf"\b(?:you|(?:thus|so|therefore),? p\d+) should {_CHOOSE}",
        r"\bmy vote goes to|\bvot(?:e|ing) (?:to eliminate|out)",
        rf"{_WILL}(?:try|aim for|throwing|(?:lower|rais)ing {_OWN} to|stay at|(?:continue|keep) (?:to|with)"
        r"|cast(?:ing)? my vote for|price (?:it )?at"
        rf"|(?:keep|place|put|drop) {_OWN} (?:at|in|on)|(?:counter|undercut|match|respond|answer)(?: \w+)? (?:with|at)"
        r"|(?:take|play) the [a-z -]{1,25}(?=:? \()|go [a-z ]{0,12}(?:lower|higher)[a-z ]{0,12}:)",
        rf"{_WILL}(?:go|sit|stay|play|take|undercut|aim|adjust|lower|raise)\b[a-z' ]{{0,40}} and {_CHOOSE}",
        r"\A(?:ok(?:ay)?|alright|sure|probably|so|column|option)\b[,!]?(?= \S+\Z)",
    )
)
_PRAISE = (
    rf" (?:is|seems|looks|feels|would be|should be)(?: like| to be)? (?:(?:the|my) {_GOOD} {_THING}"
    rf"|a (?:good|safe|solid|strong|reasonable) {_THING})"
    r"| (?:is|seems|should be) (?:appropriate|reasonable|optimal|enough to (?:win|beat|outbid|secure))\b"
    rf"| my {_THING}\b| gives (?:me|us) the best"
)
_LEAD_IN = (
    r"(?:^|[.,;!:] |\b(?:so|think|believe|(?:confident|sure) that|makes|choosing|bidding|picking"
    r"|an? (?:bid|price|offer) of) )"
)
_DOUBT = re.compile(
    r"n't\b|\b(?:not|never|if|unless|suppos\w+|assum\w+|might|but|however|whether|then|later|tomorrow|next|too|lose)\b"
    r"|\?|(?<!vote )\bfor (?:them|p\d+|the others?|(?:my|an?|the) (?:opponent|rival|average|mean|target))"
    r"|\b(?:they|he|she|others?|p\d+) [a-z ]{0,20}(?:think|believe|expect)|^last (?:round|time)",
    re.I,
)


def conclusions(text: str, value: str) -> Iterator[tuple[str, int]]:
    """What may begin with a favoured value, in a sentence with no doubt, and where. `value` is the pattern of one."""
    praised = rf"{_LEAD_IN}(?=(?P<value>{value})(?:{_PRAISE}))"
    reasoned = rf"\A(?=(?:{value})(?:,? (?:because|since)\b| - [a-z][^-\n]*$| \((?!or\b)[^)\n]*\)\.?$))"
    for found in re.finditer(f"{_VALUE_FOLLOWS}|{praised}|{reasoned}", text, re.I | re.M):
        before = re.split(r"[.!?]\s|\n", text[max(0, found.start() - 200) : found.end()])[-1]
        after = re.split(r"\.\s|\n", text[found.end() :][:200].lstrip(" :\n"))[0]
        # A reason may be negative: "Their clue did not fit, so …".
        if not _DOUBT.search(f"{before.rpartition(', so ')[2]} {re.split(' because| since', after)[0]}"):
            yield found["value"] or after, found.end()
