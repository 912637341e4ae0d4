"""What the engine asks of a guard."""

from collections.abc import Awaitable
from typing import Protocol


class Guard(Protocol):
    """Each stream gets its own `copy.deepcopy` of a guard, which is not used again once it has raised.

    Both methods return the text that is now safe to release, or raise `GuardRejected`. An awaitable in
    place of the text is awaited before the next call.
    """

    def feed(self, text: str, /) -> str | Awaitable[str]: ...

    def finish(self) -> str | Awaitable[str]: ...
