"""A forecaster of your own: some bidders spend a share of their money that rises as their health falls."""

from som_agents import play
from som_agents.games import SurvivalAuction
from som_agents.graphs import Forecast, Forecaster, check_forecaster, strategist


class Thirst(Forecaster):
    def forecast(self, view, opponent, state):
        seen = view.players[opponent]["variables"]
        bid = state.opponent.get("factor", 1) * seen["balance"] / seen["health"] ** 0.5
        return Forecast([min(bid, seen["balance"])], note="the weaker it is, the more it spends")

    def update(self, view, event, state):
        seen = event["variables"]
        state.opponent["factor"] = event["action"] * seen["health"] ** 0.5 / seen["balance"]


def thirsty(view, seed):
    seen = view.players[view.seat]["variables"]
    return round(0.9 * seen["balance"] / seen["health"] ** 0.5)


def show(moves):
    ours, theirs = moves
    forecast = ours.decision["trace"]["forecasts"]["P2"]
    print(f"Round {ours.round}: forecast {forecast['median']}, bid {theirs.action}, weights {forecast['weights']}")


if __name__ == "__main__":
    check_forecaster(Thirst(), SurvivalAuction())
    agent = strategist(llm=False, forecasters=[Thirst()])
    play("survival-auction:seats=2,rounds=4", agent=agent, vs=thirsty, on_moves=show)
