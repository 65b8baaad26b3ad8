"""Pairs of similar words for Undercover: ours, or a user's."""

import csv
import re
import unicodedata
from collections.abc import Sequence

from som_agents.core.errors import BadInput
from som_agents.core.text_files import decode, read_bytes

_OURS = """
violin/cello lemon/lime river/canal sofa/armchair frog/toad pencil/crayon butter/cheese train/tram
glacier/iceberg soup/stew wolf/fox castle/palace hammer/mallet ladder/staircase honey/syrup desert/beach
pillow/cushion dolphin/whale candle/lantern scarf/necktie pancake/waffle bridge/tunnel piano/accordion
tennis/badminton carpet/blanket onion/garlic moth/butterfly helmet/crown wallet/backpack comet/meteor
library/bookshop dentist/surgeon peach/apricot kayak/canoe thunder/earthquake mirror/window chess/dominoes
goose/swan spoon/ladle tulip/rose cinema/theatre sandal/slipper oven/microwave volcano/geyser
telescope/microscope donkey/camel shampoo/toothpaste trumpet/saxophone island/peninsula pilot/astronaut
noodle/rice umbrella/raincoat lobster/crab fountain/waterfall diary/calendar bicycle/scooter
squirrel/hamster orchard/vineyard magnet/compass poem/lullaby tractor/bulldozer walnut/almond
lighthouse/windmill glove/sock
"""
_HEADING = re.compile(
    r"(?:(?:word|term|item|pair|col(?:umn)?|civilian|citizen|villager|undercover|spy|impost[eo]r|majority|minority"
    r"|first|second|common|other|main|secret|normal|similar|decoy|odd|left|right|one|two|[ab]\b|\d"
    r"|wort|begriff|zivilist|spion|mot|civile?|espion|palabra|espía|parola|palavra|woord|ord|słowo|слово"
    r"|词语?|詞語?|単語|단어|平民|卧底|臥底)(?:'?s)?[ .#]*){1,4}"
)
_NUMBERED = re.compile(r"(.+?) ?(?:1|\ba|\bi|一)\n\1 ?(?:2|b|ii|二)")


def load_pairs(source: str | Sequence[Sequence[str]] | None) -> list[list[str]]:
    """Our pairs, a list of pairs, or those in a file with two words on each line."""
    if source is None:
        return [pair.split("/") for pair in _OURS.split()]
    if isinstance(source, str):
        rows = _read_rows(source)
    else:
        rows = {f"Pair {number}": list(pair) for number, pair in enumerate(source, 1)}
    for place, pair in rows.items():
        if len(pair) != 2 or not all(pair) or pair[0].casefold() == pair[1].casefold():
            raise BadInput(f"{place} must hold two different words, not {pair}.")
    if not rows:
        raise BadInput(f"There are no word pairs in {source}.")
    return list(rows.values())


def _read_rows(path: str) -> dict[str, list[str]]:
    data = read_bytes(path, max_bytes=1_000_000)
    text, rows = decode(data, path), {}
    # A few words are too little to tell a code page by, so only Unicode and plain Western letters are believed.
    is_unicode = 0 in data or data == data.decode(errors="ignore").encode()
    if not is_unicode and re.search("[^\0-\x7fÀ-ÿ]", text):
        raise BadInput(f"{path} does not say which encoding it has. Save it as UTF-8.")
    for number, line in enumerate(text.splitlines(), 1):
        if line.lstrip().startswith(("#", "sep=", "```")):
            continue
        delimiter = max(",;\t|", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        words = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in cells if cell.strip()]
        if words:
            rows[f"Line {number} of {path}"] = words
    first = next(iter(rows.values()), [])
    names = [word.casefold().replace("_", " ") for word in first]
    has_header = all(map(_HEADING.fullmatch, names)) or _NUMBERED.fullmatch("\n".join(names))
    # Files that were joined repeat their header.
    return {place: words for place, words in rows.items() if not (has_header and words == first)}
