"""Remembers which prefixes have been computed, and in which slot each token's keys and values lie."""

from collections import OrderedDict


class Node:
    """One token after one particular prefix."""

    __slots__ = ("children", "parent", "slot", "token", "users")

    def __init__(self, parent: "Node | None", token: int, slot: int) -> None:
        self.parent = parent
        self.token = token
        self.slot = slot
        self.children: dict[int, Node] = {}
        self.users = 0


class PrefixTree:
    """A trie of tokens. Once `capacity` slots are taken, new tokens evict the least recently used."""

    def __init__(self) -> None:
        self.capacity = 0
        self.slots = 0
        self._root = Node(None, -1, -1)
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
        parent.children[token] = Node(parent, token, self._free_slot())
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
        assert node.parent is not None
        del node.parent.children[node.token]
        return node.slot
