"""Small made-up logs, each of a kind that is easy to get wrong. Each function gives its files' rows by suffix."""

from datetime import date, datetime, timedelta

import numpy as np


def walk(rng, start, step, length):
    return start + rng.normal(0, step, length).cumsum()


def steps(rng, level, spread, chance, length):
    """A price that is drawn anew with this chance in each period, and otherwise stays."""
    drawn = np.where(rng.random(length) < chance, np.arange(length), 0)
    return rng.normal(level, spread, length).round(2)[np.maximum.accumulate(drawn)]


def table(prices, **shared):
    """One row for each week and shop."""
    return [
        {"week": week + 1, "shop": shop, **{name: each[week] for name, each in shared.items()}, "price": own[week]}
        for week in range(len(next(iter(prices.values()))))
        for shop, own in prices.items()
    ]


def split(rows, column, last):
    return {"": [row for row in rows if row[column] <= last], "_test": [row for row in rows if row[column] > last]}


def day(number):
    return (date(2024, 1, 1) + timedelta(days=int(number))).isoformat()


def frozen(rng):
    """Three shops never moved, and then do."""
    prices = {f"S{n}": steps(rng, 3, 0.4, 0.15, 90) for n in range(1, 7)}
    for shop in ("S1", "S2", "S3"):
        prices[shop][:62] = prices[shop][0]
        prices[shop][62:] += 1
    return split(table(prices, cost=walk(rng, 2, 0.02, 90)), "week", 60)


def walks(rng):
    """Random walks and placebo columns."""
    placebos = {f"placebo_{n}": walk(rng, 50, 1, 52) for n in range(1, 5)}
    prices = {f"S{n}": walk(rng, 20, 0.3, 52) + rng.normal(0, 0.3, 52) for n in range(1, 21)}
    return {"": table(prices, our_price=walk(rng, 20, 0.3, 52), **placebos)}


def ceiling(rng):
    """Noise that happens to lie under our price."""
    theirs, ours = rng.uniform(9, 10, 80), rng.uniform(10, 11, 80)
    theirs[10], ours[10], ours[-1] = 9.2, 9.7, 10.2
    return {"": table({"S1": theirs}, our_price=ours)}


def sticky(rng):
    """Each shop copies our price in one week of five."""
    ours, prices = steps(rng, 20, 1.5, 0.2, 150), {f"S{n}": [20.0] for n in range(1, 5)}
    for own in prices.values():
        for week in range(1, 150):
            own.append(ours[week - 1] + rng.normal(0, 0.1) if rng.random() < 0.2 else own[-1])
    return {"": table(prices, our_price=ours)}


def products(rng):
    """Three products at different prices."""
    rows = []
    for product, level in (("small", 4), ("medium", 9), ("large", 15)):
        ours = level * steps(rng, 1, 0.04, 0.4, 52)
        prices = {"Noise": level * rng.normal(1, 0.04, 52), "Follower": np.roll(ours, 1) + rng.normal(0, 0.05, 52)}
        rows += [{"product": product, **row} for row in table(prices, our_price=ours)]
    return {"": rows}


def drift(rng):
    """The noise doubles in the test file."""
    size = np.where(np.arange(200) < 100, 0.2, 0.4)
    return split(table({f"S{n}": 20 + size * rng.normal(size=200) for n in range(1, 7)}), "week", 100)


def share(rng):
    """Each firm bids its own share of the reserve."""
    shares, rows = rng.uniform(0.9, 0.99, 30), []
    for number in range(250):
        reserve = int(round(10 ** rng.uniform(5, 7), -3))
        for firm in rng.choice(30, 3, replace=False):
            discount = rng.uniform(0.05, 0.2) if rng.random() < 0.15 else rng.normal(0, 0.005)
            bid = int(round(reserve * (shares[firm] - discount), -2))
            rows.append({"date": day(3 * number), "firm": f"F{firm:02d}", "reserve": reserve, "bid": bid})
    return split(rows, "date", day(3 * 149))


