import json
import math
from functools import cache, partial
from itertools import product
from pathlib import Path
from random import Random

import pytest

import som_agents
from som_agents.core.errors import BadInput
from som_agents.games import Choice, Negotiation, Number, Offer
from som_agents.graphs import Forecast, Forecaster, direct, k_level, som, strategist, tot
from som_agents.graphs.strategist.memory import profile_in
from tests.support.embeddings import WordEmbeddings
from tests.support.models import ScriptedModel
from tests.support.purchasing import buyer, conceder, firm, gain, negotiate, offer, view, worth


def best_gain(limit):
    deals = (offer(price, days) for price in range(200, 401) for days in range(2, 31))
    return max(gain(terms) for terms in deals if worth(terms) >= limit)


@cache
def experienced():
    # Only an offer that is poor for us, and so has to be taken back, shows that this supplier cares little for price.
    consultant = buyer(retract=True)
    return consultant, [negotiate(consultant, firm, deal)[0] for deal in range(1, 9)]


def test_it_learns_from_refusals_and_acceptances_alone_what_to_trade():
    consultant, gains = experienced()
    assert gains[-1] >= 0.85 * best_gain(0.75)
    profile = consultant.profile("acme")
    top = profile["priorities"][0]
    assert (profile["top_priority"], top["issue"], top["wants"]) == ("days", "days", 30)
    assert top["low"] < top["weight"] < top["high"]
    assert profile["evidence"]["deals"] == 8
    assert all(worth(taken["terms"]) >= 0.75 for taken in profile["evidence"]["accepted"])
    assert json.loads(json.dumps(profile, allow_nan=False)) == profile


def test_a_what_if_tells_offers_apart_and_changes_no_memory():
    consultant, _ = experienced()
    before, now = consultant.recall("acme"), view([offer(200, 2), offer(400, 30)], episode="next")
    mean, generous, accept, walk = consultant.what_if(now, [offer(200, 2), offer(300, 30), "accept", "walk"])
    assert mean["acceptance"] < 0.05 < 0.9 < generous["acceptance"]
    assert [each["replies"]["acme"][0]["action"] for each in (mean, generous)] == [offer(400, 30), {"kind": "accept"}]
    assert sum(reply["chance"] for reply in mean["replies"]["acme"]) == pytest.approx(1, abs=0.01)
    assert (generous["gain"], accept["value"], walk["value"]) == (8, -92, 0)
    assert mean["value"] > 3 * generous["value"]
    assert consultant.recall("acme") == before


def test_before_any_deal_a_better_offer_for_them_is_likelier_to_be_taken():
    chances = [each["acceptance"] for each in buyer().what_if(view(), [offer(200, 2), offer(330, 20), offer(400, 30)])]
    assert chances[0] < 0.1 < chances[1] < 0.6 < chances[2]


def test_the_decision_is_the_best_of_the_what_ifs_and_repeats():
    consultant, now = buyer(), view([offer(200, 2), offer(400, 30), offer(210, 20), offer(370, 26)])
    decision = consultant.consult(now)
    others = [offer(price, days) for price in range(200, 351, 30) for days in (2, 16, 30)]
    chosen, *rest = consultant.what_if(now, [decision["action"], *others])
    assert chosen["value"] == decision["trace"]["value"] >= 0.99 * max(each["value"] for each in rest)
    assert consultant.consult(now) == decision


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    [{"apart": True}, {"opener": "acme"}, {"opener": "acme", "apart": True}, {"last_view": False}, {"rounds": None}],
    ids=str,
)
def test_it_makes_good_deals_however_they_are_logged(how):
    consultant = buyer()
    gains = [negotiate(consultant, conceder, deal, **how)[0] for deal in range(1, 4)]
    assert gains[-1] >= 0.8 * best_gain(0.55)


def test_it_learns_from_logged_deals_and_from_a_last_view_without_legal_moves():
    consultant, moves = buyer(), [offer(200, 2), offer(400, 30), offer(250, 30), {"kind": "accept"}]
    consultant.consult(view(moves, episode=1, to_move=[]))
    consultant.consult(view(moves[:2], episode=2))
    consultant.consult(view(moves, episode=2, to_move=[], legal=None))
    evidence = consultant.profile("acme")["evidence"]
    assert (evidence["replies"], evidence["acceptances"]) == (4, 2)
    assert evidence["accepted"][0]["terms"] == {"price": 250, "days": 30}


def test_with_the_last_word_it_takes_a_small_gain_and_never_a_loss():
    def last_move(price):
        return buyer().consult(view([offer(price, 2)], opener="acme", rounds=1))["action"]

    assert last_move(320) == {"kind": "accept"}
    assert gain(last_move(351)) >= 0


