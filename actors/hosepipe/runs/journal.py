"""All that the engine knows of jobs. `hosepipe.jobs` implements it, and a run outside a job has no journal."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar, runtime_checkable

import trio

from ..streams import Sink

T = TypeVar("T")


class FanInOrder(Protocol):
    """Records the order in which chunks meet at a fan-in, and repeats it in a replay."""

    def sink_for(self, sender: str, sink: Sink[Any]) -> Sink[Any]:
        """Return the sink that `sender` is to use in place of `sink`."""

    def flush(self) -> None:
        """Pass on any chunks that still wait for their turn. Call this when the senders have ended."""


class Journal(Protocol):
    """One run's part of its job's journal."""

    #: Whether the run is answered from the journal.
    replayed: bool

    @property
    def is_pausing(self) -> bool:
        """Whether the job's tasks are being cancelled so that it can pause."""

    def child(self) -> Journal:
        """Return the journal of a new run inside this one."""

    async def execute(
        self, perform: Callable[..., Awaitable[Any]], runnable: Any, run: Any, *arguments: Any
    ) -> Any:
        """Await `perform(runnable, run, mode, source, out, echo)`, with the work recorded or replayed."""

    async def model_turn(self, call: Any, model: Any, mute: Callable[[bool], None]) -> bool:
        """Complete a `ModelCall`, and return whether it was replayed. `mute` silences its text for callbacks."""

    async def guard_turn(self, call: Any, model: Any) -> None:
        """Complete the `ModelCall` of a guard that is judging this run, without paying for it a second time."""

    def note_turn_end(self, text: str, following: str) -> None:
        """Record what was added to the call's `TurnEnds`, since a finished pipe is replayed without its turns."""

    async def once(self, work: Callable[[], Awaitable[T]], request: Any, idempotent: bool) -> T:
        """Return the result of a tool's `work`, or raise its error, without running it a second time.

        If it was interrupted after `begin_effect` and is not idempotent, a person is asked about `request`.
        """

    def bind_answers(self, arguments: Any) -> None:
        """Make the answers to this run's questions hold only for a tool's call with these arguments."""

    async def begin_effect(self, timeout: trio.CancelScope | None) -> None:
        """Commit that this run is about to act on the world. `timeout` is stopped while it waits for an answer."""

    async def ask_caller(self, call: Any) -> Any:
        """Return the answer to a `ToolCall` that has no function, pausing the job until there is one."""

    def fan_in(self, name: str) -> FanInOrder:
        """Return the order for the next stream in which this graph's arms meet at the node `name`."""

    def note_update(self, fields: dict[str, Any]) -> None:
        """Learn that the run has just updated its graph's state."""


@runtime_checkable
class JobOption(Protocol):
    """What a call takes as `job=`."""

    def new_journal(self, streams_out: bool) -> Journal:
        """Return the journal of the call's own run."""