def groups(rng):
    """Groups of four, in which each follows the others' mean."""
    rows = []
    for group in range(1, 31):
        given = rng.integers(0, 21, 4)
        for number in range(1, 11):
            rows += [
                {"group": group, "round": number, "person": f"G{group}{seat}", "contribution": int(each)}
                for seat, each in zip("abcd", given, strict=True)
            ]
            given = (1 + 0.9 * (given.sum() - given) / 3 + rng.normal(0, 1.5, 4)).round().clip(0, 20)
    return {"": rows}


def opening(rng):
    """Each person has a usual first move."""
    rows, other = [], {"cooperate": "defect", "defect": "cooperate"}
    for game in range(12):
        for person in range(60):
            partner, plan = "none", ("cooperate", "defect")[person % 2]
            for number in (1, 2, 3):
                move = other[plan] if rng.random() < 0.03 else plan
                where = {"episode": 60 * game + person + 1, "round": number, "person": f"P{person:02d}"}
                rows.append({**where, "partner_last": partner, "move": move})
                partner = plan = str(rng.choice([*other]))
    return split(rows, "episode", 60 * 8)


def events(rng):
    """A row only when a price changes."""
    rows, lead, standing = [], 20.0, {}
    for number in range(700):
        wanted = {f"S{n}": round(lead - 0.1 * n, 2) for n in range(1, 4) if rng.random() < 0.1}
        if number == 0 or rng.random() < 0.07:
            lead = wanted["Lead"] = round(rng.normal(20, 1.5), 2)
        wanted |= {f"Other{n}": round(rng.normal(20, 0.1), 2) for n in range(1, 4) if rng.random() < 0.3}
        rows += [{"date": day(number), "shop": s, "price": p} for s, p in wanted.items() if standing.get(s) != p]
        standing |= wanted
    return split(rows, "date", day(524))


def gaps(rng):
    """Missing rows."""
    ours = rng.normal(20, 1.5, 101).round(2)
    ours[98:100] = 22, 18
    prices = {f"S{n}": 2 + 0.8 * np.roll(ours, 1) + rng.normal(0, 0.1, 101) for n in range(1, 7)}
    rows = [row for row in table(prices, our_price=ours) if row["week"] > 98 or rng.random() > 0.05]
    log = [row for row in rows if 1 < row["week"] <= 100 and (row["week"], row["shop"]) != (100, "S1")]
    return {"": log, "_next": [row for row in rows if row["week"] == 101]}


def jitter(rng):
    """Each day's times lie seconds apart."""
    lead, rows = rng.normal(20, 1.5, 120), []
    prices = {"Lead": lead} | {f"S{n}": np.roll(lead, 1) - 0.1 * n + rng.normal(0, 0.1, 120) for n in range(1, 6)}
    for row in table(prices):
        time = datetime(2024, 1, 1, 6) + timedelta(days=row.pop("week"), seconds=int(rng.integers(60)))
        rows.append({"time": time.isoformat(" "), **row})
    return split(sorted(rows, key=lambda row: row["time"]), "time", day(91))


def placeholder(rng):
    """0 or -1 stands for no price."""
    prices = {f"S{n}": walk(rng, 20, 0.3, 81) for n in range(1, 7)}
    found = {}
    for name, mark in (("_zero", 0), ("_minus", -1)):
        rows = table(prices)
        for row in rows[:-12]:
            row["price"] = mark if rng.random() < 0.04 else row["price"]
        rows[-12]["price"] = mark
        found[name] = rows[:-6]
    return found | {"_next": rows[-6:]}


def weekday(rng):
    """A weekly pattern in daily prices."""
    prices = {f"S{n}": 20 + np.tile(rng.normal(0, 1, 7), 20) + walk(rng, 0, 0.05, 140) for n in range(1, 5)}
    for own in prices.values():
        own += rng.normal(0, 0.1, 140)
    return split([{"date": day(row.pop("week")), **row} for row in table(prices)], "date", day(105))
