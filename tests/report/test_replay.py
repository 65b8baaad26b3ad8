"""A game in the report, round by round, in Chromium at two widths."""

import json
import re
from functools import cache

import pytest
from playwright.sync_api import expect

from som_agents import backtest, play, run
from tests.support.models import ScriptedModel
from tests.support.reports import without_charts

pytestmark = pytest.mark.slow

NASTY = "=1</script><img src=x onerror=alert(1)>|*$\\"


@cache
@without_charts()
def played(spec, agent, opponent):
    """Once for both widths."""
    return play(spec, agent, opponent, model=ScriptedModel() if "entropy" in agent else None)


def game(results, index=0, round=""):
    return f"#game/{results.matches()[index]['id']}/{round}"


@pytest.mark.parametrize("spec", ["guess-average:rounds=3,seats=2", "negotiation:rounds=3"])
def test_an_opponents_prediction_stands_beside_the_move_that_it_was_scored_on(visit, spec):
    """It makes no call, so only the stored moves tell whether it had seen the agent's move of the same round."""
    results = played(spec, "random" if "guess" in spec else "firm:concedes=0", "strategist:llm=false")
    made_in = 2 if "guess" in spec else 1
    predicted = results.moves().query(f"seat == 1 and round == {made_in}").iloc[0]["predictions"]["P1"]
    page = visit(results, game(results, round=2))
    expect(page.locator(".moves .own .predicted")).to_contain_text(
        str(predicted) if "guess" in spec else f"price {predicted['price']}"
    )


def test_a_graph_grows_in_place_by_keyboard(visit, tournament):
    page = visit(tournament)
    page.locator(".matrix:visible a").nth(1).press("Enter")
    expect(page.get_by_role("heading", name="som against k-level")).to_be_focused()
    page.locator(".games:visible a").first.press("Enter")
    places = []
    for frame in tournament.growth(tournament.games().query("agent == 'som'")["match"].iloc[0]):
        expect(page.locator("#round-label")).to_have_text(f"Round {frame.round}" if frame.round else "After the game")
        nodes = page.locator(".graph").first.locator("g")
        titles = [re.split(r" ×|\n|:", title)[0] for title in nodes.locator("title").all_text_contents()]
        heights = nodes.locator("rect").evaluate_all("boxes => boxes.map(box => box.getAttribute('y'))")
        assert set(titles) == {*frame.graph["observations"], *frame.graph["hidden"], "action"}
        places.append(dict(zip(titles, heights, strict=True)))
        page.keyboard.press("ArrowRight")
    assert len(places[0]) < len(places[-1])
    assert all(places[-1][name] == y for name, y in places[-2].items() if name in places[-1])


def test_k_level_shows_every_level_and_the_strategist_all_of_its_weight_and_its_plan(visit, tournament):
    page = visit(tournament, game(tournament))
    expect(page.locator(".levels:visible th")).to_have_text([f"level {level}" for level in (4, 3, 2, 1)])
    lowest = tournament.moves().iloc[0]["decision"]["trace"]["levels"]["1"]
    expect(page.locator(".levels:visible tr").last.locator("b")).to_have_text([str(p["action"]) for p in lowest])

    page = visit(tournament, game(tournament, -1, 2))
    trace = tournament.moves().query("seat == 0 and round == 2").iloc[-1]["decision"]["trace"]
    rest = 1 - sum(trace["forecasts"]["P2"]["weights"].values())
    assert rest > 0.01
    expect(page.locator(".weights").first.locator("tr").last).to_have_text(
        re.compile(rf"all lighter ones\s*{rest:.0%}")
    )
    expect(page.locator(".plan tbody tr").first.locator("td")).to_have_text(
        [str(step["P1"]) for step in trace["plan"]["line"]]
    )


