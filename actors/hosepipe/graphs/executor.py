"""Carries out a scheduler's decisions: the tasks that run the nodes, and the values and channels between them."""

from __future__ import annotations

from collections.abc import Awaitable
from contextlib import nullcontext
from contextvars import copy_context
from functools import partial
from math import inf
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from ..errors import ConfigurationError, LimitExceeded
from ..runs import STREAMS_IN, Edge, FanInOrder, Mode, NoItems, RunContext, execute, require_value
from ..streams import (
    Channel,
    Converted,
    Fanout,
    IterableSource,
    SingleValue,
    Sink,
    Source,
    TaskScope,
    drive,
    open_unwrapping_nursery,
    private_copy,
)
from .fan_in import FanInSink, fan_in_value
from .plan import Plan
from .rewindable import Rewindable, copier_for
from .scheduler import NodeInput, NodeRun, Scheduler
from .state import GraphNodeState, open_state
from .state_views import WatchedInput

_NO_SCOPE = nullcontext()


class NodeTask:
    """The work of one node run. It has a `scope` only if it may have to be stopped alone."""

    __slots__ = ("node", "run", "scope", "state")

    def __init__(self, node: NodeRun, state: GraphNodeState | None, scope: TaskScope | None) -> None:
        self.node, self.state, self.scope = node, state, scope
        #: The context of the node's runnable. START and branches only pass their input on, and have none.
        self.run: RunContext | None = None

    def stop(self) -> None:
        """Cancel the task."""
        if self.run is not None:
            self.run.counters.note_stop_asked()
        if self.scope is not None:
            self.scope.cancel()


