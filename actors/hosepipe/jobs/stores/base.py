"""What every job store does.

- A job exists while it has an owner, or has a record or a status and has not passed its retention.
- A job that has passed its retention leaves its name, which nobody can own again until it is deleted.
- A journal has no gaps and no repeats: its records are in the order of the calls to `Lease.append`.
- Only the job's current lease can append. Reading and answering need no lease.
"""

from __future__ import annotations

import builtins
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from hashlib import sha1

import trio
from attrs import frozen

from ...errors import ConfigurationError, JobBusy, JobExpired, LimitExceeded, StorageError, UnknownJob
from ...hosts import on_trio
from ...streams import check_positive

#: The most characters in a job's name, a question's id or a status.
MAX_NAME = 4096
#: The most characters in one append or one answer.
MAX_WRITE = 64 * 2**20


@frozen
class JobInfo:
    """One job in a listing.

    Attributes:
        name: The job's name.
        status: The last status that an owner gave it, or "".
        owned: Whether a live process is running it.
        records: How many records its journal has.
        size: The bytes of its records and answers, in UTF-8.
        changed: When it last got a record, a status or an answer, in UTC.
    """

    name: str
    status: str
    owned: bool
    records: int
    size: int
    changed: datetime


class Lease(ABC):
    """The right to append to one job's journal. `Storage.own` gives it.

    Attributes:
        name: The job's name.
        count: How many records the journal has, including those of appends that are under way.
    """

    def __init__(self, name: str, count: int) -> None:
        self.name = name
        self.count = count
        self._scope = trio.CancelScope()
        self._lost: StorageError | None = None
        self._refusal: StorageError | None = None

    async def append(self, records: Sequence[str], status: str | None = None) -> None:
        """Commit records to the end of the journal: all of them, or none.

        Several tasks may append at once, and their records keep the order of the calls. A call that raises
        `trio.Cancelled` has written nothing. Once a write has begun, the call waits for its outcome.

        Args:
            records: Texts with no line feed in them.
            status: A short text for listings, to replace the job's status in the same commit.

        Raises:
            LimitExceeded: If the records have more than 64 Mi characters. Nothing is written.
            StorageError: If the commit failed, or may have. Every later append on this lease then fails too.
        """
        if isinstance(records, str) or any("\n" in record for record in records):
            raise ConfigurationError("a journal takes a list of records, each of one line")
        _check_size("an append to a journal", sum(map(len, records)))
        if status is not None:
            _check_name("a job's status", status)
        await trio.lowlevel.checkpoint_if_cancelled()
        self._raise_refusal()
        if not records and status is None:
            return
        self.count += len(records)
        try:
            await self._write(records, status)
        except StorageError as error:
            self._refusal = self._refusal or error
            raise

    def _raise_refusal(self) -> None:
        """Raise the reason why this lease can append no more, if there is one."""
        if self._refusal is not None:
            raise type(self._refusal)(*self._refusal.args)

    def _lose(self, error: StorageError) -> None:
        """Cancel the owner's block, which then raises `error`."""
        self._lost = self._refusal = error
        self._scope.cancel()

    @abstractmethod
    async def _write(self, records: Sequence[str], status: str | None) -> None:
        """Commit `records` after those of all earlier calls. This ignores cancellation."""

    @abstractmethod
    async def _release(self) -> None:
        """Give up the job. This ignores cancellation and raises nothing, since a lease also runs out."""


