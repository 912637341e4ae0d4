"""The threads of one chat in a job store: their names, their limits, and taking turns at them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import datetime
from urllib.parse import quote
from weakref import WeakValueDictionary

import attrs
import trio
from attrs import frozen

from ..errors import ConfigurationError, JobBusy, LimitExceeded, StorageError
from ..jobs.history import History
from ..jobs.stores import Lease, Storage
from ..jobs.stores.base import encode
from ..streams import check_positive, open_unwrapping_nursery
from .thread_log import ThreadLog

#: The status that a thread has in its store's listing.
STATUS = "chat"
MAX_NAME = 256

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.01, 0.25
#: How many seconds a turn waits behind one whose reader takes nothing.
_UNREAD_SECONDS = 30


class _Queue:
    """The turns of one thread that this event loop runs or waits to run."""

    def __init__(self) -> None:
        self.lock = trio.Lock()
        #: The `Delivery.unread_from` of the turn that has the lock.
        self.unread_from: Callable[[], int | None] = lambda: None

    async def cancel_if_unread(self, waiting: trio.CancelScope) -> None:
        """Cancel `waiting` if the running turn's reader stalls, as it does if it is the one that waits."""
        earlier = None
        while (now := (self.unread_from, self.unread_from())) != earlier or now[1] is None:
            earlier = now
            await trio.sleep(_UNREAD_SECONDS)
        waiting.cancel()


_queues = trio.lowlevel.RunVar[WeakValueDictionary[tuple[int, str], _Queue]]("hosepipe thread queues")


@frozen
class ChatLimits:
    """How much a chat keeps. A turn that would start past a limit raises `LimitExceeded`, and nothing is dropped.

    Attributes:
        thread_bytes: The stored size of one thread.
        turns: How many turns one thread may have. A turn that runs again counts again.
        identity_bytes: The stored size of all the threads of one identity.
        threads: How many threads one identity may have.
        patience: How many seconds a turn waits for the turns before it, until it raises `JobBusy`.
    """

    thread_bytes: int = 16 * 2**20
    turns: int = 2000
    identity_bytes: int = 64 * 2**20
    threads: int = 1000
    patience: float = 600

    def __attrs_post_init__(self) -> None:
        for name, value in attrs.asdict(self).items():
            check_positive(name, value, whole=name != "patience")


@frozen
class ThreadInfo:
    """One thread in a listing.

    Attributes:
        name: What calls give as `thread=`.
        changed: When it last changed, in UTC.
        size: The bytes that it takes in the store.
        busy: Whether a turn of it is running.
    """

    name: str
    changed: datetime
    size: int
    busy: bool


def check_name(what: str, name: object) -> str:
    """Return the name of a thread or a turn. Raises `ConfigurationError` if it cannot be one."""
    if not isinstance(name, str):
        raise ConfigurationError(f"a {what} is named by text, not by {type(name).__name__}")
    if not 0 < len(name) <= MAX_NAME:
        raise ConfigurationError(f"a {what}'s name has 1 to {MAX_NAME} characters, not {len(name):,}")
    return name


