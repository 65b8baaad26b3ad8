"""Deals with one supplier, an agent that writes down all that it learns, and the stores that keep its memory.

As a program, it is a second process of an application: each line of its input is a view to consult.
"""

import json
import sys
import time
from contextlib import contextmanager

from som_agents.games import Number, View
from som_agents.graphs import Consultant, build_agent, decide, unseen, view_of


def deal(episode, *quotes, **fields):
    players = {name: {"legal": Number(1, 500, name="quote")} for name in ("us", "acme")}
    history = [{"round": n, "player": "acme", "action": quote} for n, quote in enumerate(quotes, 1)]
    return View(
        **{"rules": "We buy a part.", "seat": "us", "players": players, "history": history} | fields, episode=episode
    )


def scribe(meanwhile=lambda: None):
    """Memory lists each event learned, and the episode's state lists its quotes. The trace shows that state."""

    async def note(state):
        memory, events = state["memory"], unseen(state)
        meanwhile()
        learned = [*memory.get("learned", []), *([view_of(state)["episode"], event["action"]] for event in events)]
        quotes = [*memory.get("episode_state", {}).get("scribe", []), *(event["action"] for event in events)]
        memory = {**memory, "learned": learned, "episode_state": {"scribe": quotes}}
        return {"memory": memory, **decide(state, trace={"quotes": quotes})}

    return build_agent("scribe", None, learn=[note], act=[])


@contextmanager
def open_store(address):
    if address.startswith("postgresql:"):
        from langgraph.store.postgres import PostgresStore as Store
    else:
        from langgraph.store.sqlite import SqliteStore as Store
    with Store.from_conn_string(address) as store:
        store.setup()
        if not address.startswith("postgresql:"):
            store.conn.execute("PRAGMA synchronous = OFF")
        yield store


if __name__ == "__main__":
    with open_store(sys.argv[1]) as shared:
        agent = scribe(lambda: time.sleep(0.002))
        for line in sys.stdin:
            namespace, views = json.loads(line)
            consultant = Consultant(agent, store=shared, namespace=(namespace,))
            print(json.dumps([consultant.consult(view)["trace"]["quotes"] for view in views]), flush=True)
