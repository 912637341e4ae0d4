"""A nursery from which a single failure comes out as itself."""

from __future__ import annotations

from types import TracebackType
from typing import Any

import trio


class actors:
    """`async with actors() as nursery` is `trio.open_nursery()`, with no group around a lone exception.

    With `stop=True`, the tasks are cancelled when the block ends.
    """

    def __init__(self, *, stop: bool = False) -> None:
        self._stop = stop

    async def __aenter__(self) -> trio.Nursery:
        self._manager = trio.open_nursery(strict_exception_groups=True)
        self._nursery = await self._manager.__aenter__()
        return self._nursery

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
