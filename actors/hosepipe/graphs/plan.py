"""A graph's shape, worked out once: its loops, and the places where streams meet."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from attrs import Factory, define

from ..errors import ConfigurationError
from ..runs import Runnable
from ..streams import RankedKey

START = "<start>"
END = "<end>"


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

    @property
    def key(self) -> str:
        """The name that its output has in a fan-in."""
        return self.source or self.name


@define(eq=False)
class Loop:
    """Vertices that can run again, starting from `head`. The whole graph is the outermost, with no head."""

    head: str | None
    members: list[str]
    own: list[str] = Factory(list)
    inner: list[Loop] = Factory(list)
    exits: list[Port] = Factory(list)


def reachable(starts: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    found = set(starts)
    unvisited = list(found)
    while unvisited:
        new = set(edges[unvisited.pop()]) - found
        found |= new
        unvisited += new
    return found


def reverse(edges: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    senders: dict[str, list[str]] = {name: [] for name in edges}
    for name, targets in edges.items():
        for target in targets:
            senders[target].append(name)
    return senders


def find_cycle(edges: Mapping[str, Iterable[str]]) -> list[str] | None:
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return None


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
        self._find_exits(self.whole)
        self.forward = forward = {
            name: [port.name for port in one.ports if not port.again] for name, one in vertices.items()
        }
        self.order = {name: at for at, name in enumerate(TopologicalSorter(reverse(forward)).static_order())}
        #: Where the arms of each fork meet. Those of a branch meet only when it chooses several targets.
        self.meetings = {
            name: self._meetings(one.ports) for name, one in vertices.items() if len(one.ports) > 1
        }
        self.fan_ins = {
            port for name, ports in self.meetings.items() if not vertices[name].source for port in ports
        }

    def ranked(self, key: str) -> RankedKey:
        """A sender's name, for a fan-in whose chunks join to a dict in the same order as `invoke` gives."""
        ranked = RankedKey(key)
        ranked.rank = self.order[key]
        return ranked

    def capacity(self, port: Port) -> int | None:
        senders = (self.vertices[vertex.key] for vertex in self.senders[port])
        return min((vertex.capacity for vertex in senders if vertex.capacity), default=None)

    def _loop(self, head: str | None, members: list[str]) -> Loop:
        loop = Loop(head, members)
        inside = set(members)
        self._back |= {(name, head) for name in members if head in self.edges[name] and head}
        edges = {name: [one for one in self.edges[name] if one in inside and one != head] for name in members}
        while cycle := find_cycle(edges):
            knot = reachable(cycle, edges) & reachable(cycle, reverse(edges))
            knotted = [name for name in members if name in knot]
            entries = [name for name in knotted if not knot.issuperset(self._senders[name])]
            returns = {target for name in knot if self.vertices[name].source for target in self.edges[name]}
            loop.inner.append(self._loop(min(entries, key=lambda name: name not in returns), knotted))
            edges = {
                name: [one for one in targets if one not in knot]
                for name, targets in edges.items()
                if name not in knot
            }
        loop.own = list(edges)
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

    def _meetings(self, arms: list[Port]) -> set[Port]:
        """Follow the arms in order. A port that two of them reach is a meeting, and the start of a new arm."""

        def rank(port: Port) -> tuple[bool, int, Port]:
            return port.again, self.order[port.name], port

        arm_of = {port: port for port in arms}
        frontier = sorted(map(rank, arms))
        found = set()
        while len(frontier) > 1:
            port = heapq.heappop(frontier)[2]
            for following in () if port.again else self.vertices[port.name].ports:
                if following not in arm_of:
                    arm_of[following] = arm_of[port]
                    heapq.heappush(frontier, rank(following))
                elif arm_of[following] != arm_of[port]:
                    found.add(following)
                    arm_of[following] = following
        return found
