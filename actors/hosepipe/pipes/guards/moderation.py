"""A guard that releases text only after a check has passed it."""

from __future__ import annotations

import inspect
import io
from collections.abc import Awaitable, Callable
from typing import Literal

from ...errors import ConfigurationError, GuardRejected, LimitExceeded
from ...streams.sentence_cutter import SentenceCutter

Check = Callable[[str], bool | Awaitable[bool]]

_MAX_SENTENCE = 4000
_MAX_HELD = 64 * 2**20


def moderate(check: Check, by: Literal["whole", "sentence"] = "whole") -> Moderator:
    """A guard that holds the whole text, or each sentence, until `check(text)` gives True.

    The check is sync or async. Any other result, or an exception, raises `GuardRejected`. The texts that it
    is given join to exactly the stream; a sentence of over 4,000 characters is judged in parts.
    """
    if not callable(check):
        raise ConfigurationError(f"the check must be a function, not {type(check).__name__}")
    if by not in ("whole", "sentence"):
        raise ConfigurationError(f'by must be "whole" or "sentence", not {by!r}')
    return Moderator(check, by)


class Moderator:
    def __init__(self, check: Check, by: str) -> None:
        self._check = check
        self._by = by
        self._cutter = SentenceCutter(_MAX_SENTENCE) if by == "sentence" else _WholeText()
        self._held = 0

    def __deepcopy__(self, memo: object) -> Moderator:
        return Moderator(self._check, self._by)

    def feed(self, text: str) -> str | Awaitable[str]:
        pieces = self._cutter.feed(text)
        self._held += len(text) - sum(map(len, pieces))
        if self._held > _MAX_HELD:
            raise LimitExceeded(f"more than {_MAX_HELD} characters are waiting for moderation")
        return self._judge(pieces) if pieces else ""

    def finish(self) -> str | Awaitable[str]:
        rest = self._cutter.flush()
        return self._judge([rest]) if rest else ""

    async def _judge(self, pieces: list[str]) -> str:
        for piece in pieces:
            # Raised here, outside the `except`, so that no cause or context carries the text.
            if objection := await self._objection(piece):
                raise GuardRejected(objection)
        return "".join(pieces)

    async def _objection(self, text: str) -> str | None:
        try:
            verdict: object = self._check(text)
            if inspect.isawaitable(verdict):
                verdict = await verdict
        except Exception as error:
            return f"the moderation check raised {type(error).__name__}"
        if isinstance(verdict, bool):
            return None if verdict else "the moderation check rejected the text"
        return f"the moderation check returned {type(verdict).__name__}, not a bool"


class _WholeText:
    """A cutter that never cuts."""

    def __init__(self) -> None:
        self._text = io.StringIO()

    def feed(self, text: str) -> list[str]:
        self._text.write(text)
        return []

    def flush(self) -> str:
        text, self._text = self._text, io.StringIO()
        return text.getvalue()