@pytest.mark.parametrize("seed", range(12))
def test_it_never_offers_or_accepts_less_than_no_deal(seed):
    rng = Random(seed)
    kinds = [Number(0, 10), Number(0, 1, whole=False), Choice(["a", "b", "c"]), Number(5, 5), Choice(range(50))]
    legal = Offer({f"issue {i}": rng.choice(kinds) for i in range(rng.randint(1, 4))})

    def utility(terms):
        return Random(repr((seed, sorted(terms.items())))).uniform(-1, 0.1 * (seed % 4) - 0.05)

    theirs = Offer(legal.issues, kinds=["offer"]).sample(rng)
    now = view([theirs], opener="acme", rounds=rng.choice([1, 3, 100, None]), legal=legal)
    move = buyer(utility=utility).consult(now)["action"]
    assert legal.allows(move)
    assert move["kind"] == "walk" or utility(legal.terms(theirs if move["kind"] == "accept" else move)) >= 0


def test_it_keeps_to_private_legal_moves_and_to_terms_that_are_not_ruled_out():
    narrow = Offer({"price": Number(240, 260), "days": Number(2, 30)}, kinds=["offer", "walk"])
    consultant = buyer(utility=lambda terms: gain(terms) if terms["days"] < 10 else -math.inf)
    move = consultant.consult(view([offer(200, 2), offer(200, 3)], private={"legal": narrow}))["action"]
    assert narrow.allows(move)
    assert move["days"] < 10


def test_it_accepts_nothing_outside_its_private_legal_moves():
    def last_move(days):
        limits = {"legal": Offer({"price": Number(200, 400), "days": Number(2, 10)})}
        return buyer().consult(view([offer(210, days)], opener="acme", rounds=1, private=limits))

    assert last_move(10)["action"] == {"kind": "accept"}
    assert last_move(11)["action"]["kind"] == "offer"
    assert "their offer is ruled out" in last_move(11)["reasoning"]


def test_it_expects_talks_to_end_where_they_always_have():
    consultant = buyer()
    moves = [move for price in (400, 398, 392, 382, 368) for move in (offer(200, 2), offer(price, 30))]
    for deal in range(3):
        consultant.consult(view(moves, episode=deal, rounds=None, to_move=[]))
    early, last = (consultant.what_if(view(moves[:n], rounds=None), [offer(200, 2)])[0] for n in (2, 8))
    assert last["value"] < 0.2 * early["value"]


def test_an_offer_that_made_it_walk_away_is_expected_to_again():
    consultant, insult = buyer(), offer(200, 2)
    for deal in range(1, 4):
        consultant.consult(view([insult, {"kind": "walk"}], episode=deal, to_move=[]))
        consultant.consult(view([offer(240, 16), offer(400, 30), "walk"], episode=-deal, to_move=[]))
    assert consultant.what_if(view(), [insult])[0]["replies"]["acme"][0]["action"] == {"kind": "walk"}
    assert worth(consultant.consult(view())["action"]) > 0.15


@pytest.mark.parametrize(
    ("utility", "cause"),
    [
        (lambda terms: terms["cost"], "^The utility raised KeyError: 'cost', for the terms"),
        (lambda terms: math.nan if terms["price"] == 333 else 1, '^The utility gave NaN for .*"price": 333'),
        (lambda terms: None, "^The utility gave None"),
        (lambda terms: math.inf, "^The utility gave inf"),
    ],
)
def test_a_broken_utility_is_named(utility, cause):
    with pytest.raises(BadInput, match=cause):
        buyer(utility=utility).consult(view())


@pytest.mark.parametrize(
    ("now", "cause"),
    [
        (view([offer(200, 2), offer(400, 30, colour="red")]), "'colour', which is not one of the issues"),
        (view([{"kind": "acept"}], opener="acme"), "^The move of acme in round 1 .* has a kind among offer, accept"),
        (view(legal=Number(1, 5)), "legal moves are an Offer"),
    ],
)
def test_a_view_that_is_no_sound_negotiation_is_named(now, cause):
    with pytest.raises(BadInput, match=cause):
        buyer().consult(now)


@pytest.mark.parametrize(
    ("moves", "cause"),
    [([offer(200, 2), offer(100, 2)], 'Move 2 .*"price"'), (["accept"], "no offer to accept"), (offer(200, 2), "list")],
)
def test_a_bad_what_if_is_named(moves, cause):
    with pytest.raises(BadInput, match=cause):
        buyer().what_if(view(), moves)


def test_without_a_utility_it_forecasts_and_says_what_it_lacks_to_move():
    consultant, now = buyer(utility=None), view([offer(200, 2), offer(400, 30)])
    mean, generous = consultant.what_if(now, [offer(200, 2), offer(400, 30)])
    assert mean["value"] is None
    assert mean["acceptance"] < 0.1 < 0.6 < generous["acceptance"]
    with pytest.raises(BadInput, match="Give it a utility or a model"):
        consultant.consult(now)


