"""What the engine needs of a runnable. `Runnable` adds the methods that users call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from ..errors import ConfigurationError
from ..events import Event, Output, Path, Result
from ..guards import GuardSpec
from ..streams import NO_DEFAULT, Channel, Converted, Sink
from .callbacks import Callbacks, HasCallbacks
from .context import MAX_DEPTH, Edge, RunContext, too_deep_error
from .snapshots import OutputRecord

Mode: TypeAlias = Literal["invoke", "stream", "collect", "transform"]
STREAMS_IN = frozenset({"collect", "transform"})
STREAMS_OUT = frozenset({"stream", "transform"})

_PREFERENCE: dict[Mode, tuple[Mode, ...]] = {
    "invoke": ("invoke", "stream", "collect", "transform"),
    "stream": ("stream", "transform", "invoke", "collect"),
    "collect": ("collect", "transform", "invoke", "stream"),
    "transform": ("transform", "stream", "collect", "invoke"),
}


class Child(NamedTuple):
    """A runnable inside another, under the name that it has in paths."""

    edge: Edge
    name: str
    runnable: RunnableBase


class RunnableBase(HasCallbacks, ABC):
    """A reusable description of work. A subclass sets `modes` and writes `perform`."""

    kind = "node"
    #: The modes that `perform` can work in. The others are adapted from these.
    modes: frozenset[Mode]
    #: How many items of its output may wait for their reader, if not the call's `Limits.capacity`.
    capacity: int | None = None
    #: The value of an output with no items, if there is one.
    empty: Any = NO_DEFAULT
    #: Its own guards. The engine applies them to its errors, and `perform` to its output, through a `Router`.
    guards: tuple[GuardSpec, ...] = ()
    #: Whether a job records its output. If not, it runs again whenever the job carries on.
    record = True
    #: Whether a call of it may be given `state=`.
    has_state = False
    #: The class of that state.
    state_type: type | None = None

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ConfigurationError(f"a name is non-empty text, not {name!r}")
        self.name = name
        self.callbacks = Callbacks()

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}>"

    @property
    def passes_settings_on(self) -> bool:
        """Whether settings for it go to its child, if it has just one. A graph's must name their node."""
        return self.kind != "graph"

    @abstractmethod
    async def perform(self, run: RunContext, mode: Mode, source: Any, out: Any) -> Any:
        """Do the work.

        Args:
            run: The context of this run.
            mode: One of `modes`.
            source: The input: a `Reader` if the mode takes a stream, and otherwise a value.
            out: If the mode gives a stream, the sink for it: call `hosepipe.streams.drive(items, out,
                run.meter)`. Otherwise it may be None, and using it to give the value early is optional.

        Returns:
            The value, if the mode gives one. In any mode, `NoItems` says that the output had no items.
        """

    async def prepare_input(self, run: RunContext, source: Any) -> Any:
        """Return the input that handlers are shown and `perform` is given."""
        return source

    def children(self) -> Iterable[Child]:
        """Return the runnables directly inside this one."""
        return ()

    def real_mode(self, called: Mode) -> Mode:
        """Return the mode that it runs in when it is called in the mode `called`."""
        for mode in _PREFERENCE[called]:
            if mode in self.modes:
                break
        return mode

    def annotations(self, mode: Mode) -> tuple[Any, Any]:
        """Return the types of an input item and an output item in one of `modes`, or `Any` if unknown."""
        return Any, Any

    def track_output(self, run: RunContext, channel: Channel[Any]) -> tuple[Sink[Any], Callable[[], Result]]:
        """Return the sink that fills a caller's `channel`, and a function for the result as far as read."""
        record = OutputRecord(run, channel)
        return record, record.snapshot

    def output_as_events(self, run: RunContext, events: Channel[Event]) -> Sink[Any]:
        """Return the sink for its output when the caller reads `events`."""
        return Converted(events, lambda item: Output(run.path, item, run_id=run.id))

    def check(self) -> None:
        """Check the tree of runnables inside this one.

        Raises:
            ConfigurationError: A runnable contains itself.
            LimitExceeded: They are nested too deeply.
        """
        trail: dict[int, str] = {id(self): self.name}
        unvisited: list[Iterator[Child]] = [iter(self.children())]
        cleared: set[int] = set()
        while unvisited:
            child = next(unvisited[-1], None)
            if child is None:
                unvisited.pop()
                cleared.add(trail.popitem()[0])
            elif id(child.runnable) in trail:
                cycle = list(trail.values())[list(trail).index(id(child.runnable)) :]
                raise ConfigurationError(f"these runnables form a cycle: {' -> '.join([*cycle, cycle[0]])}")
            elif len(trail) >= MAX_DEPTH:
                raise too_deep_error(child.name)
            elif id(child.runnable) not in cleared and (inner := child.runnable.children()):
                trail[id(child.runnable)] = child.name
                unvisited.append(iter(inner))

    def find(self, names: Path) -> Path:
        """Return the path of a descendant. A pipe's child answers to its name and to its role.

        Raises:
            ConfigurationError: There is no such descendant.
        """
        if not names:
            return ()
        name, children = names[0], list(self.children())
        matches = [child for child in children if child.name == name]
        matches += [child for child in children if child.edge == name and name not in ("node", "tool")]
        if not matches:
            known = ", ".join(repr(child.name) for child in children) or "none"
            raise ConfigurationError(f"nothing is called {name!r}; {self.name!r} has: {known}")
        return (matches[0].name, *matches[0].runnable.find(names[1:]))


def runnables_in(runnable: RunnableBase) -> list[RunnableBase]:
    """Return `runnable` and every runnable inside it, each once, with the outer ones first."""
    found, seen = [runnable], {id(runnable)}
    for one in found:
        for child in one.children():
            if id(child.runnable) not in seen:
                seen.add(id(child.runnable))
                found.append(child.runnable)
    return found