class Executor:
    """One run of a graph.

    Args:
        plan: The graph's shape.
        run: The context of the graph's own run.
        out: Where the output goes, if chunks are to flow from end to end. A node then starts at its first
            chunk. If it is None, each node is invoked once its input is complete.
    """

    def __init__(self, plan: Plan, run: RunContext, out: Sink[Any] | None) -> None:
        self._plan, self._run, self._out = plan, run, out
        self._scheduler = Scheduler(plan)
        self._state = open_state(plan, run)
        self._context = copy_context()
        self._task_name = f"hosepipe node {run.label}"
        self._tasks: dict[NodeRun, NodeTask] = {}
        #: What has been sent to each input that is not complete yet: a stream, or values by sender.
        self._channels: dict[NodeInput, Channel[Any]] = {}
        self._values: dict[NodeInput, dict[str, Any]] = {}
        #: In a job, the order of the chunks at each fan-in that is not complete yet.
        self._orders: dict[NodeInput, FanInOrder] = {}
        #: A failure that ends the graph at once, in place of travelling down its edges.
        self._fatal: Exception | None = None

    async def execute(self, source: Any) -> Any:
        """Run the graph on `source`, which is a `Source` if it streams. Return its value if it does not."""
        scheduler = self._scheduler
        try:
            async with open_unwrapping_nursery() as self._nursery:
                self._start(scheduler.first, source)
        except trio.Cancelled:
            if self._fatal is None:
                if self._state is not None:
                    self._state.end(stopped=True)
                raise
        if scheduler.end in self._orders:
            self._orders.pop(scheduler.end).flush()
        error = scheduler.end.error if self._fatal is None else self._fatal
        if error is not None:
            for other, name in scheduler.other_failures(error):
                vars(error).setdefault("__notes__", []).append(f"the node {name!r} failed too: {other!r}")
            raise error
        if not scheduler.end.senders:
            raise ConfigurationError("the branches chose no way to END")
        if self._state is not None:
            self._state.end()
        if self._out is not None:
            return None
        if isinstance(value := self._take_value(scheduler.end), NoItems):
            names = ", ".join(map(repr, scheduler.end.senders))
            return NoItems(reason=f"{names} gave no items, so the graph has no value")
        return value

    # Starting and ending tasks

    @enable_ki_protection
    def _start(self, node_input: NodeInput, source: Any) -> None:
        """Start the node of `node_input` in a new task."""
        if (task := self._begin(node_input)) is not None:
            work = self._run_on_value if self._out is None else self._run_on_stream
            # This is called in the sender's task, whose context variables the new task must not inherit.
            spawn: Any = self._nursery.start_soon
            self._context.run(spawn, work, task, source, name=f"{self._task_name}/{node_input.port.name}")

    def _begin(self, node_input: NodeInput) -> NodeTask | None:
        """Record that a node starts. Return None if it may not, which ends the graph."""
        try:
            node, completed = self._scheduler.start(node_input)
        except LimitExceeded as error:
            self._abort(error)
            return None
        state = None if self._state is None else self._state.start(node, node_input)
        needs_scope = self._out is not None and node.vertex is not self._plan.last
        self._tasks[node] = task = NodeTask(node, state, TaskScope() if needs_scope else None)
        if completed:
            self._complete(completed)
        return task

    @enable_ki_protection
    def _complete(self, inputs: list[NodeInput]) -> None:
        """End the stream of each input, or start its node on the whole value."""
        for node_input in inputs:
            if self._out is None:
                self._start(node_input, self._take_value(node_input))
            else:
                if node_input in self._orders:
                    self._orders.pop(node_input).flush()
                self._channels.pop(node_input).end(node_input.error)
                if self._state is not None:
                    self._state.note_complete(node_input)

    def _abort(self, error: Exception) -> None:
        if self._fatal is None:
            self._fatal = error
        for task in self._tasks.values():
            task.stop()
        self._nursery.cancel_scope.cancel()

    async def _run_on_value(self, task: NodeTask | None, value: Any) -> None:
        """Run a node on its whole input, and go on while only one node follows. A failure ends the graph."""
        await trio.lowlevel.checkpoint_if_cancelled()
        this_task = trio.lowlevel.current_task()
        while task is not None:
            try:
                await self._invoke(task, value)
            except Exception as error:
                self._scheduler.note_failure(task.node, error)
                self._abort(error)
            if len(completed := self._finish(task, None)) != 1:
                self._complete(completed)
                return
            task, value = self._begin(completed[0]), self._take_value(completed[0])
            # This is cheaper than a new task. The new context takes effect at the checkpoint.
            this_task.name = f"{self._task_name}/{completed[0].port.name}"
            this_task.context = self._context.copy()
            await trio.lowlevel.checkpoint()

    async def _run_on_stream(self, task: NodeTask, source: Source[Any]) -> None:
        """Run one node on a stream. A failure travels down its edges, behind its chunks."""
        scheduler, node, error = self._scheduler, task.node, None
        scope = None if task.scope is None else task.scope.scope
        try:
            with task.scope or _NO_SCOPE:
                await trio.lowlevel.checkpoint_if_cancelled()
                await self._transform(task, source)
        except Exception as failure:
            error = failure
            is_stopping = (scope and scope.cancel_called) or trio.current_effective_deadline() == -inf
            if scheduler.note_failure(node, error) and is_stopping:
                self._abort(error)  # No reader is left to pass it to.
        finally:
            source.close()
            if task.run is not None and scheduler.end.senders.get(node.vertex.key) is node:
                self._run.meter.add(task.run.meter)
        if self._fatal is None and scope and scope.cancelled_caught:
            error = scheduler.interrupt(node)
        if task.state is not None and error is None and not task.state.ancestors_have_finished():
            # A node that left its input early is ahead of its ancestors, whose updates it must pass on.
            await task.state.wait_for_ancestors()
        targets = node.targets
        if completed := self._finish(task, error):
            self._complete(completed)
        if error is not None and self._fatal is None:
            self._stop(scheduler.other_arms(error, targets))

    @enable_ki_protection
    def _finish(self, task: NodeTask, error: Exception | None) -> list[NodeInput]:
        """Record that a node has ended, and return the inputs that this completes."""
        if self._fatal is not None:
            return []
        if self._state is not None and task.state is not None:
            try:
                self._state.finish(task.state, failed=error is not None)
            except Exception as failure:
                self._abort(failure)
                return []
        del self._tasks[task.node]
        return self._scheduler.finish(task.node, error)

    def _stop(self, nodes: list[NodeRun]) -> None:
        for node in nodes:
            self._tasks[node].stop()

    def _execute(
        self, task: NodeTask, mode: Mode, source: Any, out: Sink[Any] | None = None
    ) -> Awaitable[Any]:
        """Run the runnable of a node, or the chooser of a branch, in a context of its own."""
        node, vertex = task.node, task.node.vertex
        assert vertex.runnable is not None
        edge: Edge = "chooser" if vertex.source and vertex.runnable.kind == "node" else "node"
        run = self._run.child(vertex.runnable, vertex.name, edge, task.state)
        if node.loop_pass:
            run.facts["pass"] = node.loop_pass
        if type(source) is Channel:
            run.counters.add_channel(source)
        if (view := task.state) is not None:
            view.run_id = run.id
            if vertex.runnable.real_mode(mode) in STREAMS_IN:
                if mode == "invoke":
                    mode, source = "collect", SingleValue(source)
                source = WatchedInput(source, view, view.ancestors_have_finished)
        if vertex.source is None:
            task.run = run
        return execute(vertex.runnable, run, mode, source, out)

    # Passing whole values

    async def _invoke(self, task: NodeTask, value: Any) -> None:
        node, vertex = task.node, task.node.vertex
        if vertex.runnable is not None:
            if isinstance(value, NoItems):
                # The node gets what it would get in a stream, so that the modes agree.
                result = await self._execute(task, "collect", IterableSource(()))
            else:
                result = await self._execute(task, "invoke", value)
            if vertex.source is None:
                value = result
            elif completed := self._scheduler.choose(node, require_value(result)):
                self._complete(completed)
        self._scheduler.connect(node)
        for position, target in enumerate(node.targets):
            needs_copy = position and not isinstance(value, NoItems)
            self._values.setdefault(target, {})[vertex.key] = private_copy(value) if needs_copy else value

    def _take_value(self, node_input: NodeInput) -> Any:
        values = self._values.pop(node_input)
        if self._scheduler.is_fan_in(node_input):
            return fan_in_value(self._plan, values)
        return values.popitem()[1]

    # Passing streams

    def _transform(self, task: NodeTask, source: Source[Any]) -> Awaitable[Any]:
        vertex = task.node.vertex
        if vertex.runnable is not None and vertex.source is None:
            return self._execute(task, "transform", source, self._open_output(task))
        return self._pass_on(task, source)

    async def _pass_on(self, task: NodeTask, source: Source[Any]) -> None:
        """Send the input of START, or of a branch once it has chosen, to its targets."""
        node, vertex = task.node, task.node.vertex
        copy = copier_for(source)
        if vertex.runnable is not None:
            source = Rewindable(source)
            choice = await self._execute(task, "collect", source)
            source.rewind()
            self._complete(self._scheduler.choose(node, require_value(choice)))
        meter = self._run.meter if self._scheduler.end in node.targets else None
        await drive(source, self._open_output(task), meter, copy)

    def _open_output(self, task: NodeTask) -> Sink[Any]:
        """Return a sink that gives each item to all the node's targets that are still reading."""
        scheduler, node = self._scheduler, task.node
        scheduler.connect(node)
        sinks = []
        for position, target in enumerate(node.targets):
            if target is scheduler.end:
                assert self._out is not None
                sink = self._out
            elif (sink := self._channels.get(target) or self._open_channel(target)).closed:
                continue
            if scheduler.is_fan_in(target):
                sink = FanInSink(self._plan, node.vertex.key, sink)
                if (journal := self._run.journal) is not None:
                    if target not in self._orders:
                        self._orders[target] = journal.fan_in(target.port.name)
                    sink = self._orders[target].sink_for(node.vertex.key, sink)
            sinks.append(Converted(sink, private_copy) if position else sink)
        node.readers = len(sinks)
        if not sinks:
            task.stop()
        return sinks[0] if len(sinks) == 1 else Fanout(sinks)

    def _open_channel(self, node_input: NodeInput) -> Channel[Any]:
        port = node_input.port
        channel: Channel[Any] = Channel(
            self._run.limits, capacity=self._plan.capacities[port], name=f"the input of {port.name}"
        )
        channel.on_first = partial(self._start, node_input, channel)
        channel.on_close = partial(self._stop_unread, node_input)
        self._channels[node_input] = channel
        return channel

    def _stop_unread(self, node_input: NodeInput) -> None:
        if unread := self._scheduler.close(node_input):
            self._stop(unread)
