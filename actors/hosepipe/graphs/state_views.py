"""What `current_run().state` and `current_run().update` reach."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..errors import ConfigurationError
from ..runs.context import current
from ..streams import NO_DEFAULT, Source, View
from .state_history import Update, by_field, parallel_updates
from .state_schema import StateSchema, Values


class NodeState:
    """The state as one node run sees it, and the updates that the run has made.

    Args:
        schema: The state's fields.
        initial: The instance that the graph's call started with.
        name: What errors call the run.
        inherited: Gives the values after the updates of the node's ancestors, once those have finished.

    Attributes:
        updates: Its updates, in order. No other node sees them until the run has finished.
        is_readable: False while the node takes a stream that it has not read to the end.
        is_open: Whether it can still be updated.
    """

    def __init__(self, schema: StateSchema, initial: Any, name: str, inherited: Callable[[], Values]) -> None:
        self.schema, self.initial, self.name, self.inherited = schema, initial, name, inherited
        self.updates: list[Update] = []
        self.is_readable = self.is_open = True
        self._instance: Any = None
        #: How many of its updates `_values_after` last applied, and the result.
        self._applied: tuple[int, Values] | None = None

    def values(self) -> Values:
        """Return the values that the node sees, or raise `ConfigurationError` if it is too early."""
        if not self.is_readable:
            raise ConfigurationError(
                f"{self.name} read the state before its input had ended, when earlier nodes may still update "
                "it; read the stream to its end first, or take the whole value"
            )
        return self.inherited()

    def values_for_part(self) -> Callable[[], Values]:
        """Return what gives the values for a part of the node that begins now, after the updates so far."""
        return partial(self._values_after, len(self.updates))

    def _values_after(self, count: int) -> Values:
        done, values = self._applied if self._applied and self._applied[0] <= count else (0, self.values())
        if done < count:
            values = self.schema.apply(values, by_field(self.updates[done:count]))
            self._applied = count, values
        return values

    def read(self) -> Any:
        """Return the state as a read-only instance of its class."""
        if self._instance is None:
            self._instance = self.schema.read_only_instance(self.initial, self.values())
        return self._instance

    def update(self, fields: dict[str, Any]) -> None:
        """Check `fields`, and record copies of them."""
        if (found := current.get()) is not None and found[1] is None:
            raise ConfigurationError(
                "a callback, handler or guard only observes, and cannot update the state"
            )
        updates = []
        for name, value in fields.items():
            self.schema.field(name).check_update(value)
            updates.append((name, self.schema.stored(name, value)))
        self.record(updates)

    def record(self, updates: list[Update]) -> None:
        """Add checked, read-only updates. Every update of a state passes through here."""
        if not self.is_open:
            raise ConfigurationError(f"{self.name} has finished, so it can no longer update the state")
        self.updates += updates

    @contextmanager
    def split(self, names: list[str]) -> Iterator[list[NodeState]]:
        """Give a view to each of several parts of the node that run at once, such as tool calls.

        When the block ends, their updates become the node's, in the order of `names`. If it fails, none does.

        Raises:
            ConfigurationError: Two parts updated the same field, and it has no reducer.
        """
        parts = [NodeState(self.schema, self.initial, name, self.values_for_part()) for name in names]
        try:
            yield parts
        except Exception:
            raise
        except BaseException:
            self._join(parts, check=False)
            raise
        else:
            self._join(parts, check=True)
        finally:
            for part in parts:
                part.is_open = False

    def _join(self, parts: list[NodeState], check: bool) -> None:
        authors: dict[str, NodeState] = {}
        for part in parts if check else ():
            for name, _ in part.updates:
                if self.schema.fields[name].reducer is None and authors.setdefault(name, part) is not part:
                    raise parallel_updates(self.schema, name, authors[name].name, part.name)
        self.record([update for part in parts for update in part.updates])


class WatchedInput(View[Any]):
    """A node's input stream. The node may read the state only once it has read this to the end.

    Args:
        source: The stream.
        state: The node's view of the state.
        is_complete: Says whether the node's senders have all finished.
    """

    def __init__(self, source: Source[Any], state: NodeState, is_complete: Callable[[], bool]) -> None:
        super().__init__(source)
        self._state, self._is_complete = state, is_complete
        state.is_readable = False

    async def __anext__(self) -> Any:
        try:
            return await self._source.__anext__()
        except Exception:
            self._state.is_readable = self._is_complete()
            raise

    async def concat(self, default: Any = NO_DEFAULT) -> Any:
        try:
            return await self._source.concat(default)
        finally:
            self._state.is_readable = self._is_complete()
