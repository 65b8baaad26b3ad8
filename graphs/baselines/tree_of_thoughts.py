"""Tree of Thoughts (Yao et al., 2023) by breadth-first search, as a baseline of the SOM paper.

Each level proposes continuations of the kept paths, has the model rate each, and keeps the best.
The early levels hold thoughts about the position, and the last holds moves.

Trace: "tree" lists the nodes of each level, with their thoughts, move, score and the reasoning
behind the score ("rating").
"""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from som_agents.core.concurrency import together
from som_agents.core.options import checks_options
from som_agents.games.spaces import Number
from som_agents.graphs.agent import Agent, AgentState, Update, decide, past_of, view_of
from som_agents.graphs.building import build_agent
from som_agents.llm import ModelClient, moves
from som_agents.llm.transcript import show_action

THINK = "Write one next step of analysis: what will the others do, and what follows for you?"
RATE_THOUGHTS = "Rate this analysis. How promising is it, from 1 (useless) to 10 (sure to win)?"
RATE_MOVE = "Rate one option. How good is {move} as your {name}, from 1 (sure to lose) to 10 (sure to win)?"
SCORE = Number(1, 10, name="score")

Width = Annotated[int, Field(ge=1, le=5)]


class Node(TypedDict):
    thoughts: list[str]
    move: NotRequired[Any]
    score: NotRequired[int]
    rating: NotRequired[str]


class TreeState(AgentState):
    frontier: list[Node]


@checks_options
def tot(model: moves.Model, *, depth: Width = 2, breadth: Width = 3, keep: Width = 1) -> Agent:
    """Propose thoughts and moves, rate them, and search on from the best.

    Args:
        model: A chat model, or a `ModelClient`.
        depth: The levels of the tree. The last holds moves, and the others thoughts.
        breadth: How many continuations each kept path gets.
        keep: How many of the best paths go on to the next level.

    Example:
        >>> from som_agents import chat_model
        >>> tot(chat_model(), breadth=2).name
        'tot'
    """
    client = ModelClient.to(model)
    client.will_ask("tot", "propose", "evaluate")

    def tree(state: TreeState) -> list[list[Node]]:
        return list(state["decision"]["trace"].get("tree", []))

    def briefing(state: TreeState, node: Node) -> str:
        analysis = f" Your analysis so far: {' '.join(node['thoughts'])}\n" if node["thoughts"] else " "
        return client.brief(view_of(state), past_of(state)) + analysis

    async def children(state: TreeState, step: str, node: Node) -> list[Node]:
        view, so_far = view_of(state), briefing(state, node)
        if len(tree(state)) + 1 < depth:
            texts = await together(client.write(view, f"{step}/{i}", f"{so_far}{THINK}") for i in range(breadth))
            return [Node(thoughts=[*node["thoughts"], text]) for text in dict.fromkeys(texts)]
        options = await moves.propose(client, view, step, so_far.rstrip(), breadth)
        if not options:
            prompt = f"{so_far}What is your {view.legal.name}?"
            options = [(await client.ask(view, f"{step}/single", prompt, view.legal, reason=True)).value]
        return [Node(thoughts=node["thoughts"], move=move) for move in options]

    async def rate(state: TreeState, step: str, node: Node) -> Node:
        view, question = view_of(state), RATE_THOUGHTS
        if "move" in node:
            question = RATE_MOVE.format(move=show_action(node["move"]), name=view.legal.name)
        answer = await client.try_ask(view, step, f"{briefing(state, node)}{question}", SCORE, reason=True)
        return {**node, "score": answer.value, "rating": answer.reasoning} if answer else {**node, "score": 0}

    async def propose(state: TreeState) -> Update:
        level = len(tree(state))
        parents = state["frontier"] if level else [Node(thoughts=[])]
        families = await together(children(state, f"propose/{level}/{i}", p) for i, p in enumerate(parents))
        return {"frontier": [child for family in families for child in family]}

    async def evaluate(state: TreeState) -> Update:
        level, nodes = len(tree(state)), state["frontier"]
        if len(nodes) == 1:
            return {}
        return {"frontier": await together(rate(state, f"evaluate/{level}/{i}", n) for i, n in enumerate(nodes))}

    async def search(state: TreeState) -> Update:
        best = sorted(state["frontier"], key=lambda node: -node.get("score", 0))[:keep]
        trace = {"tree": [*tree(state), state["frontier"]]}
        chosen = decide(state, action=best[0].get("move"), reasoning=" ".join(best[0]["thoughts"]), trace=trace)
        return {"frontier": best, **chosen}

    def deeper(state: TreeState) -> Literal["propose", "__end__"]:
        return "propose" if len(tree(state)) < depth else "__end__"

    return build_agent("tot", client, act=[propose, evaluate, search], routes={"search": deeper}, state=TreeState)
