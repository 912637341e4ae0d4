"""Where a run's result comes from."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from attrs import evolve, frozen

from ..events import Message, Result, ToolCall, assistant_turn
from ..streams import NO_DEFAULT, NO_ITEMS_MESSAGE, EmptyStream


class ResultSource:
    """Gives a run's result so far.

    A runnable with a result of its own, such as a pipe, provides it. For any other, such as a graph, it is
    read from the run inside that most recently provided one.
    """

    #: Set by a graph with state, on its own run, to give that state.
    state: Callable[[], Any] | None = None
    #: Set by a pipe: the tool calls left to its caller, with their real arguments. Only the caller gets these.
    pending: tuple[ToolCall, ...] = ()
    _own: Callable[[], Result] | None = None
    _latest_inside: ResultSource | None = None

    def __init__(self, parent: ResultSource | None) -> None:
        self._parent = parent

    @property
    def is_own(self) -> bool:
        return self._own is not None

    @property
    def is_known(self) -> bool:
        return self.is_own or self._latest_inside is not None

    def provide(self, make_result: Callable[[], Result]) -> None:
        """Have `make_result` give this run's result. Only the run's own runnable calls this."""
        self._own, outer = make_result, self._parent
        while outer is not None and not outer.is_own:
            outer._latest_inside, outer = self, outer._parent

    def end(self) -> None:
        """Keep the final result in place of whatever makes it, now that the run has ended.

        That refers back to the run, and would keep all of it alive until a pause of the garbage collector.
        """
        self._parent = None
        if self._own is not None:
            with suppress(Exception):  # Such as an answer too large to keep. Only `get` may raise that.
                result = self._own()
                # Whoever gets it may add to its history, so each gets a list of their own.
                self._own = lambda: evolve(result, messages=list(result.messages))

    def get_state(self) -> Any:
        return None if self.state is None else self.state()

    def get(self) -> Result | None:
        if self._own is not None:
            return self._own()
        return None if self._latest_inside is None else self._latest_inside.get()


def with_answer(result: Result, text: str) -> Result:
    """Return `result` with `text` as its answer, in the history too."""
    if result.text == text:
        return result
    if result.text.startswith(text):
        return evolve(result.cut(len(text)), output=None)
    answer = assistant_turn(list(Message("assistant", text).parts))
    return evolve(result, text=text, output=None, messages=[*result.cut(0).messages, *answer])


@frozen
class NoItems:
    """What a run gives in place of a value when its output had no items.

    Attributes:
        default: The value that stands for no items, where there is one, as "" does for a pipe.
        reason: What to tell a caller that needs a value.
    """

    default: Any = NO_DEFAULT
    reason: str = NO_ITEMS_MESSAGE


def require_value(value: Any) -> Any:
    """Return `value`, or raise `EmptyStream` if it is `NoItems`."""
    if isinstance(value, NoItems):
        raise EmptyStream(value.reason)
    return value
