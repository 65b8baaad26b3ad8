"""The demo's first part, which needs no model: three bidders follow secret rules, and the search finds them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

from rich.text import Text

from som_agents.cli.console import stdout
from som_agents.games import SurvivalAuction
from som_agents.games.rule_player import rule
from som_agents.games.scripted import random_move
from som_agents.graphs.som import drawing, rule_graph
from som_agents.graphs.som.knowledge import GraphData
from som_agents.opponents.contract import State
from som_agents.opponents.rules import Rule, RuleForecaster
from som_agents.results.tables import plain, table

SECRETS = {
    "P2": "0.3 * balance if our_last_bid <= 150 else 0.9 * balance",
    "P3": "min(0.8 * last_top_bid, 250)",
    "P4": "0.5 * our_last_bid + 40 * dry_days + 30",
}
NOISE, ROUNDS = 0.03, 24
_US, _HEALTH = "P1", 500
_SECONDS_IN_TERMINAL, _SECONDS_IN_PICTURE, _ROUNDS_AT_REST = 0.3, 0.6, 14
_WIDTH, _HEADER, _LINE = 810, 34, 24


@dataclass(frozen=True)
class Round:
    number: int
    bids: dict[str, int]
    predictions: dict[str, int]
    rules: dict[str, Rule]
    """Those known after it."""


def watch(seed: int = 0) -> Iterator[Round]:
    """One game, in which everyone has the health to last. We bid at random, and only watch."""
    game = SurvivalAuction(seats=len(SECRETS) + 1, rounds=ROUNDS, health=_HEALTH, max_health=_HEALTH)
    scripts = {_US: random_move} | {player: rule(formula=text, noise=NOISE) for player, text in SECRETS.items()}
    forecaster, states = RuleForecaster(), {player: State() for player in SECRETS}
    while game.to_move():
        view = game.view(_US)
        forecasts = {player: forecaster.forecast(view, player, state) for player, state in states.items()}
        bids = {player: scripts[player](game.view(player), 10 * seed + seat) for seat, player in enumerate(scripts)}
        for event in game.step(bids)[1:]:
            forecaster.update(view, event, states[event["player"]])
        found = {player: rules["bid"] for player, state in states.items() if (rules := forecaster.rules(state))}
        yield Round(view.round, bids, {player: made.values[0] for player, made in forecasts.items() if made}, found)


def show_rules(picture: Path) -> None:
    stdout.rule(plain("1. Code finds three secret rules. No LLM takes part", "bold"), align="left")
    stdout.print(
        plain(
            f"Four players bid for water. P2, P3 and P4 each follow a secret formula, with {NOISE:.0%} noise. "
            "We are P1 and bid at random. After each round a search looks for the formulas, whose parts are the "
            "[hidden nodes] of a causal graph. Each bid has our prediction beside it.\n"
        )
    )
    rounds: list[Round] = []
    for latest in watch():
        stdout.print(_bids(latest))
        for line in _changes(rounds[-1].rules if rounds else {}, latest.rules):
            stdout.print(line)
        rounds.append(latest)
        time.sleep(_SECONDS_IN_TERMINAL * stdout.is_terminal)
    rows = [[player, secret, _found(rounds[-1], player)] for player, secret in SECRETS.items()]
    stdout.print()
    stdout.print(table(f"After {ROUNDS} rounds", ["player", "secret rule", "found rule"], rows))
    picture.parent.mkdir(parents=True, exist_ok=True)
    picture.write_text(animation(rounds), encoding="utf-8")
    stdout.print(plain(f"Watch the graph grow: {picture}\n"), soft_wrap=True)


def _bids(latest: Round) -> Text:
    line = Text.assemble(plain(f"Round {latest.number:>2}", "bold"), f"   {_US} {latest.bids[_US]:>4}")
    for player in SECRETS:
        bid, predicted = latest.bids[player], latest.predictions.get(player)
        style = "dim" if predicted is None else "green" if abs(predicted - bid) <= 0.1 * bid else "red"
        line.append(f"    {player} {bid:>4} ").append(f"({'?' if predicted is None else predicted})".ljust(6), style)
    return line


def _changes(before: dict[str, Rule], after: dict[str, Rule]) -> Iterator[Text]:
    """The graph of each opponent whose rule now has other parents or parts."""
    for player in SECRETS:
        old, new = before.get(player), after.get(player)
        if old and not new:
            yield plain(f"  {player}: no rule found", "blue")
        elif new and (not old or _outline(old) != _outline(new)):
            *parts, whole = new.formula.parts()
            line = plain(f"  {player}: ", "blue")
            for part in parts:
                line.append(plain(f"[{part.text}] ", "bold blue"))
            yield line.append(plain(f"{'→ ' * bool(parts)}bid = {whole.text}", "blue"))


def _outline(found: Rule) -> tuple[set[str], int]:
    return set(found.parents), len(found.formula.parts())


def _found(latest: Round, player: str) -> str:
    return latest.rules[player].text if player in latest.rules else "no rule found"


def animation(rounds: list[Round]) -> str:
    """An SVG that plays the rounds in turn, and rests on the last. Where nothing moves, it shows the last."""
    graphs = [_graph(each) for each in rounds]
    drawn = [drawing.to_svg(graph).replace(' style="max-width:100%;height:auto"', "") for graph in graphs]
    heights = [int(svg.partition('viewBox="')[2].partition('"')[0].split()[3]) for svg in drawn]
    top, ticks = _HEADER + heights[-1], len(rounds) + _ROUNDS_AT_REST
    height, seconds = top + _LINE * (len(SECRETS) + 1), ticks * _SECONDS_IN_PICTURE
    styles, frames = ["@media(prefers-reduced-motion){g{animation:none!important}}"], []
    for index, (each, svg) in enumerate(zip(rounds, drawn, strict=True)):
        is_last = each is rounds[-1]
        start, end = 100 * index / ticks, 100 if is_last else 100 * (index + 1) / ticks
        styles.append(
            f"@keyframes r{index}{{0%{{opacity:0}}{start:.2f}%{{opacity:1}}{end:.2f}%,100%{{opacity:0}}}}"
            f"#r{index}{{opacity:{int(is_last)};animation:r{index} {seconds:.1f}s step-end infinite}}"
        )
        graph = svg.replace("<svg ", f'<svg y="{_HEADER}" height="{heights[-1]}" ', 1)
        found = "".join(
            _text(_WIDTH // 2 + 15, top + _LINE * row, _found(each, p), "#1d5fa8") for row, p in enumerate(SECRETS, 1)
        )
        title = f'<text x="20" y="24" font-size="15" font-weight="600">Round {each.number} of {len(rounds)}</text>'
        frames.append(f'<g id="r{index}">{graph}{title}{found}</g>')
    secrets = [_text(20, top + _LINE * row, f"{p}: {text}") for row, (p, text) in enumerate(SECRETS.items(), 1)]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" role="img" '
        'font-family="system-ui,sans-serif" fill="#1c2430"><title>Three secret rules, and the rules found</title>'
        f'<style>{"".join(styles)}</style><rect width="{_WIDTH}" height="{height}" rx="8" fill="#fff"/>'
        + "\n".join(frames)
        + '<g font-size="12" fill="#5d6877">'
        + f'<text x="20" y="{top + 2}">secret rule, played with {NOISE:.0%} noise</text>'
        + f'<text x="{_WIDTH // 2 + 15}" y="{top + 2}">rule found from the bids</text></g>{"".join(secrets)}</svg>\n'
    )


def _graph(latest: Round) -> GraphData:
    # A rule without parts gets a node all the same, so that its edges have an owner.
    summaries = [
        rule_graph.summary(found, "bid", player, field=len(found.formula.parts()) == 1)
        for player, found in latest.rules.items()
    ]
    # The picture has its own table of the rules, in place of the graph's captions.
    return {**rule_graph.joined(summaries, [*SurvivalAuction().variables(_US), "our_last_bid"]), "rules": []}


def _text(x: int, y: int, text: str, colour: str = "#1c2430") -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}" font-size="12.5">{escape(text)}</text>'
