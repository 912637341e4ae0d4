"""Which guards a recorded output has passed, so that it is not replayed past a new one."""

from __future__ import annotations

import re
from types import FunctionType

from ..guards.objects import attributes_of
from ..guards.patterns import EMAIL_EXCEPTIONS
from ..runs import RunnableBase, runnables_in
from .values import fingerprint

#: How far inside a guard its pattern may be.
_DEPTH = 3


def guards_in(runnable: RunnableBase) -> list[str]:
    """Return a fingerprint for each guard of a runnable, and of every runnable inside it."""
    return [
        fingerprint([one.name, _signature(guard)]) for one in runnables_in(runnable) for guard in one.guards
    ]


def _signature(guard: object) -> list[object]:
    """Return the name of a guard, the names of the functions that it holds, and its first pattern."""
    if isinstance(guard, type | FunctionType):
        return [guard.__name__]
    level = list(attributes_of(guard).values())
    names = [type(guard).__name__, *(one.__name__ for one in level if isinstance(one, FunctionType))]
    for _ in range(_DEPTH):
        for one in level:
            if isinstance(one, re.Pattern):
                # These hide nothing, so a release may add to them without stopping the jobs that are stored.
                return [*names, one.pattern.replace(EMAIL_EXCEPTIONS, ""), int(one.flags)]
        level = [inner for one in level if not callable(one) for inner in attributes_of(one).values()]
    return [*names]
