"""A method of your own: expect each rival to play its commonest move, and ask the model for the answer to that.

python examples/custom_method.py
som-agents play guess-average --agent python:class=examples.custom_method.habit,window=3 --vs level0-var
"""

import sys
from statistics import mode

import som_agents
from som_agents.graphs import ModelClient, build_agent, decide, unseen, view_of


def habit(model, *, window: int = 5):
    """Keyword-only parameters are the method's options."""
    client = ModelClient.to(model)

    async def remember(state):
        recent = dict(state["memory"].get("recent", {}))
        for event in unseen(state):
            recent[event["player"]] = [*recent.get(event["player"], []), event["action"]][-window:]
        return {"memory": {**state["memory"], "recent": recent}}

    async def predict(state):
        recent = state["memory"]["recent"]
        return decide(state, predictions={r: mode(recent[r]) for r in view_of(state).rivals if r in recent})

    async def act(state):
        view, expected = view_of(state), state["decision"]["predictions"]
        prompt = f"{client.brief(view)} You expect: {expected or 'anything'}. What is your {view.legal.name}?"
        answer = await client.ask(view, "move", prompt, view.legal, reason=True)
        return decide(state, action=answer.value, reasoning=answer.reasoning)

    return build_agent("habit", client, learn=[remember], predict=[predict], act=[act])


if __name__ == "__main__":
    rounds = int(sys.argv[1]) if sys.argv[1:] else 5
    agent = habit(som_agents.chat_model(), window=3)
    print(
        som_agents.run(game="guess-average", agents=[agent, "direct"], opponents=["level0-var"], games=2, rounds=rounds)
    )
