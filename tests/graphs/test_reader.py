import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from som_agents.core.errors import IllegalMove
from som_agents.games import Choice, Number, Record, Text
from som_agents.games.spaces import Several
from som_agents.graphs.llm.prose import Unreadable
from som_agents.graphs.llm.reader import read
from tests.support.data import cases

NUMBER, BID = Number(1, 100), Number(0, 1500, name="bid")
VOTE, CELL = Choice(["P1", "P3"], name="vote"), Choice([[0, 1], [1, 1], [2, 0]])
HAND, CLUE = Choice(["rock", "paper", "scissors"]), Text(30, name="clue")
OFFER = Record({"reply": Choice(["accept", "offer"]), "price": BID}, optional=["price"])


def move(reply, space, **how):
    try:
        return read(reply, space, **how)
    except (Unreadable, IllegalMove):
        return None


@pytest.mark.parametrize("case", cases("replies.jsonl"), ids=lambda case: case["reply"][:30])
def test_model_labelled_replies(case):
    legal = case["legal"]
    space = Number(**legal) if "min" in legal else Choice(legal.get("options") or legal["cells"])
    assert move(case["reply"], space) == case["move"]


@pytest.mark.parametrize(
    ("reply", "space", "expected"),
    [
        ('{"reasoning": "Answer: 50 is too high", "answer": 20}', NUMBER, 20),
        ('{"answer": 40}\nNo, wait.\nAnswer: 31', NUMBER, 31),
        ('{"Answer": "$35"}', BID, 35),
        ('{"bid": 35}', BID, 35),
        ("{'answer': 35}", NUMBER, 35),
        ('{"reasoning": "low", "answer": 35', NUMBER, 35),
        ("<answer>12</answer>", NUMBER, 12),
        ("The answer is 12, as 15 was too high.", NUMBER, 12),
        ("### Answer\n12", NUMBER, 12),
        ("Answer: 0.8 * 40 = 32", NUMBER, 32),
        ("Answer: 26 because the target was 32", NUMBER, 26),
        ("Answer: 26 - just under the target", NUMBER, 26),
        ("Answer: I'll go with 18.", NUMBER, 18),
        ("Answer: one hundred and twenty", BID, 120),
        ("Answer: 250 dollars", BID, 250),
        ("I will bid $60 to beat their 55.", BID, 60),
        ("I'm bidding 75 today.", BID, 75),
        ("My bid for day 3 is $90.", BID, 90),
        ("I choose 30. If I pick 50, I lose.", NUMBER, 30),
        ("I pick 30. I choose this because it is low.", NUMBER, 30),
        ("I won't pick 50; 20 is my choice.", NUMBER, 20),
        ("The mean was 40.\n\n**32**", NUMBER, 32),
        ("32\n\nThat is 80% of 40.", NUMBER, 32),
        ("Maybe 60.</think>28", NUMBER, 28),
        ("I choose 20 this round, 5 below the last target.", NUMBER, 20),
        ("Answer: 30, 32", NUMBER, None),
        ("Answer: 30 to 35", NUMBER, None),
        ("Answer: 30–35", NUMBER, None),
        ("Answer: between 30 and 35", NUMBER, None),
        ("Answer: 30 (or 31)", NUMBER, None),
        ("Answer: 3/4", NUMBER, None),
        ("Answer: 1e2", NUMBER, None),
        ("Answer: 30,5", NUMBER, None),
        ("Answer: 80%", NUMBER, None),
        ("Answer: −5", NUMBER, None),
        ("Answer: 0.8 x 40", NUMBER, None),
        ("Answer: 20\nAnswer: 150", NUMBER, None),
        ('{"answer": true}', NUMBER, None),
        ('{"answer": NaN}', NUMBER, None),
        ("The last target was 32.", NUMBER, None),
        ("Last round I bid 40.", BID, None),
        ("Should I bid 40?", BID, None),
        ("I will not bid 40.", BID, None),
        ("I pick one of the low numbers.", NUMBER, None),
        ("I bid 5 more than P2.", BID, None),
        ("10\n20\n30", NUMBER, None),
        ("I vote for Player 3, not P1.", VOTE, "P3"),
        ("Vote: p1", VOTE, "P1"),
        ("I vote P1. On reflection, I vote for P2.", VOTE, None),
        ("Answer: P1 or P3", VOTE, None),
        ("P1 and P3 both sound odd.", VOTE, None),
        ("They like rock, so I play Paper!", HAND, "paper"),
        ("Answer: rocket", HAND, None),
        ('{"answer": "(2, 0)"}', CELL, [2, 0]),
        ('{"answer": [1, 1]}', CELL, [1, 1]),
        ("I play (1,1) to block (2,0).", CELL, [1, 1]),
        ("Answer: (0,1) or (1,1)", CELL, None),
        ("Answer: (1, 1, 1)", CELL, None),
        ('Clue: "It is round"', CLUE, "It is round"),
        ("My word is sun.\nAnswer: It is hot", CLUE, "It is hot"),
        ("My word is sun.\nIt is hot", CLUE, None),
        ('{"reasoning": "mine is sun', CLUE, None),
        ('{"answer": {"reply": "Offer", "price": "$1,200"}}', OFFER, {"reply": "offer", "price": 1200}),
        ('{"reply": "accept"}', OFFER, {"reply": "accept", "price": None}),
        ('{"answer": {"price": 3}}', OFFER, None),
        ('{"answer": [3, "4"]}', Several(NUMBER, 1, 3), [3, 4]),
        ("Answer: 3", Several(NUMBER, 1, 3), [3]),
    ],
)
def test_other_replies(reply, space, expected):
    assert move(reply, space) == expected


def test_reasoning_is_never_played_as_text():
    assert move("Mine is sun, so: hot", CLUE, reasoned=True) is None


@given(
    st.text(),
    st.sampled_from(["", "Answer: ", "I pick ", '{"answer": ']),
    st.sampled_from([BID, VOTE, CELL, CLUE, OFFER]),
)
def test_any_reply_gives_a_legal_move_or_none(text, opening, space):
    value = move(opening + text, space)
    assert value is None or space.check(value) == value


@given(st.text(), st.integers(1, 100))
def test_reasoning_never_changes_a_json_answer(reasoning, number):
    assert move(json.dumps({"reasoning": reasoning, "answer": number}), NUMBER) == number


@pytest.mark.parametrize(
    "reply", ["9" * 10**6, "{" * 10**6, "[" * 10**6, "Answer: " + "9" * 9000, "i pick " * 10**5], ids=len
)
def test_huge_replies_are_refused(reply):
    assert move(reply, NUMBER) is None
