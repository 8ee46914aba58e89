"""A session's tree in a few plain objects, with no depths, paths or shared sets."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Node:
    number: int
    parent: "Node | None"
    texts: list[str]
    status: str = "COMPLETED"
    ignores: set = field(default_factory=set)
    hidden: bool = False

    @property
    def visible_parent(self):
        return self.parent if self.parent and not self.parent.hidden else None


class TreeModel:
    def __init__(self):
        self.nodes = []
        self.head = None
        self.open = None
        self.last_number = 0
        self.forgets = []  # lists of nodes; None once erased

    def line_to(self, node):
        return [] if node is None else [*self.line_to(node.parent), node]

    def shown(self, *statuses):
        return [node for node in self.nodes if not node.hidden and node.status in (statuses or [node.status])]

    def branch(self):
        return [node for node in self.line_to(self.head) if not node.hidden]

    def visible(self):
        return [node for node in self.branch() if node not in self.head.ignores]

    def start(self, parent, texts):
        self.last_number += 1
        self.open = Node(self.last_number, parent, texts, "PROCESSING")
        self.nodes.append(self.open)

    def complete(self, texts):
        self.head, self.open = self.open, None
        self.head.texts += texts
        self.head.status = "COMPLETED"
        self.head.ignores = set(self.head.parent.ignores if self.head.parent else ())

    def remove(self, node):
        self.nodes.remove(node)
        for child in self.nodes:
            if child.parent is node:
                child.parent = node.parent
        if node is self.open:
            self.open = None
        if node is self.head:
            self._move_head_with_flags(node.parent)

    def pop(self):
        if not self.visible():
            return None
        node, old_head, active = self.visible()[-1], self.head, self.line_to(self.head)
        text, rest = node.texts[-1], node.texts[:-1]
        others = [other for other in self.nodes if other.status == "COMPLETED" and other not in active]
        if any(node in self.line_to(other) for other in others):
            if rest:
                self.last_number += 1
                self.nodes.append(Node(self.last_number, node.parent, rest))
            self._move_head_with_flags(self.nodes[-1] if rest else node.parent)
            if self.open and self.open.parent is old_head:
                self.open.parent = self.head
        elif rest:
            node.texts = rest
        else:
            self.remove(node)
        return text

    def forget(self, keep_last):
        kept = self.branch()[-keep_last:] if keep_last else []
        hidden = [node for node in self.shown() if node not in kept]
        for node in hidden:
            node.hidden = True
        if self.open:
            self.open.status, self.open = "FAILED", None
        self.forgets += [hidden] if hidden else []

    def undo(self):
        """The HTTP status."""
        if not self.forgets or self.forgets[-1] is None:
            return 410 if self.forgets else 409
        for node in self.forgets.pop():
            node.hidden = False
        return 200

    def erase(self, nodes):
        for node in list(nodes):
            self.remove(node)
        self.forgets = [None] * len(self.forgets)

    def _move_head_with_flags(self, node):
        if node:
            node.ignores = self.head.ignores
        self.head = node
