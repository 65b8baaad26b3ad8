"""Made-up logs whose rules are known."""

import numpy as np
import pandas as pd

COLUMNS = {"actor": "player", "action": "bid", "episode": "game", "round": "round"}


def auction_log(games=5, rounds=4, players=("Ann", "Bo"), *, noise=1.0, seed=0):
    """Everyone bids 40% of a balance, and a bit more when thirsty. The weather does not matter."""
    rng, rows = np.random.default_rng(seed), []
    for game in range(1, games + 1):
        for round in range(1, rounds + 1):
            for player in players:
                balance, thirst = int(rng.integers(100, 400)), int(rng.integers(3))
                bid = 0.4 * balance + 12 * thirst + rng.normal(0, noise)
                rows.append([game, round, player, balance, thirst, int(rng.integers(10, 30)), float(f"{bid:.2f}")])
    return pd.DataFrame(rows, columns=["game", "round", "player", "balance", "thirst", "weather", "bid"])


def market(lags, *, weeks=104, noise=0.1, inertia=0.0, seed=0):
    """Each shop follows our price by its slopes after 1, 2, … weeks, passes on half its cost, and runs promotions."""
    rng = np.random.default_rng(seed)
    cost = 6 + rng.normal(0, 0.05, weeks + 9).cumsum()
    ours = np.repeat(10 + rng.normal(0, 0.7, weeks + 9), rng.integers(1, 5, weeks + 9))[: weeks + 9] + 0.5 * (cost - 6)
    rows = []
    for shop, slopes in lags.items():
        price = 10.0
        for week in range(3, weeks + 9):
            aim = 7 + 0.5 * cost[week] + sum(slope * (ours[week - lag] - 10) for lag, slope in enumerate(slopes, 1))
            price, promo = inertia * price + (1 - inertia) * aim + rng.normal(0, noise), rng.random() < 0.15
            rows.append([week - 8, shop, ours[week], cost[week], promo, price - 1.4 * promo * (not inertia)])
    log = pd.DataFrame(rows, columns=["week", "shop", "our_price", "cost", "promo", "price"])
    return log[log.week > 0].round(2).sort_values("week", kind="stable", ignore_index=True)


def true_reaction(slopes, periods, inertia=0.0):
    """To a held change of 1 in our price."""
    found = [0.0]
    for period in range(periods):
        found.append(inertia * found[-1] + (1 - inertia) * sum(slopes[:period]))
    return np.array(found[1:])


def people_playing(games, rounds, *, seed=0):
    """Rock, paper, scissors between people who each have a step that they like after a win, a loss and a draw."""
    rng, rows = np.random.default_rng(seed), []
    for game in range(games):
        habits, moves = rng.dirichlet([1, 1, 1], (2, 3)) * 0.7 + [0, 0.2, 0.1], rng.integers(3, size=2)
        for round in range(1, rounds + 1):
            rows += [[game, round, f"{game}{'ab'[i]}", ["rock", "paper", "scissors"][moves[i]]] for i in (0, 1)]
            moves = [(moves[i] + rng.choice(3, p=habits[i, (moves[i] - moves[1 - i]) % 3])) % 3 for i in (0, 1)]
    return pd.DataFrame(rows, columns=["game", "round", "player", "bid"])


def talks(count, *, seed=0):
    """Each speaker now and then says what it needs most, or what it can do without."""
    rng, rows = np.random.default_rng(seed), []
    for talk in range(count):
        orders = {speaker: rng.permutation(["Price", "Delivery time", "Warranty"]) for speaker in "AB"}
        for turn, speaker in enumerate("ABABABAB", 1):
            first, _, last = (item.lower() for item in orders[speaker])
            lines = [f"We really need the {first}.", f"We can do without {last}.", "Thanks, I see."]
            rows.append([talk, turn, speaker, rng.choice(lines, p=[0.45, 0.45, 0.1]), " > ".join(orders[speaker])])
    return pd.DataFrame(rows, columns=["talk", "turn", "speaker", "message", "priorities"])


def layout_of(*numbers):
    """That of a model of a number which reads these observations."""
    return {"options": None, "numbers": numbers, "labels": {}, "texts": {}}
