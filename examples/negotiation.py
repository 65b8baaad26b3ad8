"""A purchasing agent that bargains with suppliers, remembers each in SQLite, and shows what it knows of them.

Needs `pip install langgraph-checkpoint-sqlite`. The suppliers here are simulated: to start your own agent, replace
`ORDER`, `saving` and `ask_supplier`.

    python examples/negotiation.py                     # six orders from each supplier, and the page
    python examples/negotiation.py acme --orders 2     # goes on from what it learned of acme
    python examples/negotiation.py --model openai:gpt-4o   # a model reads their messages
    python examples/negotiation.py acme --forget
"""

import argparse
import operator
from pathlib import Path
from random import Random
from typing import Annotated, TypedDict
from uuid import uuid4

from jinja2 import Environment
from langgraph.graph import END, START, StateGraph
from langgraph.store.sqlite import SqliteStore

import som_agents
from som_agents.games import Number, Offer, View
from som_agents.graphs import Consultant, strategist

ORDER = Offer({"price": Number(200, 400), "days": Number(2, 30), "warranty": Number(0, 36)})
ROUNDS = 6


def saving(terms):
    """Dollars a unit over buying from stock, at $330 with a year's warranty, in two days. Never below 0 in a deal."""
    return 330 - terms["price"] - 2 * (terms["days"] - 2) + 2.5 * (terms["warranty"] - 12)


class Order(TypedDict):
    id: str
    supplier: str
    events: Annotated[list[dict], operator.add]
    decision: dict


def to_view(order: Order) -> View:
    """The application's own data, as the agent sees it. With nobody to move, it only learns how the talks ended."""
    return View(
        rules="We buy a part. In turn, each side offers a price, days to delivery and months of warranty, accepts the "
        "other's latest offer, or walks away.",
        seat="us",
        players={"us": {"legal": ORDER}, order["supplier"]: {"legal": ORDER}},
        history=order["events"],
        to_move=[] if is_over(order["events"]) else ["us"],
        options={"rounds": ROUNDS},
        episode=order["id"],
    )


def is_over(events):
    return len(events) == 2 * ROUNDS or any(event["action"]["kind"] != "offer" for event in events)


def purchasing_graph(consultant):
    def send(order: Order):
        move = {"round": len(order["events"]) // 2 + 1, "player": "us", "action": order["decision"]["action"]}
        if move["action"]["kind"] != "offer":
            return {"events": [move]}
        reply = ask_supplier(order["supplier"], [*order["events"], move])
        return {"events": [move, {**move, "player": order["supplier"], "action": reply}]}

    graph = StateGraph(Order).add_node("consult", consultant.node(to_view)).add_node(send)
    graph.add_edge(START, "consult").add_edge("send", "consult")
    graph.add_conditional_edges("consult", lambda order: END if is_over(order["events"]) else "send", ["send", END])
    return graph.compile()


# The simulated suppliers: secret weights for price, days and warranty, a limit, a style and an opening remark.
SUPPLIERS = {
    "acme": ((0.25, 0.6, 0.15), 0.62, "boulware", "Delivery time is what hurts us. Rush jobs upset the whole plant."),
    "borealis": ((0.3, 0.1, 0.6), 0.55, "firm", "Warranty claims nearly sank us last year."),
    "cobalt": ((0.65, 0.2, 0.15), 0.45, "mirror", "Our margins are thin, so it all comes down to the price."),
}


def ask_supplier(name, events):
    """The supplier's answer to our latest offer. A real application would send it an email, or call its API."""
    weights, limit, style, remark = SUPPLIERS[name]

    def worth(terms):
        shares = ((terms["price"] - 200) / 200, (terms["days"] - 2) / 28, 1 - terms["warranty"] / 36)
        return sum(map(operator.mul, weights, shares))

    ours, time = [worth(event["action"]) for event in events[::2]], (events[-1]["round"] - 1) / (ROUNDS - 1)
    conceded = {"boulware": (1 - limit) * time**3, "firm": 1, "mirror": max(ours) - ours[0]}[style]
    demand = max(limit, 0.97 - conceded)
    if ours[-1] >= demand:
        return {"kind": "accept"}
    rng = Random(repr(events))
    offers = [{issue: space.sample(rng) for issue, space in ORDER.issues.items()} for _ in range(2000)]
    counter = min((o for o in offers if worth(o) >= demand), key=worth, default=max(offers, key=worth))
    return {"kind": "offer", **counter, **({"message": remark} if len(events) == 1 else {})}


def outcome(events):
    if events[-1]["action"]["kind"] != "accept":
        return "no deal"
    terms = ORDER.terms(events[-2]["action"])
    said = "${price}, {days} days, {warranty} months of warranty".format(**terms)
    return f"{said}, in round {events[-1]['round']}. We save ${saving(terms):.2f} a unit"


def write_page(consultant, path):
    """What is known of each supplier and why, and how it would answer a few opening offers."""
    suppliers = []
    for name in SUPPLIERS:
        opening = to_view({"id": "the next order", "supplier": name, "events": []})
        trials = [
            {"price": 200, "days": 2, "warranty": 36} | change
            for change in ({"price": 330}, {"days": 30}, {"warranty": 0})
        ]
        trials += [{"price": 260, "days": 30, "warranty": 20}, {"price": 260, "days": 12, "warranty": 0}]
        suppliers.append(consultant.profile(name) | {"what_if": consultant.what_if(opening, trials)})
    template = Environment(autoescape=True).from_string(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    Path(path).write_text(
        template.render(suppliers=suppliers, issues=list(ORDER.issues), saving=saving), encoding="utf-8"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("supplier", nargs="?", choices=SUPPLIERS, help="by default, all")
    parser.add_argument("--orders", type=int, default=6)
    parser.add_argument("--model", help="reads their messages; code sets our terms and states them")
    parser.add_argument("--forget", action="store_true")
    parser.add_argument("--db", default="negotiation.db")
    parser.add_argument("--page", default="suppliers.html")
    args = parser.parse_args()

    model = som_agents.chat_model(args.model) if args.model else None
    with SqliteStore.from_conn_string(args.db) as store:
        store.setup()
        consultant = Consultant(strategist(model, llm=model is not None, utility=saving), store=store)
        graph = purchasing_graph(consultant)
        for name in [args.supplier] if args.supplier else SUPPLIERS:
            if args.forget:
                print(f"Memories of {name} deleted: {consultant.forget(name)}.")
                continue
            known = consultant.profile(name)
            print(f"{name}. Earlier orders: {known['evidence']['deals'] if known['known'] else 0}")
            for _ in range(args.orders):
                order = graph.invoke({"id": str(uuid4()), "supplier": name, "events": []}, {"recursion_limit": 100})
                print(f"  {outcome(order['events'])}.")
        write_page(consultant, args.page)
    print(f"What it knows of each supplier: {args.page}")


if __name__ == "__main__":
    main()
