"""Finds the number or option that a reply in prose commits to. In doubt, it finds nothing."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from som_agents.games.spaces import Space
from som_agents.llm.spelling import NUMBER, Spelling, Unreadable, normalize, spelling_of

_MOST_COMMITMENTS, _CLAUSE_CHARS = 50, 500

_EMOJI = re.compile("[\u2700-\u27bf\ufe0f\U0001f300-\U0001faff]")
_CHANGED = "it changes its answer, and does not end with a clear one"

_NOUN = (
    r"(?:answer|number|bid|choice|guess|move|vote|pick|decision|action|offer|play|price|contribution|bet|wager"
    r"|selection)(?: amount)?"
)
_KIND = r"(?:(?:final|next|chosen|best|new|revised|updated|adjusted|corrected|total|official|actual) ){0,3}"
_FIRM_VERB = (
    r"(?:pick|choose|bid|select|guess|play|vote|submit|offer|accuse|opt|contribute|invest|bet|wager|propose|donate"
    r"|lock in|(?:go|stick|settle)(?= (?:with|for|on|all)\b)"
    r"|(?:place|make|put in)(?= (?:an?|my) (?:\w+ )?(?:bid|offer))"
    r"|(?:suggest|recommend)(?: \w+ing)?)"
)
_LOOSE_VERB = (
    r"(?:(?<!let's )say|take|go|place|pay|spend|stake|charge|allocate|commit|put(?: in| up| down| forward)?|throw|drop"
    r"|mark|give|send)"
)
"""These may tell of a move, or of what follows from it, as in "I will drop to 3 health"."""
_VERB = rf"(?:{_FIRM_VERB}|{_LOOSE_VERB})"
_DOING = (
    r"(?:picking|choosing|bidding|selecting|guessing|playing|voting|submitting|offering|going|sticking|opting"
    r"|contributing|investing|betting|placing|putting in|locking in)"
)
_ADVERBS = (
    r"(?:(?:now|then|still|just|therefore|instead|also|hereby|go ahead and|(?!hardly|rarely|usually)\w+ly) ){0,3}"
)
_INTENT = (
    r"(?:(?:going|decided?|choose|chosen|want|like|prefer|plan|intend|opt|elect|need|willing|ready) to |gonna |wanna )?"
)
_SPEAKER = (
    r"\b(?:i|we|let's|let me)(?:'ll|'d|'m|'ve|'re| will| would| shall| should| must| am| are| have)? "
    rf"{_ADVERBS}{_INTENT}{_ADVERBS}"
)
_SOMEONE_ELSES = r"(?:average|mean|target|others?|opponents?|rivals?|their|p\d+|players?|unit|each|per)\b"
_OCCASION = rf"(?: (?:for|in|on|at|this|today|tonight|here|now)\b(?:(?!\b{_SOMEONE_ELSES})[^.,;:!?\n]){{0,60}}?)?"
_COMMITMENT = (
    rf"{_SPEAKER}(?:raise|lower|increase|reduce|adjust|revise|change|set|switch|update)"
    rf"(?: it| that| my {_NOUN})?(?: from \S+)? (?:to|at)\b"
    rf"|{_SPEAKER}(?:{_FIRM_VERB}|(?P<loose>{_LOOSE_VERB}))\b"
    rf"|(?:\bi am|\bi'm|\bi(?:'ll| will) be|^|(?<=[.!] )) ?{_ADVERBS}{_DOING}\b"
    r"(?![^.\n]{0,200}\b(?:would|could|might|is|was|gives|means|risks|loses)\b)"
    r"|\bi(?: have|'ve) (?:chosen|picked|selected|decided on)\b|(?:^|(?<=[.,!:] )|let's )make (?:it|that)\b"
    rf"|(?:\bmy|\bour|^the|(?P<named>^\w+'s)) {_KIND}{_NOUN}{_OCCASION} ?(?:\bis\b|will be|would be|:)"
    rf"|(?:^|(?<=[.!] )){_KIND}{_NOUN} ?[:=]"
)
_HEDGE = re.compile(
    r"\b(?:if|unless|suppose|supposing|assuming|whether|when|should|last round|yesterday|previously)\b[^.,;:!?\n]*$"
    r"|(?:^|[.,;:!?\n] ?|\b(?:and|but|so) )(?:last (?:round|time)|yesterday|previously|earlier),? ?$"
    r"|\b(?:normally|ordinarily|otherwise),? ?$"
    r"|\b(?:they|he|she|others?|\w+\d) (?:\w+ )?(?:thinks?|expects?|believes?|assumes?|says?)(?: that)? $",
    re.I,
)
_CONDITION = re.compile(r"\b(?:if|unless|suppose|supposing|assuming)\b[^.!?\n]*$", re.I)
_LATER = re.compile(r"\b(?:tomorrow|later|in (?:the )?future|afterwards|next (?:round|time|day|turn))\b", re.I)
_REVISION = re.compile(
    r"\b(?:actually|wait|hm+\b|on (?:reflection|second thoughts?)|revis|reconsider|scratch that|correction|no,"
    r"|or rather|chang\w+ my|make (?:it|that)|instead(?! of))",
    re.I,
)
_FILLER = (
    r"(?:[\s:=\"'`<>]|\b(?:a|an|the|number|value|bid|of|for|with|on|to|at|in|my|is|be|cell|position|square"
    r"|column|option|move|mark|usd|eur|exactly|about|around|approximately|total|amount|just|\w+ly|all[ -]in|all"
    r"|\w+(?= (?:bid|amount|offer) of)|(?:entire |whole |full |remaining )?(?:balance|budget|money))\b,?)*?"
)
_CONNECTIVE = (
    r"(?:because|since|as|so|and|but|to|for|in|on|at|with|against|this|that|here|now|today|again|too|then|which|while"
    r"|given|based|over|rather|instead|not|or|if|unless|out|off|once|first|next|anyway|please|it)\b"
)
_ALTERNATIVE = (
    r"(?: ?(?:dollars|points))?[\"']? ?(?:,? ?(?:or|and/or)(?: maybe| perhaps| possibly)?|to|through|=>|[-~/→⇒])"
)
_UNIT = rf"(?:[ /](?!{_CONNECTIVE}|(?:x|times|plus|minus|of)\b)[a-z]+){{0,3}}"
_OPERATOR = r" ?(?:[x×*+/÷-]|times|plus|minus|divided by|multiplied by|of(?= [$(]*\d)) ?"
_TERM = rf"[($]*\d[\d.,]*%?{_UNIT}\)*"
_WORKED = re.compile(rf"{_FILLER}{_TERM}(?:(?:(?:{_OPERATOR}| at ){_TERM})+,? ?(?:[=≈]|equals|which is)| ?≈)", re.I)
_SUM = re.compile(
    rf"{_UNIT}(?:{_OPERATOR}[$(]*\d| (?:at|for) [$€£]\d)|% of| (?:\w+ )?(?:more|less|above|below|higher|lower|times)\b",
    re.I,
)
_RATE = re.compile(
    r"(?: (?:dollars?|coins?|points?|tokens?))?"
    r"(?: (?:per|apiece|each|for (?:each|every)|an?(?= \w+(?:[.,;:]|$| for)))\b"
    r"|/(?=[a-z]))(?! ?(?:round|turn|day|time|bit|little))",
    re.I,
)
_TOTAL = re.compile(
    rf"(?:\btotal\w*(?: \w+){{0,3}}?:? |= ?|, (?:so|or|making|which is) )(?P<before>{NUMBER})"
    rf"|(?P<after>{NUMBER})(?= (?:in total|total|altogether))",
    re.I,
)
_SUPPOSITION = re.compile(
    r'"? (?:only )?if\b| as (?:an?|the|their|my) (?:\w+ )?'
    r"(?:estimate|average|mean|baseline|start|reference|target|anchor|example|prediction)",
    re.I,
)
# Prose may also recommend or settle on a value with no plain "I pick …".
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


class _Aside(Unreadable):
    """What looks like a commitment is not the move: a price for each unit, a supposition."""


class _Statement(NamedTuple):
    value: Any
    place: int
    strength: Literal["firm", "loose", "doubtful"]
    """A loose one does not undo an earlier one. A doubtful one (a plan, a condition) counts only if it is alone."""


def read_marked(fragment: str, space: Space) -> Any:
    """The value in what follows "Answer:"."""
    value = _leading(normalize(fragment), spelling_of(space, fragment))
    return read_prose(fragment, space) if value is None else value


def revised(value: Any, afterwards: str, space: Space) -> Any:
    """The value that a reply has given, or the one that it then changes its mind to."""
    spelling, text = spelling_of(space, afterwards), normalize(afterwards)
    if _REVISION.search(text):
        return _final(_committed(text, spelling) or (value, 0), text, spelling)
    later = []
    with suppress(Unreadable):
        later = [found.value for found in _statements(text, spelling) if found.strength == "firm"]
    if later and later[0] != value:
        raise Unreadable("it gives more than one answer")
    return value


def read_prose(reply: str, space: Space) -> Any:
    """The value of the reply's last commitment, or of a last or first line that holds nothing else."""
    spelling = spelling_of(space, reply)
    text = normalize(reply if _EMOJI.search(spelling.pattern) else _EMOJI.sub("", reply))
    lines = [line for line in text.splitlines() if line.strip()]
    alone = rf"[\s\"'\[(<$]*?({spelling.pattern})(?: dollars)?[\s\"'\])>$.!]*"
    bare = [re.fullmatch(alone, line, re.I) if len(line) < _CLAUSE_CHARS else None for line in lines]
    lone_values = {found[1] for found in bare if found}
    committed = None
    with suppress(*[Unreadable] * bool(len(lone_values) == 1 and bare[-1])):
        committed = _committed(text, spelling)
    # After "Money left:", a number on a line of its own does not undo a bid.
    if len(lone_values) == 1 and bare[-1] and not (committed and len(lines) > 1 and lines[-2].rstrip()[-1] in ":="):
        return spelling.value(bare[-1][1])
    if committed:
        return _final(committed, text, spelling)
    if len(lone_values) == 1 and bare[0]:
        return _final((spelling.value(bare[0][1]), len(lines[0])), text, spelling)
    closing = rf"(?:^|[.,;!] )({spelling.pattern}) (?:is my {_KIND}{_NOUN}|it is)\b"
    if found := list(re.finditer(closing, text, re.M | re.I)):
        return _final((spelling.value(found[-1][1]), found[-1].end()), text, spelling)
    found_later = [(_leading(clause, spelling), place) for clause, place in _conclusions(text, spelling.pattern)]
    favoured = [(value, place) for value, place in found_later if value is not None]
    if favoured and all(value == favoured[0][0] for value, _ in favoured):
        return _final(favoured[-1], text, spelling)
    raise Unreadable("it gives no clear answer")


