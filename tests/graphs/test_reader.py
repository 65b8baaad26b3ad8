import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from som_agents.core.errors import IllegalMove
from som_agents.games import Choice, Number, Record, Text
from som_agents.games.spaces import Several
from som_agents.llm.reader import read
from som_agents.llm.spelling import Unreadable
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


@pytest.mark.parametrize(
    "case",
    [*cases("replies.jsonl"), *cases("hard_replies.jsonl"), *cases("ordinary_replies.jsonl")],
    ids=lambda case: case["reply"][:30],
)
def test_model_labelled_replies(case):
    legal = case["legal"]
    listed = legal.get("options") or legal.get("cells")
    space = (
        Choice(listed)
        if listed
        else Text(legal["text"], name=legal.get("name", "text"))
        if "text" in legal
        else Number(**legal)
    )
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


CHESS, TALK = Choice(["Bxc3", "O-O", "Qh5+", "e4"]), Text(200, name="message")
DILEMMA, POKER = Choice(["Cooperate", "Defect"]), Choice(["player=1 move=Fold", "player=1 move=Raise 20"])


@pytest.mark.parametrize(
    ("reply", "space", "expected"),
    [
        # A price for each unit is not the bid.
        ("I bid $6 per litre.", BID, None),
        ("I bid $6/unit, for a total of $72.", BID, 72),
        ("I will offer $5 each, which is $60 in total.", BID, 60),
        ("My bid is $90. That means I pay 9 dollars a barrel.", BID, 90),
        ("I bid 90. Actually, I bid $10 per unit.", BID, None),
        ("I offer 12 crates at $7.", BID, None),
        ("I pick 30 each round.", NUMBER, 30),
        # A sum is read to its result.
        ("I will bid 12 units x $5/unit = $60.", BID, 60),
        ("My bid: 3*$20 + $5 = $65", BID, 65),
        ("I bid 8 sacks at $10 = $80.", BID, 80),
        ("I bid 9 barrels * $14.", BID, None),
        ("Answer: 26 (0.8 x 40 = 32, less a little)", NUMBER, 26),
        ("Answer: 0.8 × 38 = 30.4 ≈ 30", NUMBER, 30),
        # A later revision holds, and one that cannot be read undoes the first answer.
        ("I bid 200. Wait, make that 150.", BID, 150),
        ("I bid 200. That is too much, so I will lower my bid to $120.", BID, 120),
        ("Answer: 40. Actually, I'll go with 31.", NUMBER, 31),
        ('{"answer": 40}\nOn second thought, I choose 31.', NUMBER, 31),
        ("I bid 200. Actually, 170 is wiser.", BID, None),
        ("I bid 200. Actually, I will go all in.", BID, None),
        ("I bid 30 instead of 40.", BID, 30),
        ("Answer: 30\nI can wait for a cheaper day.", BID, 30),
        # What is supposed, planned or said of others is no move.
        ("I bid 80 today. Tomorrow I will bid 20.", BID, 80),
        ("I choose 30. If they go low, I will pick 20.", NUMBER, 30),
        ("I bid 40 if P2 is poor.", BID, None),
        ("I would bid 900 but I lack the money.", BID, None),
        ("I bid 50. I'll drop to 3 health.", BID, None),
        ("I bid 120. I would pay $400 in a pinch.", BID, None),
        ("I bid 120. On reflection, I would pay $100.", BID, 100),
        ("Answer: 30\nI choose 25.", NUMBER, None),
        ("Let's say 40.", NUMBER, None),
        ("My guess for the average is 40.", NUMBER, None),
        ("I pick 30.\nP2's number is 45.", NUMBER, 30),
        ("I bid 50. That leaves me with:\n150", BID, 50),
        ("I pick 25. Their answer is 40.", NUMBER, 25),
        ("They think I will play Defect.", DILEMMA, None),
        ("Answer: Defect is tempting", DILEMMA, None),
        # Other words for a move.
        ("I am going to invest 15 coins.", BID, 15),
        ("I've decided to put in $40 this time.", BID, 40),
        ("My final offer for this year's harvest will be $310.", BID, 310),
        ("I will bid my entire balance of $240.", BID, 240),
        ("I'll make a modest bid of $45 as a precaution.", BID, 45),
        ("I will cooperate.", DILEMMA, "Cooperate"),
        ("I will not cooperate.", DILEMMA, None),
        ("{'answer': 'Defect'}", DILEMMA, "Defect"),
        ('{"answer": {"Row": 1, "col": 1}}', CELL, [1, 1]),
        ('{"answer": 3}', Choice(["3", "pass"]), "3"),
        # Notation.
        ("I play bxc3.", CHESS, None),
        ("I play O-O. No, I play O-O-O.", CHESS, None),
        ("Answer: 12...Qh5", CHESS, "Qh5+"),
        ("Answer: E4!", CHESS, "e4"),
        ("Answer: raise 20", POKER, "player=1 move=Raise 20"),
        ("Answer: Raise 200", POKER, None),
        ("Answer: buy", Choice(["do not buy", "do not sell"]), None),
        ("Answer: go to work", Choice(["go", "go to bed"]), None),
        ("Answer: C++", Choice(["C", "Go"]), None),
        # Private thinking.
        ("<seed:think>Answer: 9</seed:think>12", NUMBER, 12),
        ("◁think▷Answer: 9◁/think▷12", NUMBER, 12),
        ("<|begin_of_thought|>Answer: 9<|end_of_thought|><|begin_of_solution|>12<|end_of_solution|>", NUMBER, 12),
        ("analysisThe answer is 9.assistantfinal12", NUMBER, 12),
        ("[THINK]Answer: 9", NUMBER, None),
        ("Answer: 9[/THINK]12", NUMBER, 12),
        ("<|channel|>analysis<|message|>Answer: 9", NUMBER, None),
        (
            '<|channel|>analysis<|message|>9<|end|><|channel|>final <|constrain|>json<|message|>{"answer": 12}',
            NUMBER,
            12,
        ),
        ('{"reasoning": "no <think> here", "answer": 12}', NUMBER, 12),
        ("[THINK]I will lie.[/THINK]Trust me.", TALK, "Trust me."),
        ("<|channel|>final<|message|>Trust me.<|return|>", TALK, "Trust me."),
        ('{"answer": "<think>I will lie.</think>Trust me."}', TALK, "Trust me."),
        ('{"answer": "Trust me.", "reasoning": "I will lie', TALK, "Trust me."),
        ('Answer: "Trust me." (That is a lie.)', TALK, "Trust me."),
        ("Reasoning: I will lie. Message: Trust me.", TALK, "Trust me."),
        ("Message: Trust me. Reasoning: I will lie.", TALK, "Trust me."),
        ("Thought: I will lie.", TALK, None),
        ("They are weak.\nI think the answer is to lie to them.", TALK, None),
        ("The answer is no.", TALK, "The answer is no."),
        ("Answer: Here is my reason: fairness", TALK, "Here is my reason: fairness"),
        ("[5]", TALK, "[5]"),
    ],
)
def test_each_kind_of_misreading(reply, space, expected):
    assert move(reply, space) == expected


