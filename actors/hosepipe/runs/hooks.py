"""Calling one handler's hooks for one run, so that they can neither fail it nor hold it up for long."""

from __future__ import annotations

from collections.abc import Callable
from inspect import isawaitable
from math import inf
from typing import Any

import trio

from ..events import Metrics, Outcome, Usage
from ..hosts import observe_on_user_loop
from ..streams import Channel, Reader, Statistics, private_copy, without_chunk_limit
from .base import Mode
from .context import RunContext, current
from .handlers import HandlerSubscription
from .observers import Observer, is_own_failure, logger


class RunInfo:
    """One run, as one handler sees it.

    Attributes:
        run_id: Unique to the run. Its events and chunks have the same.
        path: The names from the outermost runnable down to this one.
        name: The last of them.
        kind: "pipe", "chat", "graph", "node", "tool", "step", "remote" or "model".
        mode: The mode that it really runs in.
        edge: How it is related to its parent: "node", "tool", "model", a child's role, or "call".
        role: The role of the outermost child on its path, or else "model".
        context: What the caller gave as `context=`.
        started_at: When it began, on trio's clock.
        state: A dict that is private to this handler and this run.
        error: What the run failed with, once it has.
    """

    def __init__(self, run: RunContext, mode: Mode) -> None:
        self._run = run
        self.run_id, self.path, self.name, self.kind, self.mode = run.id, run.path, run.name, run.kind, mode
        self.edge, self.role, self.context = run.edge, run.role, run.context
        self.started_at = run.counters.started_at
        self.state: dict[Any, Any] = {}
        self.error: Exception | None = None

    def __repr__(self) -> str:
        return f"<RunInfo {self.kind} {self._run.label}>"

    @property
    def parent(self) -> str | None:
        """The `run_id` of its parent."""
        return self._run.parent_id

    @property
    def outcome(self) -> Outcome | None:
        """How it ended, or None while it is running."""
        return self._run.outcome

    @property
    def ended_at(self) -> float | None:
        """When it ended, on trio's clock, or None while it is running."""
        return self._run.counters.ended_at

    @property
    def replayed(self) -> bool:
        """Whether it is answered from its job's journal, so that no work is done and nothing is spent."""
        return self._run.journal is not None and self._run.journal.replayed

    @property
    def metrics(self) -> Metrics:
        """Its metrics so far."""
        return self._run.counters.metrics()

    @property
    def usage(self) -> Usage:
        """The tokens that it and its descendants have used."""
        return self._run.counters.usage

    @property
    def facts(self) -> dict[str, Any]:
        """What it has noted about itself, such as its model or its validator's verdict. No payloads."""
        return dict(self._run.facts)

    @property
    def model_facts(self) -> dict[str, Any]:
        """For a pipe, the `facts` of its latest attempt at a model call. Otherwise it is empty."""
        return dict(self._run.counters.model_facts or {})

    @property
    def buffered(self) -> list[tuple[str, Statistics]]:
        """The name and the statistics of each channel that it fills or reads."""
        return [(channel.name, channel.statistics()) for channel in self._run.counters.channels]


class HookCaller:
    """Calls one handler's hooks for one run, so that they begin in order.

    A sync hook runs in the run's own task, unless it must wait for an earlier async one.
    """

    def __init__(self, subscription: HandlerSubscription, run: RunContext, mode: Mode) -> None:
        self.handler, self.observers, self.run = subscription.handler, subscription.observers, run
        self.info = RunInfo(run, mode)
        #: Set when the next hook may begin.
        self._previous: trio.Event | None = None

    def describe(self, hook: str) -> str:
        """Return a hook's name for logs."""
        return f"{type(self.handler).__name__}.{hook} on {self.run.label}"

    def take_turn(self) -> tuple[trio.Event | None, trio.Event]:
        """Return the event that a hook waits for before it begins, if any, and the one that it must set."""
        previous = None if self._previous is None or self._previous.is_set() else self._previous
        self._previous = trio.Event()
        return previous, self._previous

    def call(self, name: str, *values: Any, shield: bool = True) -> None:
        """Call a hook, if it is defined, with copies of `values`. An async one goes on in its own task."""
        if (hook := getattr(self.handler, name, None)) is None:
            return
        arguments = (self.info, *map(private_copy, values))
        must_wait = self._previous is not None and not self._previous.is_set()
        try:
            pending = None if must_wait else hook(*arguments)
        except BaseException as error:
            self.log_failure(name, error)
            return
        if not (must_wait or isawaitable(pending)):
            return
        previous, done = self.take_turn()

        async def in_turn() -> None:
            try:
                if previous is not None:
                    await previous.wait()
                with trio.move_on_after(self.handler.patience) as scope:
                    await observe_on_user_loop(hook(*arguments) if must_wait else pending)
                if scope.cancelled_caught:
                    logger.warning("%s was cancelled after %g s", self.describe(name), self.handler.patience)
            finally:
                done.set()

        self.observers.start_hook(in_turn, self.describe(name), shield=shield)

    def finish(self) -> None:
        """Call `on_finish`. For the outermost run it waits for the observers, so that its metrics are final."""
        if self.run.parent is None:
            self.observers.call_at_end(self._finish_outermost)
        else:
            self.call("on_finish")

    def _finish_outermost(self) -> None:
        token = current.set((self.run, None))
        try:
            self.call("on_finish")
        finally:
            current.reset(token)

    def log_failure(self, name: str, error: BaseException) -> None:
        """Log a hook's error. A cancellation is raised again."""
        if not is_own_failure(error):
            raise error
        logger.error("%s failed", self.describe(name), exc_info=error)