def _committed(text: str, spelling: Spelling) -> tuple[Any, int] | None:
    """The value that the text ends up committed to, and its place."""
    doubtful: list[_Statement] = []
    loose = None
    for found in _statements(text, spelling):
        if found.strength == "doubtful":
            doubtful.append(found)
        elif loose is None and found.strength == "firm":
            return found.value, found.place
        elif loose is None:
            loose = found
        elif found.value == loose.value or _REVISION.search(text, found.place, loose.place):
            break
        else:
            raise Unreadable("it gives more than one answer")
    if not loose and any(found.value != doubtful[0].value for found in doubtful):
        raise Unreadable("it gives more than one answer")
    return next(((found.value, found.place) for found in (loose, *doubtful) if found), None)


def _statements(text: str, spelling: Spelling) -> Iterator[_Statement]:
    """Where the text says what it plays, from the last place to the first."""
    # An option may be a verb itself, as in "I will cooperate".
    as_verb = rf"|{_SPEAKER}(?={spelling.pattern})" * (spelling.kind == "label")
    for commitment in list(re.finditer(_COMMITMENT + as_verb, text, re.M | re.I))[: -_MOST_COMMITMENTS - 1 : -1]:
        before = text[max(0, commitment.start() - 200) : commitment.start()]
        after = text[commitment.end() :][:_CLAUSE_CHARS].lstrip(" :\n").partition("\n")[0]
        if _HEDGE.search(before):
            continue
        try:
            value = _leading(after, spelling, hedges=bool(re.search(r"would|'d ", commitment[0], re.I)))
        except _Aside:
            continue
        if value is None:
            continue
        sentence = re.split(r"[.!?\n]", before)[-1] + commitment[0] + re.split(r"[.,;!?] |$", after)[0]
        if commitment["named"] or _LATER.search(sentence) or _CONDITION.search(before):
            yield _Statement(value, commitment.end(), "doubtful")
        else:
            is_loose = commitment["loose"] or re.search(r"would|'d ", commitment[0], re.I)
            yield _Statement(value, commitment.end(), "loose" if is_loose else "firm")


