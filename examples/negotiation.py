"""A seller's graph that consults SOM, and remembers each buyer in SQLite across restarts.

Needs `pip install langgraph-checkpoint-sqlite`. Each command is one conversation, with the buyer's offers:

    python examples/negotiation.py acme 60 70 78
    python examples/negotiation.py acme 62 71      # SOM starts from what it learned of acme
    python examples/negotiation.py acme --forget
"""

import argparse
import operator
from typing import Annotated, TypedDict
from uuid import uuid4

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.sqlite import SqliteStore

import som_agents
from som_agents.games import Choice, Number, Record, Text, View
from som_agents.graphs import Consultant, OpponentModel

SELLER, LIST_PRICE, FLOOR = "seller", 100, 75


class Talks(TypedDict):
    buyer: str
    moves: Annotated[list[dict], operator.add]
    decision: dict


def move_form(lowest, kinds=("accept", "reject", "offer")):
    fields = {"kind": Choice(kinds), "price": Number(lowest, LIST_PRICE), "message": Text(80)}
    return Record(fields, optional=["price", "message"], name="move")


def to_view(talks: Talks) -> View:
    """The application's own data, as an agent sees it."""
    buyer, history, latest = talks["buyer"], [], {SELLER: LIST_PRICE, talks["buyer"]: None}
    for index, move in enumerate(talks["moves"]):
        known = {"asking_price": latest[SELLER], "last_offer": latest[buyer]}
        history.append({"round": index // 2 + 1, "variables": known, **move})
        latest[move["player"]] = move["action"]["price"] or latest[move["player"]]
    now = {"variables": {"asking_price": latest[SELLER], "last_offer": latest[buyer]}, "legal": move_form(1)}
    # The floor is enforced by the legal moves, whatever the model may think of an offer.
    allowed = move_form(FLOOR) if latest[buyer] >= FLOOR else move_form(FLOOR, ["reject", "offer"])
    return View(
        rules=f"A seller and a buyer bargain over a machine listed at {LIST_PRICE}. In turn, each accepts the "
        "other's last offer, rejects it, or offers a price with a message.",
        seat=SELLER,
        players={SELLER: now, buyer: now},
        history=history,
        to_move=[SELLER],
        private={"notes": "Sell as high as you can.", "legal": allowed},
        secrets=True,
    )


def reply(talks: Talks):
    action = talks["decision"]["action"]
    if action["kind"] != "offer" or action["price"] is None:
        action = {**action, "kind": "accept" if action["kind"] == "accept" else "reject", "price": None}
    return {"moves": [{"player": SELLER, "action": action}]}


def negotiate(graph, buyer, offers):
    thread = {"configurable": {"thread_id": str(uuid4())}}
    for price in offers:
        offer = {"player": buyer, "action": {"kind": "offer", "price": price, "message": None}}
        talks = graph.invoke({"buyer": buyer, "moves": [offer]}, thread)
        answer = talks["moves"][-1]["action"]
        print(
            f"{buyer} offers {price}.\n  Expected next: {talks['decision']['predictions'].get(buyer)}\n  We: {answer}"
        )
        if answer["kind"] == "accept":
            break


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("buyer", nargs="?", default="acme")
    parser.add_argument("offers", nargs="*", type=int, default=[60, 70])
    parser.add_argument("--forget", action="store_true")
    parser.add_argument("--db", default="negotiation.db")
    args = parser.parse_args()

    with SqliteStore.from_conn_string(args.db) as store:
        store.setup()
        consultant = Consultant(som_agents.make_agent("som:k=2"), store=store)
        if args.forget:
            print(f"Memories of {args.buyer} deleted: {consultant.forget(args.buyer)}.")
            return
        memory = consultant.recall(args.buyer)
        print(f"Known of {args.buyer}: {OpponentModel.from_memory(memory) if memory else 'nothing'}")
        builder = StateGraph(Talks).add_sequence([("consult", consultant.node(to_view)), reply])
        negotiate(builder.add_edge(START, "consult").compile(InMemorySaver()), args.buyer, args.offers)


if __name__ == "__main__":
    main()
