"""A runnable that remembers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from ..errors import ConfigurationError, UnknownJob
from ..events import Event, Message, Prompt, Result
from ..hosts import BlockingCall, choose_parent, on_trio
from ..jobs import MemoryStore, Store
from ..pipes import Pipe
from ..runs import Child, Mode, RunContext, Runnable, accepts
from ..streams import Channel, Sink
from .answers import as_prompt, guard_prompt
from .delivery import ReaderProgress, progress_of
from .identity import owner_digest
from .thread_log import cut_id
from .threads import ChatLimits, ThreadInfo, Threads, check_name
from .turn_run import DEFAULT_THREAD, TurnRun
from .turns import Turn, history_of

Out = TypeVar("Out", covariant=True)

#: How many seconds the default store keeps a thread after its last turn.
DEFAULT_RETENTION = 7 * 24 * 3600


class Chat(Runnable[Prompt, Out]):
    """Keeps one history for each identity and thread, and runs a runnable on it for each new message.

    Call it with the user's new message, `context=` to say who they are, and `thread=`. The history gains that
    message and as much of the answer as the reader was given. The turns of one thread run one at a time.

    Every method raises `ConfigurationError` for a context that is no identity, and `StorageError` if the store
    cannot be read or written.

    Args:
        runnable: A pipe, or any runnable that takes a list of messages.
        name: Its name in paths. Chats that have the same name and store share their threads.
        store: Where the threads are kept. The default is a new `MemoryStore` that keeps a thread for 7 days.
        identity: A function from a call's context to the data that names its user. The default is the context.
        limits: How much it keeps.

    Raises:
        ConfigurationError: An argument is not of the kind described.
    """

    kind = "chat"
    modes = frozenset({"invoke", "stream"})
    record = False  # A job records the runnable inside, and the turn checks whose job it is at every call.

    def __init__(
        self,
        runnable: Runnable[Any, Out],
        name: str = "chat",
        *,
        store: Store | None = None,
        identity: Callable[[Any], Any] | None = None,
        limits: ChatLimits | None = None,
    ) -> None:
        super().__init__(name)
        if not isinstance(runnable, Runnable):
            raise ConfigurationError(
                f"a chat wraps a runnable, such as a Pipe, not {type(runnable).__name__}"
            )
        if not isinstance(store, Store | None):
            raise ConfigurationError(
                "store is a MemoryStore, a SQLiteStore or a RedisStore, from hosepipe.jobs"
            )
        if not (identity is None or (callable(identity) and accepts(identity, 1))):
            raise ConfigurationError("identity is a function of the context, such as lambda user: user.id")
        if not isinstance(limits, ChatLimits | None):
            raise ConfigurationError(f"a chat's limits are a ChatLimits, not {type(limits).__name__}")
        self.runnable = runnable
        self.store = MemoryStore(retention=DEFAULT_RETENTION) if store is None else store
        self.limits = limits or ChatLimits()
        self._identity = identity
        self.capacity, self.empty = runnable.capacity, runnable.empty
        self.has_state, self.state_type = runnable.has_state, runnable.state_type

    @on_trio
    async def messages(self, context: Any, thread: str = DEFAULT_THREAD) -> list[Message]:
        """Return the history that a thread's next turn will be sent. A thread that does not exist has none."""
        return history_of(await self.turns(context, thread))

    @on_trio
    async def turns(self, context: Any, thread: str = DEFAULT_THREAD) -> list[Turn]:
        """Return a thread's turns for display, oldest first, including one that is running or that failed."""
        return (await self._threads(context).read(thread)).turns

    @on_trio
    async def threads(self, context: Any) -> list[ThreadInfo]:
        """Return an identity's threads, with the one that changed last first."""
        return await self._threads(context).infos()

    @on_trio
    async def delete(self, context: Any, thread: str) -> bool:
        """Erase a thread, and return whether it existed. The jobs of its turns in the chat's store expire with it.

        Raises:
            JobBusy: A turn of it is running.
        """
        return await self._threads(context).delete(thread)

    @on_trio
    async def cut(self, context: Any, thread: str, turn: str, length: int) -> bool:
        """Shorten a turn's answer to what a remote reader says that it showed.

        It never waits, and can be called while that turn or a later one runs. Of several cuts, the shortest holds.

        Args:
            context: Whose thread it is.
            thread: The thread's name.
            turn: The turn's id, which its call gave as `turn=`.
            length: How many characters of the answer to keep, as Python counts them.

        Returns:
            Whether the thread has such a turn.
        """
        if type(length) is not int or length < 0:
            raise ConfigurationError(
                f"cut takes the number of characters to keep, 0 or more, not {length!r:.80}"
            )
        threads = self._threads(context)
        entry = (await threads.read(thread)).entries.get(check_name("turn", turn))
        if entry is None:
            return False
        if length < (self.limits.thread_bytes if entry.turn.status == "unfinished" else len(entry.turn.text)):
            with suppress(UnknownJob):  # The thread has just been deleted.
                await self.store.answer(threads.key(thread), cut_id(entry, length), "")
        return True

    def messages_sync(self, context: Any, thread: str = DEFAULT_THREAD) -> list[Message]:
        """Do what `messages` does, from sync code in any thread."""
        return BlockingCall(choose_parent(), partial(self.messages, context, thread)).call()

    def turns_sync(self, context: Any, thread: str = DEFAULT_THREAD) -> list[Turn]:
        """Do what `turns` does, from sync code in any thread."""
        return BlockingCall(choose_parent(), partial(self.turns, context, thread)).call()

    def threads_sync(self, context: Any) -> list[ThreadInfo]:
        """Do what `threads` does, from sync code in any thread."""
        return BlockingCall(choose_parent(), partial(self.threads, context)).call()

    def delete_sync(self, context: Any, thread: str) -> bool:
        """Do what `delete` does, from sync code in any thread."""
        return BlockingCall(choose_parent(), partial(self.delete, context, thread)).call()

    def cut_sync(self, context: Any, thread: str, turn: str, length: int) -> bool:
        """Do what `cut` does, from sync code in any thread."""
        return BlockingCall(choose_parent(), partial(self.cut, context, thread, turn, length)).call()

    def _threads(self, context: Any) -> Threads:
        identity = context if self._identity is None else self._identity(context)
        return Threads(self.store, self.name, owner_digest(identity), self.limits)

    def children(self) -> list[Child]:
        return [Child("node", self.runnable.name, self.runnable)]

    def annotations(self, mode: Mode) -> tuple[Any, Any]:
        return str | Message | list | tuple, self.runnable.annotations(self.runnable.real_mode(mode))[1]

    def track_output(self, run: RunContext, channel: Channel[Any]) -> tuple[Sink[Any], Callable[[], Result]]:
        progress_of[run.id] = progress = ReaderProgress(channel, channel)

        def as_far_as_read() -> Result:
            read = progress.snapshot()
            return evolve(run.result(), text=read.text, output=read.output, messages=read.messages)

        return progress, as_far_as_read

    def output_as_events(self, run: RunContext, events: Channel[Event]) -> Sink[Any]:
        pipe = self.runnable
        # The text of a plain answer comes as a `TextDelta` and at once as an `Output`. A reader may show either.
        is_twice = isinstance(pipe, Pipe) and not (pipe.schema or pipe.validator or pipe.transformation)
        lead = int(is_twice and run.journal is None and not run.outer_guards)
        progress_of[run.id] = progress = ReaderProgress(events, super().output_as_events(run, events), lead)
        return progress

    async def prepare_input(self, run: RunContext, source: Any) -> Any:
        prompt = as_prompt(source)
        # A pipe's handlers see only the guarded prompt, and so do those of its chat.
        return await guard_prompt(run, self.runnable, prompt) if isinstance(self.runnable, Pipe) else prompt

    async def perform(self, run: RunContext, mode: Mode, source: Any, out: Any) -> Any:
        return await TurnRun(self.runnable, self._threads(run.context), run, mode, out).answer(source)
