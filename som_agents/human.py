"""A person at the terminal, as a player."""

import sys
import threading
from typing import Any

from som_agents.core.concurrency import on_own_thread
from som_agents.core.errors import IllegalMove
from som_agents.core.safe_text import printable
from som_agents.games import Record, View
from som_agents.graphs.agent import Agent, AgentState, Update, decide, unseen, view_of
from som_agents.graphs.building import build_agent
from som_agents.llm import reader, transcript
from som_agents.llm.calls import HUMAN, Reply, Request
from som_agents.llm.context import current_context
from som_agents.llm.faults import ModelUnusable
from som_agents.llm.spelling import Unreadable

_keyboard = threading.Lock()


def human() -> Agent:
    """You, at the terminal."""

    async def ask(state: AgentState) -> Update:
        view = view_of(state)
        news = [view["rules"]] * state["new_game"] + transcript.round_lines(unseen(state))
        briefing = "\n".join(["", *news, transcript.situation_text(view), transcript.seat_text(view)])

        async def send() -> Reply:
            return Reply(await on_own_thread(lambda: _converse(view, briefing)), model=HUMAN)

        # Through the journal, so that a resumed game does not ask for the same move again.
        request = Request(HUMAN, [("user", briefing)], Record({"answer": view.legal}))
        journal = current_context().get("journal")
        reply = await (journal.reply(HUMAN, request, send) if journal else send())
        return decide(state, action=read_move(reply.text, view))

    return build_agent(HUMAN, None, act=[ask])


def read_move(typed: Any, view: View) -> Any:
    """The legal move that a person means. Raises `Unreadable` or `IllegalMove`."""
    if not isinstance(typed, str):
        return reader.convert(typed, view.legal)
    if typed.lstrip().startswith("{"):
        return reader.read(typed, view.legal)
    words = typed.split()
    is_spaced_cell = view.legal["kind"] == "choice" and len(words) == 2 and all(word.isdigit() for word in words)
    return reader.convert(", ".join(words) if is_spaced_cell else typed, view.legal)


def _converse(view: View, briefing: str) -> str:
    """Ask until the move is legal. It talks on standard error, which leaves the output to --json."""
    with _keyboard:
        print(printable(briefing), file=sys.stderr)
        while True:
            print(printable(f"Your {view.legal.name} ({view.legal.describe()}): "), end="", file=sys.stderr, flush=True)
            if not (typed := sys.stdin.readline()):
                raise ModelUnusable("The input ended before the game did.")
            try:
                read_move(typed.strip(), view)
            except (Unreadable, IllegalMove) as error:
                print(printable(f"That cannot be played: {error}."), file=sys.stderr)
            else:
                return typed.strip()
