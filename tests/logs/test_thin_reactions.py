import numpy as np

from som_agents.logs.reactions import response

WEEKS = 120


def seldom_moving(rng, moves):
    steps = np.zeros(WEEKS)
    steps[rng.choice(WEEKS, moves, replace=False)] = 5 * rng.standard_t(2, moves)
    return 100 + steps.cumsum()


def test_independent_prices_that_seldom_move_react_less_often_than_stated():
    found = 0
    for rng in map(np.random.default_rng, range(300)):
        ours, theirs = seldom_moving(rng, 15), seldom_moving(rng, 7)
        own = [theirs[3 - lag : WEEKS - lag] for lag in range(4)]
        inputs = [np.zeros(WEEKS - 3), *(ours[3 - lag : WEEKS - lag] for lag in (1, 2, 3))]
        found += response(np.column_stack(own + inputs), np.zeros(WEEKS - 3, int), 4)[0].any()
    assert found < 0.05 * 300
