"""What one row says about a trait: features of the row itself, and of each item that its text names."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from som_agents.opponents.learned.format import TraitLayout
from som_agents.opponents.learned.history import Lookback, Moves, label_key
from som_agents.opponents.learned.words import meaning, phrases, tokens

THIS, OTHER, SAYS = "<this>", "<other>", "says: "

Features = dict[str, float]

_FADING, _PHRASE, _CLAUSE = 0.85, 0.9, 0.55
_REACH, _SHORTEST_STEM, _MOST_MENTIONS = 10, 4, 12


def evidence_in(moves: Moves, layout: TraitLayout, items: Sequence[str]) -> tuple[list[Features], list[Features]]:
    """Of each row, and of each item in each row. An item is only ever "this" or "other", so all share one scorer."""
    of_row, of_item = [Features() for _ in moves.round], [Features() for _ in moves.round for _ in items]
    names = [[_singular(word) for word in tokens(label_key(item))] for item in items]
    lookback, rows = Lookback(moves), np.argsort(moves.round, kind="stable")
    owns, anyones = (lookback.earlier(keys, rows, _REACH, rows >= 0) for keys in (lookback.seat, lookback.episode))
    seats, named, counts = lookback.seat.tolist(), defaultdict[int, set[int]](set), Counter[int]()
    for row, own, earlier in zip(rows.tolist(), owns[:, 0].tolist(), anyones.tolist(), strict=True):
        partner = next((other for other in earlier if other < 0 or seats[other] != seats[row]), -1)
        text = " . ".join(filter(None, (moves.variables[name][row] for name in layout["texts"])))
        vector = meaning(layout["embedder"], text).tolist() if layout["embedder"] and text else []
        embedded = {f"meaning {index}": value for index, value in enumerate(vector)}
        of_row[row] |= _observed(moves, layout, row, own, partner)
        of_row[row] |= {SAYS + name: value for name, value in (phrases(text) | embedded).items()}
        words, marks = _marked(tokens(text), names)
        mentioned = list(dict.fromkeys(mark for mark in marks if mark >= 0))
        before, by_partner = named[seats[row]], named[seats[partner]] if partner >= 0 else set()
        counts[seats[row]] += 1
        for place, item in enumerate(mentioned):
            about = of_item[row * len(items) + item]
            about |= _around(words, marks, item) | {name: value / len(mentioned) for name, value in embedded.items()}
            about[f"({THIS} is named at place {place + 1} of {len(mentioned)})"] = 1
            about[f"({THIS} is one of {len(mentioned)} named in row {min(counts[seats[row]], 6)})"] = 1
            news = f"{_news(item, before)} to them, {_news(item, by_partner)} to the partner"
            about[f"({THIS} is named {'later' if place else 'first'}: {news})"] = 1
        before.update(mentioned)
    return of_row, of_item


def _observed(moves: Moves, layout: TraitLayout, row: int, own: int, partner: int) -> Features:
    features: Features = {}
    for name, scale in layout["numbers"].items():
        column = moves.variables[name]
        if np.isnan(now := column[row]):
            continue
        cuts, unit = scale["cuts"], scale["unit"]
        features[name] = min(max((now - scale["centre"]) / unit, -4), 4)
        features[f"{name} {_band(now, cuts)}"] = 1
        if own >= 0 and not np.isnan(step := now - column[own]):
            features[f"change in {name}"] = min(max(step / scale["step"], -4), 4)
            features[f"size of the change in {name}"] = min(abs(step) / scale["step"], 4)
            features[f"{name} {'rises' if step > 0 else 'falls' if step else 'stays'}"] = 1
        if partner >= 0 and not np.isnan(theirs := column[partner]):
            features[f"distance from the partner's last {name}"] = min(abs(now - theirs) / unit, 4)
            features[f"{name} {_band(now, cuts)} after the partner's {_band(theirs, cuts)}"] = 1
    for name in layout["labels"]:
        column = moves.variables[name]
        if label := column[row][:60]:
            features[f"{name} = {label}"] = 1
            for whose, earlier in (("their own", own), ("the partner's", partner)):
                features[f"{name} = {label} after {whose} {column[earlier][:60] if earlier >= 0 else 'nothing'}"] = 1
    return features


def _band(value: float, cuts: Sequence[float]) -> str:
    place = bisect_left(cuts, value)
    return f"up to {cuts[place]:g}" if place < len(cuts) else f"above {cuts[-1]:g}"


def _singular(word: str) -> str:
    return word.removesuffix("s") if len(word) > 3 else word


def _marked(words: list[str], names: Sequence[list[str]]) -> tuple[list[str], list[int]]:
    """The words, with each item's name as one, and for each word the item that it names, or -1."""
    stems, merged, marks, place = [_singular(word) for word in words], [], [], 0
    while place < len(words):
        whole = [item for item, name in enumerate(names) if name and stems[place : place + len(name)] == name]
        item = max(whole, key=lambda item: len(names[item]), default=-1)
        merged.append(words[place])
        marks.append(item if whole else _abbreviated(stems[place], names))
        place += len(names[item]) if whole else 1
    return merged, marks


def _abbreviated(stem: str, names: Sequence[list[str]]) -> int:
    """The one item whose name begins or ends with this word, as "deadline" ends with "line"."""
    if len(stem) < _SHORTEST_STEM:
        return -1
    found = [item for item, name in enumerate(names) if name and (name[0].startswith(stem) or name[-1].endswith(stem))]
    return found[0] if len(found) == 1 else -1


def _around(words: list[str], marks: list[int], item: int) -> Features:
    """The words in the sentences that name the item. Nearer ones count for more."""
    words = [word if mark < 0 else THIS if mark == item else OTHER for word, mark in zip(words, marks, strict=True)]
    sentence = list(accumulate((int(word in ".!?。") for word in words), initial=0))
    places = [place for place, word in enumerate(words) if word == THIS][:_MOST_MENTIONS]
    features: Features = {THIS: 1, f"({THIS} is named again)": float(np.log(len(places)))}
    for here in places:
        start, end = bisect_left(sentence, sentence[here]), min(bisect_left(sentence, sentence[here] + 1), len(words))
        for place in (*range(start, here), *range(here + 1, end)):
            name = f"{words[place]} … {THIS}" if place < here else f"{THIS} … {words[place]}"
            features[name] = max(features.get(name, 0), _FADING ** (abs(place - here) - 1))
        for size in (2, 3):
            for place in range(max(start, here - size + 1), min(here, end - size) + 1):
                features[" ".join(words[place : place + size])] = _PHRASE
        for place in range(max(start, here - _REACH), here - 1):
            features[f"{words[place]} … {words[here - 1]} {THIS}"] = _CLAUSE
        others = [place for place in range(start, end) if words[place] == OTHER]
        start = max([start, *(place + 1 for place in others if place < here)])
        end = min([end, *(place for place in others if place > here)])
        for place in range(start, end):
            for size in (1, 2) if place + 1 < end else (1,):
                features[f"{' '.join(words[place : place + size])} (near {THIS})"] = _CLAUSE
    return features


def _news(item: int, named: set[int]) -> str:
    return "known" if item in named else "new" if named else "the first"
