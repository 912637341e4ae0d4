"""A graph's shape, worked out once: its loops, and the places where streams meet."""

from __future__ import annotations

from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from attrs import Factory, define, field

from ..errors import ConfigurationError, LimitExceeded
from ..runs import Runnable
from ..streams import RankedKey
from .digraphs import knots, reverse
from .meetings import Meetings

START = "<start>"
END = "<end>"

MAX_LOOP_DEPTH = 100


class Port(NamedTuple):
    """The input of a vertex. A loop's first vertex has a second one, `again`, for the edges that go back."""

    name: str
    again: bool = False


@define(eq=False)
class Vertex:
    """A node, START, END, or the branch after the node `source`, whose runnable is its chooser."""

    name: str
    runnable: Runnable[Any, Any] | None = None
    capacity: int | None = None
    source: str | None = None
    targets: list[str] = Factory(list)
    ports: list[Port] = Factory(list)
    port: Port = field(init=False, default=Factory(lambda self: Port(self.name), takes_self=True))
    #: The name that its output has in a fan-in.
    key: str = field(init=False, default=Factory(lambda self: self.source or self.name, takes_self=True))


@define(eq=False)
class Loop:
    """Vertices that can run again, starting from `head`. The whole graph is the outermost, with no head."""

    head: str | None
    members: list[str]
    own: list[str] = Factory(list)
    inner: list[Loop] = Factory(list)
    exits: list[Port] = Factory(list)


class Plan:
    def __init__(self, vertices: dict[str, Vertex], max_steps: int) -> None:
        self.vertices = vertices
        self.max_steps = max_steps
        self.edges = {name: vertex.targets for name, vertex in vertices.items()}
        self._senders = reverse(self.edges)
        self._back: set[tuple[str, str]] = set()
        self.whole = self._loop(None, list(vertices))
        self.senders: dict[Port, list[Vertex]] = {}
        for vertex in vertices.values():
            vertex.ports = [Port(target, (vertex.name, target) in self._back) for target in vertex.targets]
            for port in vertex.ports:
                self.senders.setdefault(port, []).append(vertex)
        self.capacities = {port: self._capacity(port) for port in self.senders}
        self._find_exits(self.whole)
        self.forward = forward = {
            name: [port.name for port in one.ports if not port.again] for name, one in vertices.items()
        }
        self.order = {name: at for at, name in enumerate(TopologicalSorter(reverse(forward)).static_order())}
        self.meetings = Meetings(self)
        self.fan_ins = self.meetings.of(name for name in self.meetings.forks if not vertices[name].source)

    def ranked(self, key: str) -> RankedKey:
        """A sender's name, for a fan-in whose chunks join to a dict in the same order as `invoke` gives."""
        ranked = RankedKey(key)
        ranked.rank = self.order[key]
        return ranked

    def _capacity(self, port: Port) -> int | None:
        senders = (self.vertices[vertex.key] for vertex in self.senders[port])
        return min((vertex.capacity for vertex in senders if vertex.capacity), default=None)

    def _loop(self, head: str | None, members: list[str], depth: int = 0) -> Loop:
        if depth > MAX_LOOP_DEPTH:
            raise LimitExceeded(f"loops are nested more than {MAX_LOOP_DEPTH} deep, at {head!r}")
        loop = Loop(head, members)
        inside = set(members)
        self._back |= {(name, head) for name in members if head in self.edges[name] and head}
        edges = {name: [one for one in self.edges[name] if one in inside and one != head] for name in members}
        for knotted in knots(edges):
            knot = set(knotted)
            entries = [name for name in knotted if not knot.issuperset(self._senders[name])]
            returns = {target for name in knot if self.vertices[name].source for target in self.edges[name]}
            loop.inner.append(
                self._loop(min(entries, key=lambda name: name not in returns), knotted, depth + 1)
            )
            inside -= knot
        loop.own = [name for name in members if name in inside]
        return loop

    def _find_exits(self, loop: Loop) -> None:
        inside = set(loop.members)
        for name in loop.members:
            vertex = self.vertices[name]
            for port in vertex.ports:
                if port.name not in inside:
                    if not vertex.source:
                        raise ConfigurationError(
                            f"the edge from {name!r} to {port.name!r} leaves a loop, and would do so on every "
                            "pass; leave a loop by a branch"
                        )
                    loop.exits.append(port)
        for inner in loop.inner:
            self._find_exits(inner)
