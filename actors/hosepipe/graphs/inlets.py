"""Who is still to send to whom, during one run of a graph. It does no I/O.

Every vertex has an inlet for each pass through the loops around it. `pending` counts the senders that have
neither finished nor been skipped. An inlet that no sender used is skipped, and so releases its own targets.
A loop that may go round again holds the inlets beyond its exits, until it has done so or cannot.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any, TypeAlias

from ..streams import Channel
from .plan import END, Loop, Plan, Port

if TYPE_CHECKING:
    from .executor import Actor


class Inlet:
    __slots__ = (  # noqa: RUF023
        "port", "pending", "started", "targets", "error", "senders", "values", "channel", "next_pass",
    )  # fmt: skip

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
        self.next_pass: tuple[Loop, Inlets] | None = None


Inlets: TypeAlias = MutableMapping[Port, Inlet]


def lay_out(plan: Plan, loop: Loop, around: Inlets, head: Inlet | None) -> list[Inlet]:
    """Make the inlets for one pass of `loop`, which begins at `head` unless it is the whole graph."""
    fresh = {}
    for name in loop.members:
        port = plan.vertices[name].port
        fresh[port] = head if head is not None and name == head.port.name else Inlet(port)
    _connect(plan, loop, ChainMap(fresh, around) if around else fresh, around)
    return list(fresh.values())


def _connect(plan: Plan, loop: Loop, inlets: Inlets, around: Inlets) -> None:
    if loop.head is not None:
        again = Inlet(Port(loop.head, again=True))
        again.next_pass = (loop, around)
        inlets = ChainMap({again.port: again}, inlets)
        _send(again, loop.exits, inlets)
    for name in loop.own:
        vertex = plan.vertices[name]
        _send(inlets[vertex.port], vertex.ports, inlets)
    for inner in loop.inner:
        _connect(plan, inner, inlets, inlets)


def _send(sender: Inlet, ports: list[Port], inlets: Inlets) -> None:
    for port in ports:
        target = inlets[port]
        target.pending += 1
        sender.targets.append(target)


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
