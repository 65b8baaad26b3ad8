"""Undercover (SOM, section 5.1, after the MAgIC benchmark).

Civilians share a secret word, and the undercover has a similar one. Players know their word, not
their role. After the rounds of public clues, in seat order, comes a secret vote, and whoever alone
has the most votes is out. Civilians win once every undercover is out. The undercover side wins when
the votes run out, or when it is as large as the other. Nobody may vote for themselves or give a
clue that contains their word.
"""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from som_agents.core.errors import BadInput
from som_agents.core.options import Positive, Rounds
from som_agents.core.text_files import decode, read_bytes
from som_agents.games.game import Game, Metrics
from som_agents.games.spaces import Choice, Space, Text
from som_agents.games.view import Mystery, Private, View

MOST_CLUES = 50_000

_PAIRS = """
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


class Undercover(Game):
    """Give clues to a secret word, and vote out whoever holds the other one.

    Args:
        seats: The number of players.
        rounds: Rounds of clues before each vote.
        undercovers: How many hold the other word.
        votes: The number of votes in all.
        clue_chars: The greatest length of a clue.
        words: Your own pairs of words, or a file with one pair on each line.

    Example:
        >>> Undercover(words=[["tea", "coffee"]]).view("P1").legal.name
        'clue'
    """

    name = "undercover"
    variables_retell_history = True
    secrets = True
    seats: Annotated[int, Field(ge=3, le=20)] = 3
    rounds: Rounds = 2
    undercovers: Positive = 1
    votes: Positive = 1
    clue_chars: Annotated[int, Field(ge=10, le=1000)] = 80
    words: str | list[list[str]] | None = None

    def start(self) -> None:
        if 2 * self.undercovers >= self.seats:
            raise BadInput(f"{self.name} needs fewer undercovers than civilians: add seats.")
        if self.votes < self.undercovers:
            raise BadInput(f"{self.name} needs votes={self.undercovers} or more, one for each undercover.")
        if (clues := self.seats * self.rounds * self.votes) > MOST_CLUES:
            raise BadInput(f"{self.name} allows {MOST_CLUES:,} clues, and seats × rounds × votes is {clues:,}.")
        common, other = self.rng.sample(self.rng.choice(load_pairs(self.words)), 2)
        self.spies = sorted(self.rng.sample(self.players, self.undercovers))
        self.secret_words = {p: other if p in self.spies else common for p in self.players}
        self.alive = list(self.players)
        self.last_clues: dict[str, str] = {}
        self.clues_since_vote = 0
        self.votes_held = 0

    def public_options(self) -> dict[str, Any]:
        # With a short list of pairs, a seat's own word would give the other one away.
        return {name: value for name, value in self.options.items() if name != "words"}

    def rules(self) -> str:
        few = "One is" if self.undercovers == 1 else f"{self.undercovers} are"
        again = f" Clues and a vote repeat, up to {self.votes} votes." if self.votes > 1 else ""
        return (
            f"{self.seats} players each get a secret word. {few} undercover, with a word that is similar to "
            "the one that all the others, the civilians, share. Nobody is told their role. For "
            f"{self.rounds} rounds, each player in turn gives a short public clue that describes its word "
            "without containing it. Then all vote in secret for another player, and whoever alone has the "
            f"most votes is out.{again} The civilians win if every undercover is voted out; otherwise the "
            "undercover side wins. If you think that you are undercover, blend in."
        )

    def to_move(self) -> list[str]:
        if self._decided():
            return []
        return self.alive if self._clues_left() == 0 else [self.alive[-self._clues_left() % len(self.alive)]]

    def legal(self, player: str) -> Space | None:
        if player not in self.alive:
            return None
        has_spoken_last = self._clues_left() < len(self.alive) - self.alive.index(player)
        return _ballot(player, self.alive) if has_spoken_last else Text(self.clue_chars, name="clue")

    def private(self, player: str) -> Private:
        word = self.secret_words[player]
        private = Private(notes=f'Your secret word is "{word}".')
        if isinstance(self.legal(player), Text):
            private["legal"] = Text(self.clue_chars, forbidden=[word], name="clue")
        return private

    def variables(self, player: str) -> dict[str, Any]:
        others = "; ".join(f"{p}: {clue}" for p, clue in self.last_clues.items() if p != player)
        return {"round": self.round, "own_clue": self.last_clues.get(player), "other_clues": others or None}

    def situation(self) -> str:
        return f"Still in the game: {', '.join(self.alive)}."

    def mystery(self) -> Mystery:
        question = "Who holds a word that differs from the majority's?"
        return Mystery(question=question, answer=self.spies if self._decided() else None)

    def resolve(self, actions: dict[str, Any]) -> str:
        if self._clues_left():
            self.last_clues.update(actions)
            self.clues_since_vote += 1
            self.round += self.clues_since_vote % len(self.alive) == 0
            return ""
        (leader, most), *others = Counter(actions.values()).most_common()
        tied = any(count == most for _, count in others)
        self.alive = [p for p in self.alive if tied or p != leader]
        self.votes_held += 1
        self.clues_since_vote = 0
        self.round += 1
        result = "A tie: nobody is out." if tied else f"{leader} is out."
        if self._decided():
            side = "undercover side wins" if self._spies_left() else "civilians win"
            result += f" Undercover: {', '.join(self.spies)}. The {side}."
        return result

    def role_of(self, player: str) -> str:
        return "undercover" if player in self.spies else "civilian"

    def metrics(self, player: str) -> Metrics:
        spy = player in self.spies
        won = float(spy == bool(self._spies_left()))
        return {
            "win_rate": won,
            "civilian_win_rate": None if spy else won,
            "undercover_win_rate": won if spy else None,
            "outcome": 2 * won - 1,
            "return": won,
        }

    @classmethod
    def after(cls, view: View, action: Any) -> View:
        alive = [p for p, entry in view.players.items() if entry["legal"]]
        ends_cycle = view.round % (view["options"]["rounds"] + 1) == view["options"]["rounds"]
        players = dict(view.players)
        if ends_cycle:
            players[view.seat] = {**players[view.seat], "legal": _ballot(view.seat, alive)}
        following = view.supposing(action).replace(players=players)
        if view.seat != alive[-1]:
            return following
        return following.replace(round=view.round + 1, to_move=alive if ends_cycle else alive[:1])

    def _clues_left(self) -> int:
        return self.rounds * len(self.alive) - self.clues_since_vote

    def _spies_left(self) -> int:
        return sum(spy in self.alive for spy in self.spies)

    def _decided(self) -> bool:
        return self.votes_held == self.votes or not 0 < 2 * self._spies_left() < len(self.alive)


def _ballot(voter: str, alive: list[str]) -> Choice:
    return Choice([p for p in alive if p != voter], name="vote")


def load_pairs(source: str | Sequence[Sequence[str]] | None) -> list[list[str]]:
    """Our pairs, a list of pairs, or those in a file with two words on each line."""
    if source is None:
        return [pair.split("/") for pair in _PAIRS.split()]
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
