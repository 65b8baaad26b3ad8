import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from som_agents.core.errors import BadInput, IllegalMove
from som_agents.games import Undercover
from som_agents.games.undercover import load_pairs
from tests.support.games import play_out


def give_clues(game):
    while len(game.to_move()) == 1:
        game.step({game.to_move()[0]: "a thing"})


def vote_out(game, target):
    give_clues(game)
    other = next(p for p in game.alive if p != target)
    game.step({p: other if p == target else target for p in game.alive})


def civilians(game):
    return [p for p in game.alive if p not in game.spies]


def test_two_rounds_of_clues_in_seat_order_then_one_vote():
    game = play_out(Undercover())
    assert [(e["round"], e["player"], e["kind"]) for e in game.history] == [
        (number, player, kind) for number, kind in enumerate(["clue", "clue", "vote"], 1) for player in game.players
    ]


def test_civilians_win_only_if_the_undercover_alone_has_most_votes():
    caught, missed, tied = Undercover(), Undercover(), Undercover()
    (spy,), civilian = caught.spies, civilians(caught)[0]
    vote_out(caught, spy)
    vote_out(missed, civilian)
    give_clues(tied)
    tied.step({"P1": "P2", "P2": "P3", "P3": "P1"})
    assert [game.metrics(civilian)["civilian_win_rate"] for game in (caught, missed, tied)] == [1, 0, 0]
    assert [game.metrics(spy)["undercover_win_rate"] for game in (caught, missed, tied)] == [0, 1, 1]
    assert caught.metrics(spy)["civilian_win_rate"] is None
    assert caught.view("P1")["mystery"]["answer"] == [spy]


def test_elimination_over_several_votes():
    game = Undercover(seats=7, undercovers=2, votes=4, rounds=1)
    for target in (civilians(game)[0], *game.spies):
        assert game.view("P1")["mystery"]["answer"] is None
        vote_out(game, target)
    assert game.to_move() == []
    assert game.metrics(civilians(game)[0])["win_rate"] == 1


@pytest.mark.parametrize("clue", ["I like ICE CREAM!", "ice-creams", "an icecream", "ice\u200b cream"])
def test_a_clue_may_not_contain_the_word(clue):
    game = next(
        game
        for seed in range(20)
        if (game := Undercover(words=[["ice cream", "sorbet"]]).new(seed)).secret_words["P1"] == "ice cream"
    )
    with pytest.raises(IllegalMove, match="must not contain"):
        game.step({"P1": clue})
    assert game.step({"P1": "sorbet"})[0]["action"] == "sorbet"


def test_no_vote_for_oneself():
    game = Undercover()
    give_clues(game)
    with pytest.raises(IllegalMove, match="P1 is not one of P2, P3"):
        game.step({"P1": "P1", "P2": "P1", "P3": "P1"})


def test_a_view_holds_only_its_own_word():
    game = Undercover(words=[["quince", "medlar"]])
    for player in game.players:
        seen = json.dumps(game.view(player))
        assert {word for word in ("quince", "medlar") if word in seen} == {game.secret_words[player]}


@given(st.integers(0, 999), st.integers(0, 20), st.integers(1, 2))
def test_look_ahead_agrees_with_the_game(seed, steps, rounds):
    game = play_out(Undercover(seats=5, votes=2, rounds=rounds).new(seed), seed, steps)
    if len(game.to_move()) == 1:
        (player,) = game.to_move()
        supposed = game.after(game.view(player), "hm")
        game.step({player: "hm"})
        real = game.view(player)
        assert (supposed.to_move, supposed.round, supposed.history) == (
            real.to_move,
            real.round,
            real.history,
        )
        assert [p["legal"] for p in supposed.players.values()] == [p["legal"] for p in real.players.values()]


def test_we_ship_sixty_pairs_of_different_words():
    words = [word for pair in load_pairs(None) for word in pair]
    assert len(set(words)) == len(words) >= 120


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_word_files_as_people_save_them(tmp_path, encoding, delimiter):
    text = 'Civilian,Undercover\r\ncafé, "tea house"\r\n\r\n,\r\nsun,moon,\r\n'.replace(",", delimiter)
    (tmp_path / "words.csv").write_bytes(text.encode(encoding))
    assert load_pairs(str(tmp_path / "words.csv")) == [["café", "tea house"], ["sun", "moon"]]


def test_a_bad_word_file_names_the_line(tmp_path):
    (tmp_path / "words.csv").write_text("sun,moon\nstar\n")
    with pytest.raises(BadInput, match="Line 2"):
        Undercover(words=str(tmp_path / "words.csv"))


@pytest.mark.parametrize(
    "header", ["Wort 1;Wort 2", "word_a;word_b", "Majority word;Minority word", "平民词;卧底词", "Sana 1;Sana 2"]
)
def test_a_word_files_header_is_no_pair(tmp_path, header):
    (tmp_path / "words.csv").write_text(f"{header}\nApfel;Birne\nspy;civilian\n", encoding="utf-8")
    assert load_pairs(str(tmp_path / "words.csv")) == [["Apfel", "Birne"], ["spy", "civilian"]]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("苹果,梨\n咖啡,茶", "gbk"),
        ("貓,狗", "big5"),
        ("りんご,なし", "cp932"),
        ("사과,배", "cp949"),
        ("кофе,чай", "cp1251"),
        ("μήλο,αχλάδι", "cp1253"),
        ("żaba,ropucha\nłódź,kajak", "cp1250"),
        ("café,thé", "mac_roman"),
        ("maçã,limão", "cp1252"),
        ("l’été,5 €", "cp1252"),
    ],
)
@pytest.mark.parametrize("before", ["", "sun,moon\n"])
def test_a_word_file_in_an_old_code_page_is_never_misread(tmp_path, before, text, encoding):
    (tmp_path / "words.csv").write_bytes((before + text).encode(encoding))
    try:
        pairs = load_pairs(str(tmp_path / "words.csv"))
    except BadInput as error:
        assert "Save it as UTF-8" in str(error)
    else:
        assert pairs == [line.split(",") for line in (before + text).splitlines()]
