"""What a node or a tool calls in a job: `ask` and `step`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from inspect import iscoroutinefunction
from types import FunctionType
from typing import Any, TypeVar, overload

import trio

from ..errors import ConfigurationError, JobNeeded
from ..hosts import on_trio, on_user_loop
from ..runs import (
    Mode,
    RunContext,
    RunnableBase,
    enclosing_run,
    execute,
    function_name,
    is_generator,
    run_in_thread,
)
from .run_journal import RunJournal

T = TypeVar("T")


@overload
async def ask(value: Any, *, answer: type[T]) -> T: ...
@overload
async def ask(value: Any, *, answer: Any = ...) -> Any: ...
@on_trio
async def ask(value: Any, *, answer: Any = Any) -> Any:
    """Ask a person, from a node or a tool in a job, and return the answer. It also works as `approve=ask`.

    If there is no answer yet, this waits while the rest of the job goes on, and then the job's call raises
    `Paused`. When the job carries on, the node's code runs again from its start, and this returns at once.

    Args:
        value: The question: text, or any value that has a JSON form.
        answer: The type of the answer. The default is `bool` for an approval, and otherwise any plain value.

    Raises:
        ConfigurationError: The caller is not part of a job, or the value or the type has no JSON form.
    """
    run = enclosing_run()
    if run is None or not isinstance(run.journal, RunJournal):
        raise JobNeeded("ask works only in a node or a tool of a job; give the call job=store.job(name)")
    await trio.lowlevel.checkpoint()
    return await run.journal.ask(value, answer)


class _Step(RunnableBase):
    """One call of a function by `step`. Its input is its arguments, by position or by name."""

    kind = "step"
    modes = frozenset({"invoke"})

    def __init__(self, function: Callable[..., Any], call: partial[Any], idempotent: bool, key: Any) -> None:
        super().__init__(function_name(function) or "step")
        self.function, self.idempotent, self.key, self._call = function, idempotent, key, call

    @property
    def callee(self) -> Callable[..., Any]:
        """The function without the arguments of any `partial`, which are part of the step's input."""
        return self._call.func

    @property
    def work(self) -> object:
        """All that decides what the step does. The journal sees only its name and digests of its data."""
        function = self._call.func
        if isinstance(function, FunctionType):  # A closure is a new function each time that it is defined.
            return (
                function.__code__,
                function.__closure__,
                function.__defaults__,
                self._call.args,
                self._call.keywords,
            )
        return function, self._call.args, self._call.keywords

    async def perform(self, run: RunContext, mode: Mode, source: Any, out: Any) -> Any:
        is_async = iscoroutinefunction(self._call) or iscoroutinefunction(type(self.function).__call__)
        return await on_user_loop(self._call() if is_async else await run_in_thread(self._call))


@overload
async def step(
    function: Callable[..., Awaitable[T]],
    /,
    *args: Any,
    idempotent: bool = ...,
    step_key: Any = ...,
    **kwargs: Any,
) -> T: ...
@overload
async def step(
    function: Callable[..., T], /, *args: Any, idempotent: bool = ..., step_key: Any = ..., **kwargs: Any
) -> T: ...
@on_trio
async def step(
    function: Any, /, *args: Any, idempotent: bool = False, step_key: Any = None, **kwargs: Any
) -> Any:
    """Call `function(*args, **kwargs)` as a recorded side effect, from a node or a tool.

    In a job, a step that has ended is never run again: it gives its recorded result, or raises its recorded
    error. With no job it is simply called. A sync function runs in a worker thread.

    Args:
        function: What to call, or a tool. Annotate its result if that is of a class of your own.
        idempotent: Whether to run it again if it was interrupted, in place of asking a person.
        step_key: A plain value that says which objects it acts on. A replay compares this in place of their data.

    Raises:
        ConfigurationError: `function` is not a function that returns its result.
    """
    if not callable(function) or is_generator(function):
        raise ConfigurationError(
            f"step takes a function and its arguments, as in step(charge, 500), not a {type(function).__name__}"
        )
    if isinstance(function, RunnableBase):  # It is a tool, since it can be called.
        tool: Any = function
        function, idempotent = tool.function, idempotent or tool.idempotent
    call = partial(function, *args, **kwargs)
    runnable = _Step(function, call, idempotent, step_key)
    arguments = {str(position): one for position, one in enumerate(call.args)} | call.keywords
    if (run := enclosing_run()) is None:
        return await runnable.perform(None, "invoke", arguments, None)  # type: ignore[arg-type]
    return await execute(runnable, run.child(runnable, runnable.name, "call"), "invoke", arguments)