def _conclusions(text: str, value: str) -> Iterator[tuple[str, int]]:
    """What may begin with a favoured value, in a sentence with no doubt, and where. `value` is the pattern of one."""
    praised = rf"{_LEAD_IN}(?=(?P<value>{value})(?:{_PRAISE}))"
    reasoned = rf"\A(?=(?:{value})(?:,? (?:because|since)\b| - [a-z][^-\n]*$| \((?!or\b)[^)\n]*\)\.?$))"
    for found in re.finditer(f"{_VALUE_FOLLOWS}|{praised}|{reasoned}", text, re.I | re.M):
        before = re.split(r"[.!?]\s|\n", text[max(0, found.start() - 200) : found.end()])[-1]
        after = re.split(r"\.\s|\n", text[found.end() :][:200].lstrip(" :\n"))[0]
        # A reason may be negative: "Their clue did not fit, so …".
        if not _DOUBT.search(f"{before.rpartition(', so ')[2]} {re.split(' because| since', after)[0]}"):
            yield found["value"] or after, found.end()


def _final(committed: tuple[Any, int], text: str, spelling: Spelling) -> Any:
    """The value, unless the text goes on to take it back in words that we cannot read."""
    value, place = committed
    end_of_clause = re.compile(r"[.!?;]\s|\n|\Z").search(text, place) if place else None
    for doubt in _REVISION.finditer(text, end_of_clause.start() if end_of_clause else place):
        sentence = re.split(r"(?<=\w\w)[.!?]\s|\n", text[doubt.end() :][:_CLAUSE_CHARS].lstrip(".,!: "))[0]
        named = re.finditer(rf"(?<![\w.-])(?:{spelling.pattern})", sentence, re.I)
        values = [spelling.value(found[0].strip()) for found in named]
        if any(other != value for other in values) or (not values and re.search(_SPEAKER + _VERB, sentence, re.I)):
            raise Unreadable(_CHANGED)
        # The new value may come some sentences after the doubt, as the reply's last word.
        last = re.search(rf"(?<![\w.-])({spelling.pattern})[\s\"')\].!]*\Z", text[doubt.end() :][-_CLAUSE_CHARS:], re.I)
        if last and spelling.value(last[1].strip()) != value:
            raise Unreadable(_CHANGED)
    return value


