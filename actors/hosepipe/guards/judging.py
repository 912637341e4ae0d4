"""Applies guards to a whole text, value or error."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import trio

from ..errors import GuardRejected, HosepipeError
from .boundaries import Boundary
from .exceptions import WITHHELD, guard_exception, stand_in
from .matching import Redactor
from .protocol import SAFE_MESSAGE, GuardSpec, rejection, resolved
from .stream import GuardStream
from .turn_ends import TurnEnds
from .values import ValueGuard

#: Seconds that an error waits for the verdicts of async guards.
_ERROR_PATIENCE = 5
#: A number that is written with fewer characters is shown only to patterns, since a moderator's call is costly.
_SHORT_NUMBER = 7


async def guard_text(specs: Sequence[GuardSpec], text: str) -> str:
    """Return what new guards release of a complete text.

    Raises:
        GuardRejected: A guard stopped the text.
    """
    specs = [spec for spec in specs if not isinstance(spec, TurnEnds) or spec.may_be_in(text)]
    if not text or all(isinstance(spec, Redactor) and spec.surely_passes(text) for spec in specs):
        return text
    stream = GuardStream(specs)
    return await resolved(stream.feed(text)) + await resolved(stream.finish())


async def guard_turns(specs: Sequence[GuardSpec], texts: Sequence[str], *, finish: bool = True) -> list[str]:
    """Guard the turns of one text as a whole, and return what is released of each.

    Without `finish`, more turns may follow. The guards then hold the end back, and the list may be shorter.

    Raises:
        GuardRejected: A guard stopped the text.
    """
    stream = GuardStream(specs)
    released = await resolved(stream.feed(texts[0]))
    for text in texts[1:]:
        released += await resolved(stream.feed(Boundary(""))) + await resolved(stream.feed(text))
    if finish:
        released += await resolved(stream.finish())
    return [released[start:end] for start, end in pairwise([0, *stream.boundaries, len(released)])]


async def guard_value(specs: Sequence[GuardSpec], value: Any) -> Any:
    """Guard all the text in a value, without changing the value.

    Returns:
        The value itself if the guards change nothing, and else a copy.

    Raises:
        GuardRejected: A guard stopped a text, or the value cannot be read, or cannot hold a replacement.
    """
    if not specs:
        return value
    verdicts = _Verdicts(specs)
    try:
        guarded = await ValueGuard(verdicts.judge, verdicts.judge_together).guard(value)
    except Exception as error:
        if verdicts.failure is None and isinstance(error, GuardRejected):
            raise
        failure = verdicts.failure or rejection(f"reading a value for guards raised {type(error).__name__}")
    else:
        if verdicts.failure is None:
            return guarded
        failure = verdicts.failure
    raise failure  # Outside the `except`, so that it has no context that quotes the value.


async def guard_error(specs: Sequence[GuardSpec], error: Exception) -> Exception:
    """Guard all that an error shows, without changing the error.

    A text is withheld if a guard rejects it, or has given no verdict after 5 seconds or when the caller is
    cancelled. So is an attribute that guards cannot read. The error's own `partial` is left to the caller.

    Returns:
        The error itself if it is clean. Otherwise a copy with no causes, or a `HosepipeError` that names the
        error's type if a copy would still show guarded text.
    """
    if not specs:
        return error
    verdicts = _Verdicts(specs)
    deadline = trio.current_time() + _ERROR_PATIENCE

    async def judge(text: str, printed: bool) -> str:
        try:
            with trio.fail_at(deadline):
                return await verdicts.judge(text, printed)
        except (Exception, trio.Cancelled):  # A cancellation comes again at the caller's next checkpoint.
            verdicts.known[text] = WITHHELD
            return WITHHELD

    async def judge_together(texts: list[str]) -> None:
        try:
            with trio.fail_at(deadline):
                await verdicts.judge_together(texts)
        except (Exception, trio.Cancelled):
            verdicts.known.update(dict.fromkeys(texts, WITHHELD))

    verdicts.known = {text: text for text in (WITHHELD, vars(error).get(SAFE_MESSAGE, WITHHELD))}
    values = ValueGuard(judge, judge_together)
    partial = error.partial if isinstance(error, HosepipeError) else None

    async def guard(value: Any) -> Any:
        return value if value is partial else await values.guard(value)

    try:
        guarded = cast(Exception, await guard_exception(error, guard))
    except Exception:
        guarded = stand_in(error, WITHHELD)
    if partial is not None and isinstance(guarded, HosepipeError):
        guarded.partial = partial
    return guarded


class _Verdicts:
    """Judges each distinct text once."""

    def __init__(self, specs: Sequence[GuardSpec]) -> None:
        self._specs = specs
        self._patterns = [spec for spec in specs if isinstance(spec, Redactor)]
        self.known: dict[str, str] = {}
        self._judged_together: set[tuple[str, ...]] = set()
        self.failure: Exception | None = None  # the last error that a guard raised

    async def judge(self, text: str, printed: bool) -> str:
        try:
            if printed and len(text) < _SHORT_NUMBER:
                return await guard_text(self._patterns, text)
            if text not in self.known:
                self.known[text] = await guard_text(self._specs, text)
        except Exception as error:
            self.failure = error
            raise
        return self.known[text]

    async def judge_together(self, texts: list[str]) -> None:
        """Judge the turns of one text as a whole, so that `judge` gives each its share of the verdict."""
        if tuple(texts) in self._judged_together:
            return
        self._judged_together.add(tuple(texts))
        try:
            shares = await guard_turns([one for one in self._specs if not isinstance(one, TurnEnds)], texts)
        except Exception as error:
            self.failure = error
            raise
        for text, guarded in zip([*texts, "".join(texts)], [*shares, "".join(shares)], strict=True):
            if guarded != text or text not in self.known:
                self.known[text] = guarded
