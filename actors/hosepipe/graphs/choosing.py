"""A branch's decision, and the chunks that it read to make it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Any

from ..errors import ConfigurationError
from ..streams import Collector, Derived, Reader
from .plan import Vertex


class Remembering(Derived[Any]):
    """The chooser reads this and may close it. After `rewind`, it gives everything again, and then the rest."""

    def __init__(self, source: Reader[Any]) -> None:
        super().__init__(source)
        self.empty = source.empty
        self._seen: Collector[Any] | None = Collector(source.limits)
        self._replay: deque[Any] = deque()

    def rewind(self) -> None:
        assert self._seen is not None
        self._replay, self._seen = deque(self._seen.items), None

    async def __anext__(self) -> Any:
        if self._replay:
            return self._replay.popleft()
        item = await self._source.__anext__()
        if self._seen is not None:
            self._seen.put(item)
        return item

    def close(self) -> None:
        pass


def chosen_names(branch: Vertex, choice: Any) -> set[str]:
    names = [choice] if isinstance(choice, str) or not isinstance(choice, Iterable) else list(choice)
    for name in names:
        if name not in branch.targets:
            raise ConfigurationError(
                f"the branch after {branch.source!r} chose {name!r:.80}, which is not among {branch.targets}"
            )
    return set(names)