class Threads:
    """One identity's threads in one chat.

    Args:
        storage: Where they are kept.
        chat: The chat's name.
        owner: The digest of the identity.
        limits: The chat's limits.
    """

    def __init__(self, storage: Storage, chat: str, owner: str, limits: ChatLimits) -> None:
        self.storage, self._limits = storage, limits
        # Neither part can hold a slash, so no thread's name can reach into another's prefix.
        self._prefix = f"hosepipe-chat/{quote(chat, safe='')}/{owner}/"

    def key(self, thread: str) -> str:
        """Return the thread's name in the store."""
        return self._prefix + check_name("thread", thread)

    async def read(self, thread: str) -> ThreadLog:
        """Return the thread as it is now, without waiting for a turn that is running."""
        records = await self.storage.read(key := self.key(thread))
        return ThreadLog(records, await self.storage.answers(key) if records else ())

    async def delete(self, thread: str) -> bool:
        """Erase the thread and its turns' jobs, which hold its text too. Return whether it existed."""
        jobs: set[tuple[str, str]] = set()
        with suppress(StorageError):  # A damaged thread can still be erased.
            jobs = (await self.read(thread)).jobs
        if jobs:
            async with self.storage.own(self.key(thread)):
                for name, ticket in jobs:
                    if await self._is_turns_job(name, ticket):
                        await self.storage.expire(name)
        return await self.storage.delete(self.key(thread))

    async def _is_turns_job(self, name: str, ticket: str) -> bool:
        """A job of that name may be other work, or a larger job of which the turn is only a part."""
        entry = History(name, await self.storage.read(name), {}).root.children.get("chooser:turn#")
        return entry is not None and entry.end is not None and ticket in entry.end["value"]

    async def infos(self) -> list[ThreadInfo]:
        """Return the threads, with the one that changed last first."""
        jobs = sorted(await self.storage.list(self._prefix), key=lambda job: job.changed, reverse=True)
        return [
            ThreadInfo(job.name.removeprefix(self._prefix), job.changed, job.size, job.owned)
            for job in jobs
            if job.records
        ]

    async def check_room(self, thread: str, log: ThreadLog, records: list[str]) -> None:
        """Raise `LimitExceeded` if the thread, which now holds `log`, may not begin a turn with `records`."""
        added = sum(len(encode(record)) for record in records)
        limits, sizes = self._limits, {info.name: info.size for info in await self.infos()}
        sizes[thread] = sizes.get(thread, 0) + added
        if log.attempts >= limits.turns:
            raise LimitExceeded(f"the thread has {limits.turns:,} turns (ChatLimits.turns); start a new one")
        if sizes[thread] > limits.thread_bytes:
            raise LimitExceeded(
                f"the thread would be over {limits.thread_bytes:,} bytes (ChatLimits.thread_bytes); start a new one"
            )
        if sum(sizes.values()) > limits.identity_bytes:
            raise LimitExceeded(
                f"this user's threads would be over {limits.identity_bytes:,} bytes (ChatLimits.identity_bytes); "
                "delete one"
            )
        if len(sizes) > limits.threads and not log.attempts:
            raise LimitExceeded(
                f"this user already has {limits.threads:,} threads (ChatLimits.threads); delete one"
            )

    @asynccontextmanager
    async def own(self, thread: str, unread_from: Callable[[], int | None]) -> AsyncIterator[Lease]:
        """Wait to be the thread's only owner. The tasks of one event loop get it in the order in which they ask.

        Raises:
            JobBusy: It was not free within `ChatLimits.patience`, or the turn that has it is not being read.
        """
        key, patience = self.key(thread), self._limits.patience
        deadline, queue = trio.current_time() + patience, self._queue(key)
        busy = JobBusy(f"the thread {thread!r} was still busy with another turn after {patience:g} s")
        async with AsyncExitStack() as stack:
            with trio.move_on_at(deadline) as waiting:
                async with open_unwrapping_nursery(stop=True) as nursery:
                    if queue.lock.locked():
                        nursery.start_soon(queue.cancel_if_unread, waiting, name="hosepipe wait for a thread")
                    await stack.enter_async_context(queue.lock)
            if waiting.cancelled_caught and trio.current_time() < deadline:
                raise JobBusy(
                    f"the thread {thread!r} has a turn whose stream is not being read; read or leave that first"
                )
            if waiting.cancelled_caught:
                raise busy
            queue.unread_from = unread_from
            interval = _FIRST_POLL_SECONDS
            while True:
                try:
                    lease = await stack.enter_async_context(self.storage.own(key))
                    break
                except JobBusy:  # Another process has it, and a store does not announce a release.
                    if trio.current_time() >= deadline:
                        raise busy from None
                await trio.sleep_until(min(trio.current_time() + interval, deadline))
                interval = min(2 * interval, _LONGEST_POLL_SECONDS)
            yield lease

    def _queue(self, key: str) -> _Queue:
        _queues.set(queues := _queues.get(WeakValueDictionary()))
        return queues.setdefault((id(self.storage), key), _Queue())