def test_the_strategist_shows_its_distribution_and_when_and_why_it_thought(visit, server):
    results = play("guess-average:rounds=4,seats=3", "strategist", "monotrend-var", model="m", base_url=server.url)
    traces = [decision["trace"] for decision in results.moves().query("seat == 0")["decision"]]
    thought = [
        number for number, trace in enumerate(traces, 1) if any(t["thought"] for t in trace["thinking"].values())
    ]
    page = visit(results, game(results, round=thought[-1]))
    expect(page.locator(".thought a")).to_have_text(list(map(str, thought)))
    expect(page.locator(".thinking")).to_contain_text(traces[thought[-1] - 1]["thinking"]["P2"]["why"])
    assert page.locator(".distribution .mass").count() > 1 and page.locator(".distribution .actual").count() == 2


def test_a_negotiation_reads_as_offers_and_not_as_json(visit, negotiation):
    page = visit(negotiation, game(negotiation, round=2))
    offer = negotiation.moves().query("round == 2").iloc[0]["action"]
    expect(page.locator(".moves td b").first).to_contain_text(f"offer: delivery {offer['delivery']}, price")
    expect(page.locator(".players .private").last).to_contain_text("Your limit is")
    expect(page.locator(".replies")).to_contain_text("P2's likeliest replies")
    expect(page.locator(".weights caption", has_text="P2's price")).to_be_visible()
    assert "{" not in page.locator("#round").inner_text()


def test_a_backtest_shows_each_prediction_beside_the_recorded_action(visit, backtested):
    page = visit(backtested)
    page.locator(".matrix:visible a").last.click()
    expect(page.get_by_role("heading", name="same as last time predicting who")).to_be_visible()
    page.locator(".games:visible tr", has_text="south").get_by_role("link").click()
    expect(page.locator("#round-label")).to_have_text("Round 2")
    expect(page.locator(".moves tbody th")).to_have_text(["Ann", "Bo"])
    expect(page.locator(".moves td b")).to_have_text(["28", "27"])
    expect(page.locator(".moves .predicted")).to_have_text(["18", "17"])


def test_undercover_shows_words_and_roles_from_the_first_round_and_keeps_joined_text(visit, undercover):
    page = visit(undercover, game(undercover))
    seats = undercover.matches()[0]["seats"]
    expect(page.locator(".moves .role")).to_have_text([seat["role"] for seat in seats])
    words = page.locator(".players .private").all_inner_texts()
    assert len(words) == 3 and len(set(words)) == 2
    assert words[0] in page.locator(".call pre").evaluate_all("texts => texts.map(t => t.textContent).join()")
    assert page.locator(".moves td b").first.text_content() == "می\u200cروم 👩\u200d👩\u200d👧"
    page.locator("#game-cell").click()
    expect(page.locator(".seats:visible tbody tr")).to_contain_text(["direct", "random", "random"])
    expect(page.locator(".seats:visible")).to_contain_text("undercover ×")


def test_boards_branches_and_retrieved_examples(visit):
    agent = "entropy-cot:context=entropy,encoder=raw,databases=1,depth=2"
    results = played("tic-tac-toe", agent, "random")
    page = visit(results, game(results, round=results.moves().query("seat == 0").iloc[0]["round"]))
    expect(page.locator(".board.large .move")).to_have_text("X")
    expect(page.locator(".board.small").first).to_be_visible()
    expect(page.locator(".tree .node").first).to_contain_text("H ")
    chosen = results.moves().query("seat == 0").iloc[0]["action"]
    expect(page.locator(".node.chosen")).to_contain_text(re.compile(rf"\({chosen[0]}, {chosen[1]}\)\s+played"))
    expect(page.locator("#round summary", has_text=re.compile("^(values|thresholds)$"))).to_have_count(0)


