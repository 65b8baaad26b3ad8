"""A buyer's negotiations with a supplier who cares most about time, which costs the buyer little."""

from langgraph.store.memory import InMemoryStore

from som_agents.games import Number, Offer, View
from som_agents.graphs import Consultant, strategist

MOVE = Offer({"price": Number(200, 400), "days": Number(2, 30)})


def gain(terms):
    return 350 - terms["price"] - 1.5 * (terms["days"] - 2)


def worth(terms):
    return 0.3 * (terms["price"] - 200) / 200 + 0.7 * (terms["days"] - 2) / 28


def offer(price, days, **more):
    return {"kind": "offer", "price": price, "days": days, **more}


def buyer(model=None, **options):
    agent = strategist(model, **{"llm": model is not None, "utility": gain} | options)
    return Consultant(agent, store=InMemoryStore())


def view(moves=(), *, episode="order", rounds=4, opener="us", apart=False, legal=MOVE, **fields):
    """The moves alternate, two in a round or each `apart` in its own."""
    order = ["us", "acme"] if opener == "us" else ["acme", "us"]
    history = [
        {"round": (i if apart else i // 2) + 1, "player": order[i % 2], "action": move} for i, move in enumerate(moves)
    ]
    return View(
        rules="We buy a part.",
        seat="us",
        players={"us": {"legal": legal}, "acme": {"legal": legal}},
        history=history,
        options={"rounds": rounds * (1 + apart)} if rounds else {},
        episode=episode,
        **{"to_move": ["us"]} | fields,
    )


def firm(turn, ours):
    """It takes anything worth 0.75, and always asks for everything, which shows nothing of its weights."""
    return {"kind": "accept"} if ours and worth(ours) >= 0.75 else offer(400, 30)


def conceder(turn, ours):
    """Its demand falls from 1 to 0.55 in four turns. It concedes on both issues alike."""
    demand = 1 - 0.15 * turn
    if ours and worth(ours) >= demand:
        return {"kind": "accept"}
    return offer(round(200 + 200 * demand), round(2 + 28 * demand))


def negotiate(consultant, supplier, episode, *, turns=4, last_view=True, **how):
    """Our gain, and the moves."""
    moves, we_open = [], how.get("opener", "us") == "us"
    while len(moves) < 2 * turns and (not moves or moves[-1]["kind"] == "offer"):
        if len(moves) % 2 != we_open:
            moves.append(consultant.consult(view(moves, episode=episode, **how))["action"])
        else:
            moves.append(supplier(len(moves) // 2, moves[-1] if moves else None))
    if last_view:
        consultant.consult(view(moves, episode=episode, to_move=[], **how))
    return gain(moves[-2]) if moves[-1]["kind"] == "accept" else 0, moves