class ItemHook:
    """A sink that calls `on_input_item` or `on_output_item`. A hook that fails sees no more of the run."""

    def __init__(self, caller: HookCaller, name: str) -> None:
        self._caller, self._name = caller, name
        self._hook: Callable[[RunInfo, Any], object] | None = getattr(caller.handler, name)

    def put(self, item: Any) -> bool:
        try:
            if self._hook is not None:
                self._hook(self._caller.info, item if type(item) is str else private_copy(item))
        except BaseException as error:
            self._hook = None
            self._caller.log_failure(self._name, error)
        return False

    async def pause(self) -> None:
        await trio.lowlevel.checkpoint()


class StreamHook(Observer):
    """The copy of a stream that `on_start_stream` or `on_end_stream` reads, and that hook's task.

    A handler that stalls once is detached for the rest of the call, so that it does not hold up every run.
    """

    shielded = True

    def __init__(self, caller: HookCaller, name: str) -> None:
        handler, run = caller.handler, caller.run
        super().__init__(
            run.counters,
            limits=without_chunk_limit(run.limits),  # Watching must not add a limit to the run.
            capacity=handler.capacity,
            overflow=handler.overflow,
            patience=handler.patience,
            name=caller.describe(name),
        )
        self._caller, self._hook_name = caller, name
        self._detached_handlers = run.subscribers.detached_handlers
        self._scope = trio.CancelScope(shield=True)
        if id(handler) in self._detached_handlers:
            self.channel.detach(self.channel.too_slow_error("had stalled earlier in this call"))
        else:
            self._previous, self._begun = caller.take_turn()
            caller.observers.start(self)

    def put(self, item: Any) -> bool:
        return self.channel.put(item if type(item) is str else private_copy(item))

    async def pause(self) -> None:
        await self.channel.pause()

    async def read(self) -> None:
        caller = self._caller
        with self._scope:
            try:
                if self._previous is not None:
                    await self._previous.wait()
                self._begun.set()
                hook = getattr(caller.handler, self._hook_name)
                await observe_on_user_loop(hook(caller.info, Reader(self.channel)))
            except BaseException as error:
                if isinstance(error, trio.Cancelled) and self._would_miss_the_outcome():
                    caller.call("on_cancel")
                # The run's own failure, which the hook merely read from its copy, is not the hook's.
                if self.channel.detached or not self.channel.exhausted or error is not self.channel.error:
                    caller.log_failure(self._hook_name, error)
            finally:
                self._begun.set()

    def _would_miss_the_outcome(self) -> bool:
        """Return whether the call was left before this hook had read to the end of a run that finished."""
        is_unread = self._hook_name == "on_end_stream" and not (self.channel.exhausted or self.channel.closed)
        return is_unread and self._caller.run.outcome == "finished" and self._caller.observers.stopped

    def stall_deadline(self, channel: Channel[Any]) -> float:
        stalled_before = id(self._caller.handler) in self._detached_handlers and not self.channel.ended
        return -inf if stalled_before else super().stall_deadline(channel)

    def on_stall(self, channel: Channel[Any]) -> None:
        self._detached_handlers[id(self._caller.handler)] = self._caller.handler
        if self.channel.ended:
            logger.warning(
                "%s", self.channel.too_slow_error(f"made no progress for {self.channel.patience:g} s")
            )
            self.cancel()
        else:
            super().on_stall(channel)

    def detach_after_end(self) -> None:
        self.channel.shrink_backlog()
        self.channel.detached, self.channel.error = (
            True,
            self.channel.too_slow_error(f"was still behind {self.channel.patience:g} s after the end"),
        )

    def cancel(self) -> None:
        self.cancelled = True
        self._scope.cancel()

    def is_idle(self) -> bool:
        return False
