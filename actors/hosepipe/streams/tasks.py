"""The nurseries and cancel scopes that actors run in."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import TracebackType
from typing import Any, TypeVar

import trio
from trio.lowlevel import enable_ki_protection

T = TypeVar("T")


async def give_way() -> None:
    """Let a task that is ready run first. In one trip through the scheduler, trio may run it last."""
    await trio.lowlevel.checkpoint()
    await trio.lowlevel.checkpoint()


class actors:
    """`async with actors() as nursery` is `trio.open_nursery()`, with no group around a lone exception.

    With `stop=True`, the tasks are cancelled when the block ends.
    """

    def __init__(self, *, stop: bool = False) -> None:
        self._stop = stop

    @enable_ki_protection
    async def __aenter__(self) -> trio.Nursery:
        self._manager = trio.open_nursery(strict_exception_groups=True)
        self._nursery = await self._manager.__aenter__()
        return self._nursery

    @enable_ki_protection
    async def __aexit__(
        self, kind: Any, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if self._stop:
            self._nursery.cancel_scope.cancel()
        try:
            return bool(await self._manager.__aexit__(kind, error, traceback))
        except BaseExceptionGroup as group:
            lone = _lone(group)
            if lone is None:
                raise
        if lone is error:
            return False
        context = lone.__context__
        try:
            raise lone
        finally:
            lone.__context__ = context
            del lone, context


def _lone(group: BaseExceptionGroup[BaseException]) -> BaseException | None:
    # A cancellation beside a failure can be dropped: its scope raises it again at the next checkpoint.
    failures = {id(error): error for error in group.exceptions if not _only_cancelled(error)}
    if len(failures) > 1:
        return None
    lone = next(iter(failures.values()), group)
    while not failures and isinstance(lone, BaseExceptionGroup):
        lone = lone.exceptions[0]
    return lone


def _only_cancelled(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_only_cancelled, error.exceptions))
    return isinstance(error, trio.Cancelled)


class ActorScope:
    """The cancel scope around all that one task does. It stops that task's errands too."""

    __slots__ = ("errands", "scope")

    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.errands: list[trio.CancelScope] = []

    @enable_ki_protection
    def __enter__(self) -> None:
        _actor.set(self)
        self.scope.__enter__()

    @enable_ki_protection
    def __exit__(self, kind: Any, error: BaseException | None, traceback: TracebackType | None) -> bool:
        return self.scope.__exit__(kind, error, traceback)

    def cancel(self) -> None:
        for scope in (self.scope, *self.errands):
            scope.cancel()


_actor: ContextVar[ActorScope] = ContextVar("hosepipe actor")


@enable_ki_protection
async def errand(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work` beyond the reach of a suspended generator's cancel scopes, but not of the actor's stop.

    It runs in a sibling of the calling task, which waits for it.
    """
    actor, task = _actor.get(), trio.lowlevel.current_task()
    scope, done = trio.CancelScope(), trio.Event()
    returned: list[T] = []
    raised: list[Exception] = []

    async def run() -> None:
        try:
            with scope:
                returned.append(await work())
        except Exception as error:
            raised.append(error)
        finally:
            actor.errands.remove(scope)
            done.set()

    assert task.parent_nursery is not None
    actor.errands.append(scope)
    if actor.scope.cancel_called:
        scope.cancel()
    task.parent_nursery.start_soon(run, name=f"{task.name} errand")
    with trio.CancelScope(shield=True):
        await done.wait()
    if raised:
        raise raised.pop()
    if not returned:
        await trio.lowlevel.checkpoint()
        raise trio.BrokenResourceError("the run was stopped while its generator was shielded")
    return returned[0]
