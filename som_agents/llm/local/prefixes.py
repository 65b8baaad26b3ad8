"""What the engine remembers of earlier text: where its keys and values lie, and which tokens tend to follow."""

from collections import OrderedDict
from dataclasses import dataclass, field

CONTEXTS = (6, 3, 2, 1)
MAX_ENTRIES = 200_000


@dataclass(eq=False, repr=False, slots=True)
class Node:
    """One token after one particular prefix."""

    siblings: dict[int, "Node"]
    token: int
    slot: int
    children: dict[int, "Node"] = field(default_factory=dict)
    users: int = 0


class PrefixTree:
    """A trie of tokens. Once `capacity` slots are taken, new tokens evict the least recently used."""

    def __init__(self) -> None:
        self.capacity = self.slots = 0
        self._root = Node({}, -1, -1)
        # Paths are released from their end, so the oldest node here is always a leaf.
        self._idle: OrderedDict[Node, None] = OrderedDict()

    @property
    def slots_in_use(self) -> int:
        return self.slots - len(self._idle)

    def follow(self, path: list[Node], token: int) -> bool:
        """Extends the path by a token, if the tree has it."""
        node = (path[-1] if path else self._root).children.get(token)
        if node is None:
            return False
        self._idle.pop(node, None)
        node.users += 1
        path.append(node)
        return True

    def grow(self, path: list[Node], token: int) -> None:
        """Extends the path by a new token. The caller fills its slot."""
        parent = path[-1] if path else self._root
        parent.children[token] = Node(parent.children, token, self._free_slot())
        self.follow(path, token)

    def release(self, path: list[Node]) -> None:
        """Gives up a path, or its end."""
        for node in reversed(path):
            node.users -= 1
            if not node.users:
                self._idle[node] = None

    def _free_slot(self) -> int:
        if self.slots < self.capacity or not self._idle:
            self.slots += 1
            return self.slots - 1
        node, _ = self._idle.popitem(last=False)
        del node.siblings[node.token]
        return node.slot


class Drafts:
    """Guesses tokens by what last followed each few, since reasoning quotes its prompt and earlier replies."""

    def __init__(self) -> None:
        self._followers: OrderedDict[int, int] = OrderedDict()

    def learn(self, tokens: list[int], start: int) -> None:
        """Takes in the tokens from `start` on."""
        for position in range(max(start, 1), len(tokens)):
            for length in CONTEXTS:
                key = hash(tuple(tokens[max(position - length, 0) : position]))
                self._followers[key] = tokens[position]
                self._followers.move_to_end(key)
        while len(self._followers) > MAX_ENTRIES:
            self._followers.popitem(last=False)

    def guess(self, tokens: list[int], count: int) -> list[int]:
        text, guessed = tokens[-max(CONTEXTS) :], list[int]()
        while len(guessed) < count:
            keys = (hash(tuple((text + guessed)[-length:])) for length in CONTEXTS)
            if not (found := [self._followers[key] for key in keys if key in self._followers]):
                break
            guessed.append(found[0])
        return guessed