class Storage(ABC):
    """Keeps journals by name. It needs no opening or closing, and any thread or `trio.run` may use it.

    Every method raises `StorageError` if the store cannot be read or written.

    Args:
        retention: How many seconds a job that nobody runs is kept after its last change, or None for ever.
            A job keeps the retention of the store object that last ran it.
    """

    def __init__(self, *, retention: float | None = None) -> None:
        if retention is not None:
            check_positive("retention", retention)
        self._retention = float("inf") if retention is None else retention

    @asynccontextmanager
    async def own(self, name: str) -> AsyncIterator[Lease]:
        """Be the only owner of a job for the length of an `async with` block. A new name starts a job.

        Raises:
            JobBusy: If the job has a live owner.
            JobExpired: If the job has passed its retention.
            LeaseLost: If the lease ran out. The block is cancelled first.
        """
        _check_name("a job's name", name)
        await trio.lowlevel.checkpoint_if_cancelled()
        lease = await self._acquire(name)
        if lease is None:
            raise JobBusy(f"the job {name!r} is already running")
        try:
            with lease._scope:
                yield lease
        finally:
            lost = lease._lost
            lease._refusal = StorageError(f"the lease on the job {name!r} has been released")
            await lease._release()
        if lost is not None:
            raise lost

    @on_trio
    async def read(self, name: str, after: int = 0) -> builtins.list[str]:
        """Return a job's records, without the first `after` of them. An unknown job has none."""
        _check_name("a job's name", name)
        if after < 0:
            raise ConfigurationError(f"after must be 0 or more, not {after}")
        await trio.lowlevel.checkpoint()
        return await self._read(name, after)

    async def answer(self, name: str, question_id: str, text: str) -> str:
        """Store the answer to a question unless it has one, and return the answer that holds.

        Raises:
            UnknownJob: If there is no such job. A later job of that name must not find the answer.
        """
        _check_name("a job's name", name)
        _check_name("a question's id", question_id)
        _check_size("an answer", len(text))
        await trio.lowlevel.checkpoint()
        holding = await self._answer(name, question_id, text)
        if holding is None:
            raise UnknownJob(f"there is no job named {name!r}")
        return holding

    async def answers(self, name: str) -> dict[str, str]:
        """Return a job's answers by the ids of their questions. An unknown job has none."""
        _check_name("a job's name", name)
        await trio.lowlevel.checkpoint()
        return await self._answers(name)

    @on_trio
    async def list(self, prefix: str = "", status: str | None = None) -> builtins.list[JobInfo]:
        """Return the jobs whose names start with `prefix`, by name. With `status`, only those that have it."""
        await trio.lowlevel.checkpoint()
        return [job for job in await self._list(prefix) if status in (None, job.status)]

    @on_trio
    async def delete(self, name: str) -> bool:
        """Erase a job with its records and answers, and return whether it existed. Its name is then free.

        Raises:
            JobBusy: If the job has a live owner.
        """
        return await self._erase(name, keep_name=False)

    @on_trio
    async def expire(self, name: str) -> bool:
        """Do what `delete` does, but keep the name, so that a later call raises `JobExpired`."""
        return await self._erase(name, keep_name=True)

    async def _erase(self, name: str, keep_name: bool) -> bool:
        _check_name("a job's name", name)
        await trio.lowlevel.checkpoint()
        existed = await self._delete(name, keep_name)
        if existed is None:
            raise JobBusy(f"the job {name!r} is running, so it cannot be deleted")
        return existed

    @on_trio
    async def aclose(self) -> None:
        """Close the store's connection now, and not when it has been idle for a second. It stays usable."""
        await trio.lowlevel.checkpoint()

    @abstractmethod
    async def _acquire(self, name: str) -> Lease | None:
        """Take the job's lease, or return None if it has a live owner. This ignores cancellation.

        Raises:
            JobExpired: If the store has kept only the name.
        """

    @abstractmethod
    async def _read(self, name: str, after: int) -> builtins.list[str]: ...

    @abstractmethod
    async def _answer(self, name: str, question_id: str, text: str) -> str | None:
        """Return the answer that holds, or None if there is no such job."""

    @abstractmethod
    async def _answers(self, name: str) -> dict[str, str]: ...

    @abstractmethod
    async def _list(self, prefix: str) -> builtins.list[JobInfo]: ...

    @abstractmethod
    async def _delete(self, name: str, keep_name: bool) -> bool | None:
        """Return whether the job existed, or None if it has a live owner."""


def encode(text: str) -> bytes:
    """Return `text` in UTF-8. Half of a surrogate pair, which a model can write, is kept."""
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    """Return the text that `encode` was given."""
    return data.decode("utf-8", "surrogatepass")


def expired_mark(name: bytes) -> str | None:
    """Return what is kept of an expired job's name, or None for Hosepipe's own entries, such as threads."""
    return None if re.match(rb"hosepipe-[a-z]+/", name) else sha1(name, usedforsecurity=False).hexdigest()


def expired_error(name: str) -> JobExpired:
    """Return the error for a call of a job that has left only its name."""
    return JobExpired(
        f"the job {name!r} has expired, so it is not known which of its effects have happened; "
        "use another name, or delete the job to run all of it again"
    )


def _check_name(what: str, text: str) -> None:
    if not isinstance(text, str):
        raise ConfigurationError(f"{what} must be a str, not {type(text).__name__}")
    if len(text) > MAX_NAME:
        raise LimitExceeded(f"{what} has {len(text):,} characters, and the limit is {MAX_NAME:,}")


def _check_size(what: str, size: int) -> None:
    if size > MAX_WRITE:
        raise LimitExceeded(f"{what} has {size:,} characters, and the limit is {MAX_WRITE:,}")