def test_a_large_space_is_sampled_and_the_decision_says_so():
    legal = Offer({f"term {i}": Number(0, 10**9) for i in range(20)})
    decision = buyer(utility=lambda terms: 1e10 - sum(terms.values())).consult(view(legal=legal))
    assert decision["trace"]["sampled"]
    assert "It sampled" in decision["reasoning"]
    assert not buyer().consult(view())["trace"]["sampled"]


def test_a_users_forecaster_changes_the_offer():
    class TakesWeeks(Forecaster):
        prior = 1e6

        def forecast(self, view, opponent, state):
            takes = bool(view.history) and view.history[-1]["action"]["days"] >= 14
            return Forecast([{"kind": "accept"} if takes else offer(400, 30)])

    trace = buyer(forecasters=[TakesWeeks()]).consult(view(rounds=1))["trace"]
    assert trace["bargaining"]["acceptance"] > 0.95
    assert trace["value"] > 110


def test_memory_survives_a_store_that_reorders_keys():
    agent, moves = strategist(llm=False, utility=gain), [offer(200, 2), offer(400, 30), offer(210, 20), offer(370, 26)]
    memory = agent.invoke({"view": view(moves[:2])})["memory"]
    stored = json.loads(json.dumps(memory, sort_keys=True, allow_nan=False))
    assert agent.invoke({"view": view(moves), "memory": stored}) == agent.invoke(
        {"view": view(moves), "memory": memory}
    )


@pytest.mark.slow
def test_it_plays_the_game_with_the_games_own_utility():
    results = som_agents.play("negotiation:rounds=6,issues=2", agent="strategist:llm=false", vs="time-based", games=4)
    assert results.to_dict()["cells"][0]["metrics"]["share_of_best"]["mean"] > 0.5


def test_an_offer_that_is_refused_in_silence_counts_as_refused_and_uses_up_a_round():
    consultant, history = buyer(), []
    for round in (1, 2, 3):
        now = view(rounds=3).replace(
            history=[{"id": i, "kind": "move", "variables": {}, **e} for i, e in enumerate(history)]
        )
        decision = consultant.consult(now)
        history.append({"round": round, "player": "us", "action": decision["action"]})
    assert consultant.profile("acme")["evidence"]["replies"] == 2
    assert decision["trace"]["line"] == []


def test_the_stored_format_opens():
    memory = json.loads((Path(__file__).parents[1] / "data" / "negotiation-memory-v1.json").read_text())
    assert profile_in(memory, "acme")["priorities"][0]["issue"] == "days"
    move = strategist(llm=False, utility=gain).invoke({"view": view(episode="new", rounds=1), "memory": memory})
    assert worth(move["decision"]["action"]) >= 0.75


def test_a_learned_trait_model_reads_messages_with_no_llm(tmp_path):
    rng, rows = Random(0), ["talk,turn,who,message,order"]
    for talk, who in product(range(60), "AB"):
        top, other = rng.sample(["price", "days"], 2)
        rows += [f"{talk},{1 + (who == 'B')},{who},We really need {top}.,{top} > {other}"]
    (log := tmp_path / "talks.csv").write_text("\n".join(rows))
    som_agents.learn(log, actor="who", trait="order", episode="talk", round="turn").save(tmp_path / "model.json")
    for top in ("price", "days"):
        consultant = buyer(load=tmp_path / "model.json")
        consultant.consult(view([offer(400, 30, message=f"We really need {top}.")], opener="acme"))
        profile = consultant.profile("acme")
        assert (profile["top_priority"], profile["evidence"]["said"]["reader"]) == (top, "a learned model")
        assert profile["priorities"][0]["chance_top"] > 0.7


def test_in_later_deals_it_pays_a_little_to_find_out_unless_told_not_to():
    decisions = []
    for explore in (True, False):
        consultant = buyer(explore=explore)
        consultant.consult(view([offer(200, 2), offer(400, 30), offer(300, 30), "accept"], episode=1, to_move=[]))
        decisions.append(consultant.consult(view([offer(200, 2), offer(400, 30)], episode=2)))
    assert ["what the reply will show" in decision["reasoning"] for decision in decisions] == [True, False]
    assert decisions[0]["trace"]["value"] < decisions[1]["trace"]["value"]


@pytest.mark.parametrize("method", [direct, k_level, tot, partial(som, embedder=WordEmbeddings(), k=1), strategist])
def test_a_model_driven_method_plays_the_game(method):
    game, agent, memory = Negotiation(), method(ScriptedModel()), {}
    for _ in range(2):
        result = agent.invoke({"view": game.view("P1"), "memory": memory})
        assert game.legal("P1").allows(result["decision"]["action"])
        game.step({"P1": {"price": 200, "delivery": 2, "warranty": 36}})
        game.step({"P2": {"price": 400, "delivery": 30, "warranty": 0, "message": "No."}})
        memory = result["memory"]
