"""The report's main path, in Chromium at two widths. The other browser tests are slow."""

from playwright.sync_api import expect


def test_from_the_matrix_to_a_round_and_a_prompt_with_every_seats_predictions(visit, tournament):
    page = visit(tournament)
    expect(page.locator(".matrix:visible")).to_contain_text("paper 0.82")
    page.locator(".matrix:visible a").first.click()
    page.locator(".games:visible").get_by_role("link", name="Game 1").click()
    page.get_by_label("Next round").click()
    moves = tournament.moves().query("round == 2").head(3)
    expect(page.locator(".moves td b")).to_have_text([str(action) for action in moves["action"]])
    predicted = [str(made.get(player, "")) for player in moves["player"] for made in moves["predictions"]]
    expect(page.locator(".moves .predicted")).to_have_text(predicted)
    page.locator(".call summary", has_text="move").first.click()
    expect(page.locator(".call[open]")).to_contain_text("Round 2 of 3")
    page.go_back()
    expect(page.get_by_role("heading", name="Deep against k-level")).to_be_visible()
