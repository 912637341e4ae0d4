"""What pipes, graphs and nodes have in common: four ways to be called."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack

from ..errors import ConfigurationError
from ..events import Event
from ..streams import NO_DEFAULT, Limits, Reader, Sink
from .callbacks import Callback, Callbacks, HasCallbacks
from .handlers import Handler
from .run import Edge, Run

if TYPE_CHECKING:
    from .call import Call

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)

Mode: TypeAlias = Literal["invoke", "stream", "collect", "transform"]
STREAMS_IN = frozenset({"collect", "transform"})
STREAMS_OUT = frozenset({"stream", "transform"})

_PREFERENCE: dict[Mode, tuple[Mode, ...]] = {
    "invoke": ("invoke", "stream", "collect", "transform"),
    "stream": ("stream", "transform", "invoke", "collect"),
    "collect": ("collect", "transform", "invoke", "stream"),
    "transform": ("transform", "stream", "collect", "invoke"),
}


class Options(TypedDict, total=False):
    """What every call takes. `callbacks` hear that call's final answer; `context` is for `current_run()`."""

    handlers: Iterable[Handler] | None
    callbacks: Iterable[Callback] | None
    context: Any
    limits: Limits | None


class Child(NamedTuple):
    """A runnable inside another, under the name that it has in paths."""

    edge: Edge
    name: str
    runnable: Runnable[Any, Any]


@cache
def _call_class() -> type[Call]:
    from .call import Call  # It needs this module.

    return Call


class Runnable(HasCallbacks, ABC, Generic[In, Out]):
    """A reusable description of work, safe for concurrent calls. A subclass sets `modes` and writes `perform`."""

    kind = "node"
    modes: frozenset[Mode]
    #: How many items of its output may wait for their reader, if not the call's `Limits.capacity`.
    capacity: int | None = None
    #: The value of an output with no items, if there is one.
    empty: Any = NO_DEFAULT
    #: Whether it applies inherited guards to its own output.
    guards_itself = False
    #: Whether it is a pipe: it feeds callbacks, and writes its answer to `out` even when it returns it.
    speaks = False

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ConfigurationError(f"a name is non-empty text, not {name!r}")
        self.name = name
        self.callbacks = Callbacks()

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}>"

    async def invoke(self, value: In, **options: Unpack[Options]) -> Out:
        """A value in, a value out."""
        return await self._call("invoke", value, options).value()  # type: ignore[no-any-return]

    def stream(self, value: In, **options: Unpack[Options]) -> AbstractAsyncContextManager[Reader[Out]]:
        """A value in, a stream out. Leaving the `async with` stops whatever is still running."""
        return self._call("stream", value, options).reader()

    async def collect(self, chunks: Iterable[In] | AsyncIterable[In], **options: Unpack[Options]) -> Out:
        """A stream in, a value out."""
        return await self._call("collect", chunks, options).value()  # type: ignore[no-any-return]

    def transform(
        self, chunks: Iterable[In] | AsyncIterable[In], **options: Unpack[Options]
    ) -> AbstractAsyncContextManager[Reader[Out]]:
        """A stream in, a stream out."""
        return self._call("transform", chunks, options).reader()

    def events(self, value: In, **options: Unpack[Options]) -> AbstractAsyncContextManager[Reader[Event]]:
        """Like `stream`, but the reader gives the typed events of the whole tree, drafts included."""
        return self._call("stream", value, options).reader(events=True)

    async def pour(
        self, mode: Literal["stream", "transform"], source: Any, sink: Sink[Out], **options: Unpack[Options]
    ) -> None:
        """For transports: run to the end with the output going straight to `sink`, which saves a queue."""
        await self._call(mode, source, options).value(sink)

    def _call(self, mode: Mode, source: Any, options: Options) -> Call:
        return _call_class()(self, mode, source, options)

    def children(self) -> Iterable[Child]:
        """The runnables directly inside this one."""
        return ()

    def real_mode(self, called: Mode) -> Mode:
        """The mode that it runs in when it is called in `called`."""
        for mode in _PREFERENCE[called]:
            if mode in self.modes:
                break
        return mode

    def annotations(self, mode: Mode) -> tuple[Any, Any]:
        """The types of an input item and an output item in a real mode, as far as they are known."""
        return Any, Any

    def check(self) -> None:
        """Raise `ConfigurationError` if this runnable contains itself, at any depth."""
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
            elif id(child.runnable) not in cleared and (inner := child.runnable.children()):
                trail[id(child.runnable)] = child.name
                unvisited.append(iter(inner))

    async def admit(self, run: Run, source: Any) -> Any:
        """Prepare the run, and return its input as handlers may see it."""
        return source

    @abstractmethod
    async def perform(self, run: Run, mode: Mode, source: Any, out: Any) -> Any:
        """Do the work in `mode`, one of `modes`. `source` is a value or a `Reader`.

        To give a stream, call `hosepipe.streams.drive(items, out, run.meter)`. Otherwise return the value.
        """
