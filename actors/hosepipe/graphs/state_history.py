"""The versions of a graph's state during one run. It does no I/O.

Invariants:
- A `Version` is a chain of changes on top of the initial state, in the order of their positions. A node run's
  position is after those of all its ancestors, and does not depend on timing.
- Merging versions gives the chain of all their changes, each once. So the result depends only on which
  changes there are, and never on when they were made.
- Values are worked out when they are asked for, from the nearest version that has them. A loop that only
  writes therefore applies each update once.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..errors import ConfigurationError
from .state_schema import StateSchema, Values

#: The name of a field, and the read-only value to update it with.
Update: TypeAlias = tuple[str, Any]


class Author(NamedTuple):
    """A node run that changes the state: its position in the graph's order, and its name in errors."""

    position: tuple[int, ...]
    name: str


class Change(NamedTuple):
    """The updates of one node run. `replaces` has the last author that it saw of each field with no reducer."""

    author: Author
    updates: list[Update]
    replaces: dict[str, Author | None]


class Version:
    """The state after `change`, or the initial state if that is None."""

    __slots__ = ("authors", "change", "depth", "initial", "previous", "values")

    def __init__(self, previous: Version | None, change: Change | None) -> None:
        self.previous, self.change = previous, change
        self.depth: int = previous.depth + 1 if previous else 0
        #: Gives the values at the start of the chain.
        self.initial: Callable[[], Values] = previous.initial if previous else dict
        #: The last author of each field that has no reducer.
        self.authors: dict[str, Author] = previous.authors if previous else {}
        if change and change.replaces:
            self.authors = self.authors | dict.fromkeys(change.replaces, change.author)
        self.values: Values | None = None

    def __lt__(self, other: Version) -> bool:
        """Put the latest version first in a heap."""
        return self.change is not None and (other.change is None or self.change.author > other.change.author)


class StateHistory:
    """Makes, merges and evaluates versions.

    Args:
        schema: The state's fields.
        initial: Gives the values that the run starts with.
        cache_size: How many versions keep their values. Any other has to be worked out again.
    """

    def __init__(self, schema: StateSchema, initial: Callable[[], Values], cache_size: int) -> None:
        self._schema, self._cache_size = schema, cache_size
        self._root = Version(None, None)
        self._root.initial = initial
        self._cached: deque[Version] = deque()
        # Equal merges give the same object, so that a later merge finds its common ancestor at once.
        self._merged: dict[tuple[Version, Author], Version] = {}

    def extend(self, version: Version, author: Author, updates: list[Update]) -> Version:
        """Return the version after `author`, who saw `version`, has made `updates`."""
        if not updates:
            return version
        fields = self._schema.fields
        replaces = {name: version.authors.get(name) for name, _ in updates if fields[name].reducer is None}
        return Version(version, Change(author, updates, replaces))

    def merge(self, versions: Sequence[Version], *, check: bool = True) -> Version:
        """Return the version that has the changes of all `versions`.

        Raises:
            ConfigurationError: With `check`, two changes that did not see each other replace the same field.
        """
        if len(versions) == 1:
            return versions[0]
        seen = set(versions)
        heads = list(seen) or [self._root]
        heapq.heapify(heads)
        changes: dict[Author, Change] = {}
        while len(heads) > 1:
            latest = heapq.heappop(heads)
            assert latest.change is not None
            assert latest.previous is not None
            changes[latest.change.author] = latest.change
            if latest.previous not in seen:
                seen.add(latest.previous)
                heapq.heappush(heads, latest.previous)
        version = heads[0]
        for author, change in reversed(changes.items()):
            for name, replaced in change.replaces.items():
                if check and (other := version.authors.get(name)) and other != replaced:
                    raise parallel_updates(self._schema, name, other.name, author.name)
            if (version, author) not in self._merged:
                self._merged[version, author] = Version(version, change)
            version = self._merged[version, author]
        return version

    def values(self, version: Version) -> Values:
        """Return the value of each field in `version`."""
        if version.values is not None:
            return version.values
        base, updates = self._updates_since(version, lambda earlier: earlier.values is not None)
        values = self._schema.apply(base.initial() if base.values is None else base.values, by_field(updates))
        version.values = values
        self._cached.append(version)
        if len(self._cached) > self._cache_size:
            self._cached.popleft().values = None
        return values

    def updates(self, version: Version) -> list[Update]:
        """Return every update in `version`, in order."""
        return self._updates_since(version, lambda earlier: False)[1]

    def restart_from(self, version: Version) -> Version:
        """Forget all that came before `version`, which must be the only one in use. Return the new root."""
        values = self.values(version)
        self._root = Version(None, None)
        self._root.initial = lambda: values
        self._cached.clear()
        self._merged.clear()
        return self._root

    def _updates_since(
        self, version: Version, is_base: Callable[[Version], bool]
    ) -> tuple[Version, list[Update]]:
        changes = []
        while version.change is not None and version.previous is not None and not is_base(version):
            changes.append(version.change)
            version = version.previous
        return version, [update for change in reversed(changes) for update in change.updates]


def by_field(updates: list[Update]) -> dict[str, list[Any]]:
    """Return the values in `updates` for each field, in order."""
    grouped: dict[str, list[Any]] = {}
    for name, value in updates:
        grouped.setdefault(name, []).append(value)
    return grouped


def parallel_updates(schema: StateSchema, field: str, first: str, second: str) -> ConfigurationError:
    """Return the error for two parallel updates of a field that has no reducer."""
    return ConfigurationError(
        f"{first} and {second} update {schema.fields[field].label} in parallel, and it has no reducer to "
        "combine them; annotate it with one, as in Annotated[list[str], operator.add]"
    )