def test_a_default_matrix_game_is_whole_and_marks_what_noise_flipped(visit):
    results = played("matrix:noise=0.1", "rule:formula='C'", "random")
    flipped = results.moves().query("seat == 0 and action == 'D'").iloc[-1]["round"]
    page = visit(results, game(results, round=flipped))
    expect(page.locator("#slider")).to_have_attribute("max", "200")
    expect(page.locator(".moves .own")).to_contain_text("D noise: it chose C")


def test_ten_seats_stand_in_their_natural_order(visit):
    results = played("guess-average:seats=10,rounds=1", "strategist:llm=false", "strategist:llm=false")
    headings = visit(results, game(results)).locator(".moves thead th", has_text=re.compile(r"P\d+ predicted"))
    expect(headings).to_have_text([f"P{seat} predicted" for seat in range(1, 11)])


def test_a_negative_move_lies_left_of_zero_and_a_round_has_the_logs_date(visit):
    margins = [("Ann", -6), ("Bo", 5)]
    log = [{"date": f"2024-03-0{day}", "who": who, "margin": value} for day in (1, 2) for who, value in margins]
    results = backtest(log, actor="who", action="margin", round="date")
    page = visit(results, game(results))
    expect(page.locator("#round-label")).to_have_text("2024-03-02")
    bars = page.locator(".track i:not(.zero, .guess)").evaluate_all(
        "bars => bars.map(b => [b.style.left, b.style.width])"
    )
    assert bars == [["0%", "54.5%"], ["54.5%", "45.5%"]]


def test_a_reply_of_several_lines_keeps_them(visit):
    model = ScriptedModel(script=lambda *_: {"reasoning": "First this.\nThen that.", "answer": 7})
    results = play("guess-average:rounds=1", "cot", "random", model=model)
    page = visit(results, game(results))
    page.locator(".call summary").click()
    assert all("First this.\nThen that." in page.locator(part).inner_text() for part in ("blockquote", ".reply"))


DRAG = """(slider, steps) => {
    for (let step = 0; step < steps; step++) {
        slider.value = step % 100 + 1;
        slider.dispatchEvent(new Event("input"));
    }
}"""


def test_the_round_survives_a_long_drag_and_a_reload(visit, long_games):
    page = visit(long_games, game(long_games))
    expect(page.locator("#round-label")).to_have_text("Round 1")
    # More changes than the 200 in ten seconds after which Chromium ignores a page.
    page.locator("#slider").evaluate(DRAG, 261)
    expect(page).to_have_url(re.compile("/61$"))
    # And a reload before the address has caught up.
    page.locator("#slider").evaluate(DRAG, 42)
    page.reload()
    expect(page.locator("#round-label")).to_have_text("Round 42")


def test_a_long_game_keeps_its_end_and_a_late_fault_and_names_the_rest(visit, long_games):
    page = visit(long_games, game(long_games, -1, 110))
    expect(page.get_by_role("alert")).to_contain_text("no round 110")
    expect(page.locator("#game-cut")).to_contain_text("leaves out 28 of its later rounds")
    page.locator("#game .faults a").click()
    expect(page.locator("#round .warning")).to_have_text("It was empty.")
    page.get_by_label("Next round").click()
    expect(page.locator("#round-label")).to_have_text("Round 130")


def test_text_from_models_and_users_stays_text(visit):
    def script(prompt, schema):
        return {"reasoning": f"{NASTY}\x1b[2J", "answer": NASTY} if "What is your clue" in prompt else None

    agents = [f"cot:label={json.dumps(NASTY)}"]
    model = ScriptedModel(script=script)
    results = run(title=NASTY, game="undercover", agents=agents, opponents="random", games=1, model=model)
    page = visit(results)
    expect(page.get_by_role("heading", level=1)).to_have_text(NASTY)
    expect(page.locator(".matrix:visible tbody th")).to_have_text(NASTY)
    visit(results, game(results))
    expect(page.locator(".moves td b").first).to_have_text(NASTY)
    expect(page.locator("blockquote")).to_contain_text(NASTY)
    assert page.locator("img[src=x]").count() == 0