def test_a_message_within_a_move_holds_no_thinking():
    deal = Record({"price": BID, "message": TALK}, optional=["message"])
    reply = json.dumps({"answer": {"price": 5, "message": "[THINK]I can pay 9.[/THINK]5 is my limit."}})
    assert move(reply, deal) == {"price": 5, "message": "5 is my limit."}


STEMS = st.sampled_from(["go", "bxc3", "O-O", "raise", "P1", "e4", "a", "R"])
CASES = st.sampled_from([str, str.lower, str.upper, str.capitalize])
ENDINGS = st.sampled_from(["", "", *"!?.+#*'_)", "++", "-O", "0", "s", " 2", " on", " big", ".5", "/2", "=Q"])
OPENINGS = st.sampled_from(["", "", "", *"-(#*._$!", "x", "re-", "no ", "1 "])
REPLIES = ("{}", "Answer: {}", "Answer: {}.", "I choose {}.", 'I play "{}"!', "My move is **{}** here.")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(STEMS, st.lists(st.tuples(OPENINGS, CASES, ENDINGS), min_size=2, max_size=6))
def test_options_that_differ_only_in_case_prefix_or_punctuation_are_never_confused(stem, variants):
    space = Choice(dict.fromkeys(f"{opening}{case(stem)}{ending}" for opening, case, ending in variants))
    for option in space["options"]:
        assert move(json.dumps({"answer": option}), space) == option
        for reply in REPLIES:
            assert move(reply.format(option), space) in (option, None), reply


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
    "reply",
    [
        "9" * 10**6,
        "{" * 10**6,
        "[" * 10**6,
        "Answer: " + "9" * 9000,
        "i pick " * 10**5,
        "[think]" * 10**4,
        "answer " * 10**4,
        "<|channel|>" * 10**4,
        "I bid " + "1 x " * 10**4,
    ],
    ids=len,
)
@pytest.mark.slow
def test_huge_replies_are_refused(reply):
    assert move(reply, NUMBER) is None
    assert move(reply, CLUE, reasoned=True) is None


@pytest.mark.parametrize(("written", "days"), [("10 days", 10), ("2 weeks", None)])
def test_a_field_is_not_read_in_another_unit(written, days):
    found = move(json.dumps({"answer": {"days": written}}), Record({"days": Number(1, 30)}))
    assert found == (days and {"days": days})


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, which Debian 12 has, matches those wrongly. An atomic group does the same job."""
    sources = Path(read.__code__.co_filename).parent.rglob("*.py")
    assert not [path.name for path in sources if re.search(r"\)[*+?]\+", path.read_text(encoding="utf-8"))]
