"""Registering callbacks. Nothing is copied to children: `routing` reads these lists during a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Self, TypeAlias

import trio
from attrs import define, field, frozen

from ..errors import ConfigurationError
from ..events import Path, Role
from ..streams import Overflow, check_capacity, check_overflow, check_positive, register_concat
from .threads import run_in_thread

if TYPE_CHECKING:
    from .routing import Voice


class Chunk(str):
    """A piece of text that knows where it came from."""

    __slots__ = ("_source",)
    _source: Voice

    @property
    def path(self) -> Path:
        """The names from the outermost runnable down to the one that wrote this."""
        return self._source.path

    @property
    def role(self) -> Role:
        """The role of the outermost child on the path, else "model". A model's thinking is "reasoning"."""
        return self._source.role

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def _join(chunks: list[Chunk]) -> Chunk:
    joined = Chunk("".join(chunks))
    joined._source = chunks[0]._source
    return joined


register_concat(Chunk, _join)

Callback: TypeAlias = Callable[[Chunk], object]
ErrorCallback: TypeAlias = Callable[[Exception, Chunk], object]


@frozen
class in_thread:
    """A callback that blocks, made to run in a worker thread: `pipe.callbacks.add(in_thread(write))`.

    Python cannot stop a thread, so a call that is under way when the run is cancelled finishes on its own.
    """

    function: Callback = field()

    @function.validator
    def _check(self, _: object, function: Callback) -> None:
        if not callable(function) or iscoroutinefunction(function):
            raise ConfigurationError("in_thread takes a plain function, not an async one")

    async def __call__(self, chunk: Chunk) -> None:
        await run_in_thread(partial(self.function, chunk))


class Listener:
    """One registration. Two have equal keys when their functions are equal."""

    def __init__(self, function: Callback, group: Group) -> None:
        if not callable(function) or isgeneratorfunction(function) or isasyncgenfunction(function):
            raise ConfigurationError(f"a callback is a function of one chunk, not {function!r}")
        self.function = function
        self.group = group
        identity = function.function if isinstance(function, in_thread) else function
        self.name = getattr(identity, "__qualname__", type(identity).__name__)
        self.key: object = identity if isinstance(identity, FunctionType | MethodType) else _Key(identity)


class _Key:
    """A callable object as a dict key, though it may have no hash, or one that changes as it is called."""

    def __init__(self, function: Callback) -> None:
        self._function = function
        try:
            self._hash = hash(function)
        except TypeError:
            self._hash = 0

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        function = other._function if isinstance(other, _Key) else other
        return self._function is function or self._function == function


def distinct(listeners: Iterable[Listener], but: Iterable[Listener] = ()) -> Iterable[Listener]:
    """The first registration of each function."""
    first: dict[object, Listener] = {}
    for listener in listeners:
        first.setdefault(listener.key, listener)
    for listener in but:
        first.pop(listener.key, None)
    return first.values()


@define(eq=False)
class Group:
    """Callbacks that were registered together, and their options."""

    concurrent: bool = False
    on_error: ErrorCallback | None = None
    overflow: Overflow = "block"
    propagate_to_children: bool = True
    propagate_to_reasoning: bool = True
    capacity: int | None = None
    patience: float = 30
    listeners: list[Listener] = field(factory=list)

    def of(self, *functions: Callback) -> Group:
        check_overflow(self.overflow)
        if not (self.on_error is None or callable(self.on_error)):
            raise ConfigurationError(f"on_error is a function of an error and a chunk, not {self.on_error!r}")
        check_positive("patience", self.patience)
        check_capacity(self.capacity)
        self.listeners = [*self.listeners, *(Listener(function, self) for function in functions)]
        return self


class _Edition:
    """Counts changes to all registrations, so that a run checks one number for each chunk."""

    number = 0


edition = _Edition()

#: Set in a callback's task, which needs to know when the callback itself changes a registration.
on_change: ContextVar[Callable[[], None] | None] = ContextVar("on_change", default=None)


class Callbacks:
    """The callbacks that are registered on one runnable."""

    def __init__(self) -> None:
        self.enabled = True
        self._slot = Group()
        self._added = Group()
        self._groups: list[Group] = []
        #: Every registration, in the order of calling.
        self.listeners: list[Listener] = []

    def add(self, callback: Callback) -> None:
        """Add to this runnable's default group, which is sequential and lossless."""
        self._added.of(callback)
        self._changed(enabled=True)

    def remove(self, callback: Callback) -> bool:
        """Remove `callback`, however it was registered here, and say whether it was."""
        unwanted = Listener(callback, self._added).key
        found = any(listener.key == unwanted for listener in self.listeners)
        for group in (self._slot, self._added, *self._groups):
            group.listeners = [listener for listener in group.listeners if listener.key != unwanted]
        self._groups = [group for group in self._groups if group.listeners]
        self._changed(self.enabled)
        return found

    def clear(self) -> None:
        self._slot.listeners, self._added.listeners, self._groups = [], [], []
        self._changed(self.enabled)

    def __len__(self) -> int:
        return len({listener.key for listener in self.listeners})

    def __iter__(self) -> Iterator[Callback]:
        return (listener.function for listener in distinct(self.listeners))

    def _set_slot(self, callback: Callback | None, to_children: bool, to_reasoning: bool) -> None:
        # The group stays, and with it the queue, so a replacement hears what the old callback had yet to.
        slot = self._slot
        slot.listeners = [] if callback is None else [Listener(callback, slot)]
        slot.propagate_to_children, slot.propagate_to_reasoning = to_children, to_reasoning
        self._changed(self.enabled or callback is not None)

    def _add_group(self, group: Group) -> None:
        self._groups.append(group)
        self._changed(enabled=True)

    def _changed(self, enabled: bool) -> None:
        self.enabled = enabled
        groups = (self._slot, self._added, *self._groups)
        self.listeners = [listener for group in groups for listener in group.listeners]
        edition.number += 1
        if (tell := on_change.get()) and trio.lowlevel.in_trio_task():
            tell()


class HasCallbacks:
    """The ways to register callbacks, on a pipe, a graph or any other runnable."""

    callbacks: Callbacks

    def set_streaming_callback(
        self,
        callback: Callback | None,
        propagate_to_children: bool = True,
        propagate_to_reasoning: bool = True,
    ) -> Self:
        """Fill the one replaceable slot, or empty it with None."""
        self.callbacks._set_slot(callback, propagate_to_children, propagate_to_reasoning)
        return self

    def streaming_callbacks(
        self,
        *callbacks: Callback,
        concurrent: bool = False,
        on_error: ErrorCallback | None = None,
        overflow: Overflow = "block",
        propagate_to_children: bool = True,
        propagate_to_reasoning: bool = True,
        capacity: int | None = None,
        patience: float = 30,
    ) -> Self:
        """Add a group: one task that calls them in order, or with `concurrent` one task for each."""
        group = Group(
            concurrent, on_error, overflow, propagate_to_children, propagate_to_reasoning, capacity, patience
        )
        self.callbacks._add_group(group.of(*callbacks))
        return self

    def disable_streaming(self) -> Self:
        """Clear every callback here, and keep this runnable's own text from inherited ones."""
        self.callbacks.enabled = False
        self.callbacks.clear()
        return self

    def enable_streaming(self) -> Self:
        self.callbacks._changed(enabled=True)
        return self