def _leading(text: str, spelling: Spelling, *, hedges: bool = False) -> Any:
    """The value that the text opens with, or None. A value among alternatives is unreadable."""
    text = text[:_CLAUSE_CHARS]
    if spelling.kind == "number" and (worked := _WORKED.match(text)):
        return _leading(text[worked.end() :], spelling)
    numbering = r"(?:\d+\.+ ?)??" * (spelling.kind == "label")
    found = re.match(rf"{_FILLER}{numbering}[\[({{$]??(?<![\w-])(?<![^\d.]\.)({spelling.pattern})", text, re.I)
    if not found:
        return None
    rest = text[found.end() :]
    if spelling.kind == "number":
        if re.search(r"\boption #?$", text[: found.start(1)].rstrip() + " ", re.I):
            raise Unreadable("it numbers an option, and does not give the move itself")
        if re.match(r"[ ']\d{3}\b", rest):
            raise Unreadable("it does not write its number in one piece")
        if _RATE.match(rest):
            return _total(rest, spelling)
        if _SUM.match(rest) and not re.match(r" ?[-/]", rest):
            raise Unreadable("it gives a sum, not its result")
    listed = rf"(?:,| and|;)? ?(?:{spelling.pattern}) ?(?:$|[.,)\]]|or\b)"
    if re.match(rf"{_ALTERNATIVE}{_FILLER}(?:{spelling.pattern})|{listed}| ?\(or\b|\"?\?", rest, re.I):
        raise Unreadable("it gives more than one answer")
    if _SUPPOSITION.match(rest) or (hedges and re.match(r"(?: \w+){0,2},? but\b", rest, re.I)):
        raise _Aside("it gives no clear answer")
    if spelling.kind == "label" and (word := re.match(r" ([^\W_]+)", rest)):
        is_remark = re.fullmatch(rf"{_CONNECTIVE}|\w+(?:ing|ly)", word[1], re.I)
        if not is_remark or spelling.continues(found[1], word[1]):
            raise Unreadable("it does not give one of the options exactly")
    return spelling.value(found[1])


def _total(rest: str, spelling: Spelling) -> Any:
    """The whole amount, if the sentence of a price for each unit gives it."""
    sentence = re.split(r"[.!?]\s", rest)[0]
    if totals := list(_TOTAL.finditer(sentence)):
        return spelling.value(totals[-1]["before"] or totals[-1]["after"])
    raise _Aside("it gives a price for each unit, and not the whole")
