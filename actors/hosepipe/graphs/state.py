"""Carries a graph's state along its edges, during one run.

A node that finishes sends a version of the state to each of its targets. A node sees the merge of the
versions that it was sent.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import trio

from ..runs import RunContext
from .plan import Plan
from .scheduler import NodeInput, NodeRun
from .state_history import Author, StateHistory, Version
from .state_schema import StateSchema, Values
from .state_views import NodeState

#: Earlier versions are forgotten once there are this many, so that a long loop frees what it has replaced.
_VERSIONS_KEPT = 32


class GraphNodeState(NodeState):
    """The view of a graph's node, which also knows when the node's ancestors have finished."""

    #: The id of the node's own run.
    run_id: str | None = None

    def __init__(self, graph: GraphState, node_input: NodeInput, name: str) -> None:
        super().__init__(graph.schema, graph.initial, name, partial(graph.values_at, node_input))
        self.input = node_input
        self._input_complete = trio.Event() if node_input.pending else None
        # The ancestors of a nested graph are those of its first node too.
        self._enclosing = None if node_input.senders else graph.enclosing_node

    def note_input_complete(self) -> None:
        """Record that the node's senders have all finished."""
        if self._input_complete is not None:
            self._input_complete.set()

    def ancestors_have_finished(self) -> bool:
        """Return whether every update that the node is to see has been made."""
        return not self.input.pending and (not self._enclosing or self._enclosing.ancestors_have_finished())

    async def wait_for_ancestors(self) -> None:
        """Wait until `ancestors_have_finished` is true."""
        if self._input_complete is not None and self.input.pending:
            await self._input_complete.wait()
        if self._enclosing is not None:
            await self._enclosing.wait_for_ancestors()


class GraphState:
    """The state during one run of a graph. `open_state` makes one.

    Args:
        plan: The graph's shape.
        schema: The state's fields.
        initial: The instance that the call started with.
        values: Gives the values that the graph starts with.
        outer: If the graph has no state of its own, the view of the run that it is part of.
        enclosing_node: The same view, if the graph is itself that node.
    """

    def __init__(
        self,
        plan: Plan,
        schema: StateSchema,
        initial: Any,
        values: Callable[[], Values],
        outer: NodeState | None = None,
        enclosing_node: GraphNodeState | None = None,
    ) -> None:
        self.schema, self.initial, self.enclosing_node = schema, initial, enclosing_node
        self._plan, self._outer = plan, outer
        self._history = StateHistory(schema, values, cache_size=2 * len(plan.vertices))
        #: The versions that were sent to each input whose node has not finished. None stands for no target.
        self._sent: dict[NodeInput | None, list[Version]] = {}
        self._running: dict[NodeInput, tuple[NodeRun, GraphNodeState]] = {}
        # A nested graph has to hand all its updates on.
        self._may_forget = outer is None

    def start(self, node: NodeRun, node_input: NodeInput) -> GraphNodeState:
        """Return the view for a node run that is starting."""
        view = GraphNodeState(self, node_input, node.vertex.description)
        self._running[node_input] = (node, view)
        return view

    def note_complete(self, node_input: NodeInput) -> None:
        """Record that the senders of `node_input` have all finished."""
        if node_input in self._running:
            self._running[node_input][1].note_input_complete()

    def values_at(self, node_input: NodeInput) -> Values:
        """Return the values that the node of a complete input sees."""
        return self._history.values(self._history.merge(self._sent.get(node_input, ())))

    def finish(self, view: GraphNodeState, *, failed: bool = False, check: bool = True) -> None:
        """Send a node's version to its targets. If it `failed`, its own updates are left out.

        Raises:
            ConfigurationError: With `check`, two of its ancestors updated a field with no reducer in parallel.
        """
        history, node = self._history, self._running.pop(view.input)[0]
        check = check and not failed
        self._may_forget &= check  # Otherwise an ancestor may still be running, on an earlier version.
        version = history.merge(self._sent.pop(view.input, ()), check=check)
        view.is_open = False
        # An observer may read the state after its node has finished.
        view.inherited = partial(history.values, version)
        if view.updates and not failed:
            author = Author(self._plan.position(node.vertex.name, node.loop_pass), view.name)
            version = history.extend(version, author, view.updates)
        if version.depth >= _VERSIONS_KEPT and self._may_forget and not self._sent:
            version = history.restart_from(version)
        targets: list[NodeInput | None] = [*node.targets] or [None]
        for target in targets:
            self._sent.setdefault(target, []).append(version)

    def end(self, *, stopped: bool = False) -> None:
        """Combine the updates of all the nodes, and hand them on if the state belongs to an outer graph.

        Raises:
            ConfigurationError: Two nodes updated a field with no reducer in parallel.
        """
        for _, view in list(self._running.values()):
            self.finish(view, check=False)
        version = self._latest(check=not stopped)
        if self._outer is not None:
            self._outer.record(self._history.updates(version))
        elif not stopped:
            self._history.values(version)  # A reducer's failure belongs to this run, whoever reads the state.

    def snapshot(self) -> Any:
        """Return an ordinary instance of the state, with the updates of the nodes that have finished."""
        return self.schema.writable_instance(self.initial, self._history.values(self._latest(check=False)))

    def _latest(self, check: bool) -> Version:
        return self._history.merge(list(chain.from_iterable(self._sent.values())), check=check)


def open_state(plan: Plan, run: RunContext) -> GraphState | None:
    """Return the state for a run of a graph: its own, or else that of a graph around it, if there is one.

    Raises:
        ConfigurationError: The call's `state=` is of the wrong class, or is needed and missing.
    """
    if plan.state is not None:
        initial, values = plan.state.initial(run.options.get("state"))
        state = GraphState(plan, plan.state, initial, lambda: values)
        run.results.state = state.snapshot
        return state
    if not isinstance(outer := run.state_view, NodeState):
        return None
    if isinstance(outer, GraphNodeState) and outer.run_id == run.id:
        # The graph's own nodes each know when they may read, so it need not have read all its input.
        return GraphState(plan, outer.schema, outer.initial, outer.inherited, outer, outer)
    return GraphState(plan, outer.schema, outer.initial, outer.values_for_part(), outer)
