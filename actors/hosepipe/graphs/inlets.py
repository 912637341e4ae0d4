"""Who is still to send to whom, during one run of a graph. It does no I/O.

Every vertex has an inlet for each pass through the loops around it. `pending` counts the senders that have
neither finished nor been skipped. An inlet that no sender used is skipped, and so releases its own targets.
A loop that may go round again holds the inlets beyond its exits, until it has done so or cannot.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..streams import Channel
from .plan import END, Loop, Plan, Port

if TYPE_CHECKING:
    from .executor import Actor


class Inlet:
    def __init__(self, port: Port) -> None:
        self.port = port
        self.pending = 0
        self.started = False
        #: The inlets that wait for this one's vertex, or for this pass of a loop to begin.
        self.targets: list[Inlet] = []
        self.error: Exception | None = None
        #: The senders that use it, by key; and what they sent, as values or as a stream.
        self.senders: dict[str, Actor] = {}
        self.values: dict[str, Any] = {}
        self.channel: Channel[Any] | None = None
        #: For the inlet that would begin a loop's next pass: the loop, and the inlets around it.
        self.next_pass: tuple[Loop, ChainMap[Port, Inlet]] | None = None

    def await_from(self, sender: Inlet) -> None:
        self.pending += 1
        sender.targets.append(self)


def lay_out(plan: Plan, loop: Loop, around: ChainMap[Port, Inlet], head: Inlet | None) -> list[Inlet]:
    """Make the inlets for one pass of `loop`, which begins at `head` unless it is the whole graph."""
    fresh = {Port(name): Inlet(Port(name)) for name in loop.members}
    if head is not None:
        fresh[Port(head.port.name)] = head
    _connect(plan, loop, around.new_child(fresh), around)
    return list(fresh.values())


def _connect(plan: Plan, loop: Loop, inlets: ChainMap[Port, Inlet], around: ChainMap[Port, Inlet]) -> None:
    if loop.head is not None:
        again = Inlet(Port(loop.head, again=True))
        again.next_pass = (loop, around)
        inlets = inlets.new_child({again.port: again})
        for port in loop.exits:
            inlets[port].await_from(again)
    find = inlets.maps[0].__getitem__ if loop.head is None else inlets.__getitem__
    for name in loop.own:
        sender = find(Port(name))
        for port in plan.vertices[name].ports:
            find(port).await_from(sender)
    for inner in loop.inner:
        _connect(plan, inner, inlets, inlets)


def release(inlets: list[Inlet], error: Exception | None = None) -> Iterator[Inlet]:
    """Count one sender off each inlet. Yields those that are now complete and were used, and END."""
    unvisited = [(inlet, error) for inlet in inlets]
    while unvisited:
        inlet, error = unvisited.pop()
        inlet.pending -= 1
        inlet.error = error if inlet.error is None else inlet.error
        if inlet.pending:
            continue
        if inlet.senders or inlet.port.name == END:
            yield inlet
        else:
            unvisited += [(target, inlet.error) for target in inlet.targets]
