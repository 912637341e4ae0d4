"""Running guards: over a stream of text, over a whole value, and over an error."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from copy import copy, deepcopy
from math import inf
from typing import Any, NoReturn, Protocol, TypeAlias, runtime_checkable

import attrs
import trio

from ..errors import ConfigurationError, HosepipeError, ProviderError, ToolError
from ..streams import TURN, Collector, Limits, Sink, concat, errand
from .node import accepts
from .run import Run, current

#: Seconds that an error waits for the verdicts of async guards.
_ERROR_PATIENCE = 5


@runtime_checkable
class Guard(Protocol):
    """Both methods return the text that is now safe (or an awaitable of it), or raise `GuardRejected`."""

    def feed(self, text: str, /) -> str | Awaitable[str]: ...

    def finish(self) -> str | Awaitable[str]: ...


#: An unused guard, which is copied for each stream, or a class or function that makes one.
GuardSpec: TypeAlias = Guard | Callable[[], Guard]


def check_guards(specs: Iterable[GuardSpec]) -> tuple[GuardSpec, ...]:
    if not isinstance(specs, Iterable):
        raise ConfigurationError("guards are given as a list")
    checked = tuple(specs)
    for spec in checked:
        is_guard = isinstance(spec, Guard) and not isinstance(spec, type)
        if not (is_guard or (callable(spec) and accepts(spec, 0))):
            raise ConfigurationError(f"{spec!r} is not a guard such as redact(EMAIL), and does not make one")
    return checked


def _fresh(spec: Any) -> Guard:
    guard: Guard = spec() if isinstance(spec, type) or not hasattr(spec, "feed") else deepcopy(spec)
    return guard


#: Inside an async guard, the run that waits for its verdict.
judged_run: ContextVar[Run | None] = ContextVar("hosepipe judged run", default=None)


async def _verdict(released: object, deadline: float = inf) -> Any:
    if isinstance(released, str):
        return released
    if not isinstance(released, Awaitable):
        raise ConfigurationError(f"a guard returns text, not {type(released).__name__}")

    async def judge() -> Any:
        judged_run.set(current.get())
        with trio.fail_at(deadline):
            return await released

    # As an errand it is also outside the run, so a pipe that it calls shows the unguarded text to nobody.
    return await errand(judge)


class Guarded:
    """A sink that passes on only what its guards release. Without `finish`, what they hold is discarded."""

    def __init__(self, specs: Sequence[GuardSpec], onward: Sink[Any], limits: Limits) -> None:
        self._specs = specs
        self._dicts: Collector[dict[Any, Any]] = Collector(limits)
        self.guards = [_fresh(spec) for spec in specs]
        self._onward = onward
        self._texts, self._released = 0, False
        self._judging: tuple[Any, list[Guard]] | None = None

    def put(self, item: Any) -> bool:
        if isinstance(item, dict):
            return self._dicts.put(item)  # Concatenation would join their texts, so they are judged joined.
        if not isinstance(item, str):
            self._judging = (guard_value(self._specs, item), [])
            return True
        self._texts += 1
        # A guard may hold everything, and then no queue makes the writer yield.
        return self._feed(item, self.guards) or not self._texts % TURN

    @property
    def swallowed(self) -> bool:
        """Whether text came in and nothing went out."""
        return self._texts > 0 and not self._released

    def _feed(self, text: Any, guards: list[Guard]) -> bool:
        for guard in guards:
            if not text:
                return False
            text = guard.feed(text)
            if not isinstance(text, str):
                self._judging = (text, guards[guards.index(guard) + 1 :])
                return True
        if text == "":
            return False
        self._released = True
        return self._onward.put(text)

    async def pause(self) -> None:
        due = True
        while self._judging:
            (verdict, rest), self._judging = self._judging, None
            due = self._feed(await _verdict(verdict), rest)
        if due:
            await self._onward.pause()

    async def finish(self) -> None:
        try:
            held = [concat(self._dicts.items)] if self._dicts.items else []
        except ConfigurationError:
            held = self._dicts.items
        for item in held:
            self._released = True
            if self._onward.put(await guard_value(self._specs, item)):
                await self._onward.pause()
        for position, guard in enumerate(self.guards, 1):
            text = guard.finish()
            if self._feed(await _verdict(text), self.guards[position:]):
                await self.pause()


async def guard_text(specs: Sequence[GuardSpec], text: str, deadline: float = inf) -> str:
    for spec in specs if text else ():
        guard = _fresh(spec)
        text = await _verdict(guard.feed(text), deadline) + await _verdict(guard.finish(), deadline)
    return text


async def guard_value(specs: Sequence[GuardSpec], value: Any) -> Any:
    """`value` with all the text in it guarded, through containers, attrs classes and dataclasses."""
    if not specs or value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        guarded = await guard_text(specs, value)
        return value if guarded == value else guarded
    if isinstance(value, int) and abs(value) >= 10**6:
        # A model may write a card or phone number with no quotes around it.
        guarded = await guard_text(specs, str(value))
        return value if guarded == str(value) else guarded
    if isinstance(value, dict):
        return {await guard_value(specs, key): await guard_value(specs, item) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)([await guard_value(specs, item) for item in value])
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make([await guard_value(specs, item) for item in value])
    guarded_copy = copy(value) if (names := field_names(type(value))) else value
    for name in names:
        object.__setattr__(guarded_copy, name, await guard_value(specs, getattr(value, name)))
    return guarded_copy


def field_names(kind: type) -> list[str]:
    """Those of an attrs class, a dataclass or a pydantic model. Any other class has none."""
    if attrs.has(kind):
        return [field.name for field in attrs.fields(kind)]
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "model_fields", ()))


async def guard_error(run: Run, error: Exception) -> Exception:
    """`error`, with its message guarded and its causes cut off if need be, or else a stand-in for it.

    A run guards an error once. A message that has no verdict in time, or before a stop, is withheld.
    """
    if isinstance(error, HosepipeError) and not isinstance(error, ProviderError | ToolError):
        return error  # The engine's own errors quote guarded text only.
    if vars(error).get("_hosepipe_guarded") != run.id:
        error = await _rewritten(run.guards, error)
        vars(error)["_hosepipe_guarded"] = run.id
    return error


def raise_stand_in(error: Exception) -> NoReturn:
    """Raise it with no link to the error being handled, which could not be guarded."""
    try:
        raise error from None
    finally:
        error.__context__ = None


async def _rewritten(specs: Sequence[GuardSpec], error: Exception) -> Exception:
    deadline = trio.current_time() + _ERROR_PATIENCE
    verdicts: dict[str, str] = {}

    async def guarded(text: str) -> str:
        if text not in verdicts:
            try:
                safe = await guard_text(specs, text, deadline)
            except (Exception, trio.Cancelled):  # A cancellation comes again at the next checkpoint.
                safe = "[the message was withheld by a guard]"
            verdicts.setdefault(safe, safe)
            verdicts[text] = safe
        return verdicts[text]

    async def is_clean() -> bool:
        for text in _messages(error):
            if await guarded(text) != text:
                return False
        return True

    if await is_clean():
        return error
    error.__cause__ = error.__context__ = None
    if notes := vars(error).get("__notes__"):
        notes[:] = [await guarded(str(note)) for note in notes]
    message = str(error)
    if len(error.args) == 1 and isinstance(error.args[0], str) and not isinstance(error, BaseExceptionGroup):
        error.args = (argument := await guarded(error.args[0]),)
        if str(error) in (argument, repr(argument)):
            return error
    if await is_clean():
        return error
    kind: type[Any] = HosepipeError
    if isinstance(error, ProviderError):
        kind = next(base for base in type(error).__mro__ if base.__module__ == kind.__module__)
    stand_in: Exception = kind(f"{type(error).__name__}: {await guarded(message)}")
    for name in ("retryable", "retry_after", "status") if isinstance(error, ProviderError) else ():
        setattr(stand_in, name, getattr(error, name, None))
    return stand_in.with_traceback(error.__traceback__)


def _messages(error: BaseException) -> Iterator[str]:
    """All that a traceback of `error` would quote."""
    unvisited, seen = [error], set()
    while unvisited:
        if id(one := unvisited.pop()) not in seen:
            seen.add(id(one))
            yield from map(str, [one, *one.args, *getattr(one, "__notes__", ())])
            unvisited += [cause for cause in (one.__cause__, one.__context__) if cause is not None]
            unvisited += one.exceptions if isinstance(one, BaseExceptionGroup) else ()
