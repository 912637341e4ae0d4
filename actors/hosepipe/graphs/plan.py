"""A graph's shape, worked out once: its loops, and the places where streams meet."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from attrs import Factory, define, field

from ..errors import ConfigurationError
from ..runs import Runnable
from ..streams import RankedKey

START = "<start>"
END = "<end>"

#: Remembering a wider frontier would cost more than it saves.
_NARROW = 16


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


def _knots(edges: Mapping[str, list[str]]) -> list[list[str]]:
    """The sets of vertices that all reach each other, by Kosaraju's method, each in the order of `edges`."""
    finished: list[str] = []
    seen: set[str] = set()
    path = [("", iter(edges))]
    while path:
        name = next((one for one in path[-1][1] if one not in seen), None)
        if name is None:
            finished.append(path.pop()[0])
        else:
            seen.add(name)
            path.append((name, iter(edges[name])))
    senders, leaders = reverse(edges), dict[str, str]()
    for leader in reversed(finished[:-1]):
        unvisited = [leader]
        while unvisited:
            if (name := unvisited.pop()) not in leaders:
                leaders[name] = leader
                unvisited += senders[name]
    knots: dict[str, list[str]] = {}
    for name in edges:
        knots.setdefault(leaders[name], []).append(name)
    return [knot for knot in knots.values() if len(knot) > 1]


class Meetings:
    """Where the arms of forks meet. Those of a branch meet only when it chooses several targets.

    Listing them for every fork would take quadratic room, so one fork's are worked out when first asked for.
    """

    def __init__(self, plan: Plan) -> None:
        self._vertices = plan.vertices
        self.forks = [name for name in reversed(plan.order) if len(plan.vertices[name].ports) > 1]
        # Nothing more can reach a port once its last sender has been passed.
        self._ranks = {
            port: (
                max(plan.order[one.name] for one in senders) + 0.5 if port.again else plan.order[port.name],
                port,
            )
            for port, senders in plan.senders.items()
        }
        self._known: dict[str, set[Port]] = {}

    def get(self, fork: str, default: set[Port]) -> set[Port]:
        if fork not in self._known:
            self._known[fork] = self.of([fork])
        return self._known[fork] or default

    def of(self, forks: Iterable[str]) -> set[Port]:
        """Follow the arms in order. A port that two of them reach is a meeting, and the start of a new arm."""
        found: set[Port] = set()
        followed: set[object] = set()
        for fork in forks:
            arm_of = {port: port for port in self._vertices[fork].ports}
            frontier, sizes = sorted(self._ranks[port] for port in arm_of), Counter(arm_of.values())
            while len(sizes) > 1:
                if len(frontier) <= _NARROW:
                    first: dict[Port, Port] = {}
                    state = tuple((one, first.setdefault(arm_of[one], one)) for _, one in sorted(frontier))
                    if state in followed:
                        break  # The arms of another fork stood just so, and the rest would be the same.
                    followed.add(state)
                port = heapq.heappop(frontier)[1]
                ended = [arm := arm_of.pop(port)]
                for following in () if port.again else self._vertices[port.name].ports:
                    if following not in arm_of:
                        heapq.heappush(frontier, self._ranks[following])
                    elif arm_of[following] != arm:
                        found.add(following)
                        ended.append(arm_of[following])
                    else:
                        continue
                    arm_of[following] = following if following in arm_of else arm
                    sizes[arm_of[following]] += 1
                for arm in ended:
                    sizes[arm] -= 1
                    if not sizes[arm]:
                        del sizes[arm]
        return found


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

    def _loop(self, head: str | None, members: list[str]) -> Loop:
        loop = Loop(head, members)
        inside = set(members)
        self._back |= {(name, head) for name in members if head in self.edges[name] and head}
        edges = {name: [one for one in self.edges[name] if one in inside and one != head] for name in members}
        for knotted in _knots(edges):
            knot = set(knotted)
            entries = [name for name in knotted if not knot.issuperset(self._senders[name])]
            returns = {target for name in knot if self.vertices[name].source for target in self.edges[name]}
            loop.inner.append(self._loop(min(entries, key=lambda name: name not in returns), knotted))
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
