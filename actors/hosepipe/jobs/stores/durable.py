"""A store whose jobs are in a database that several processes share."""

from __future__ import annotations

import math
import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import trio

from ...errors import ConfigurationError, LeaseLost, StorageError
from ...hosts import on_trio
from ...streams import check_positive
from .backend import BUSY, EXPIRED, Backend
from .base import JobInfo, Lease, Storage, decode, encode, expired_error
from .worker import Worker

DEFAULT_LEASE = 8
#: A retention of "for ever", as a number that every database can store: about 30,000 years.
_LONGEST_RETENTION = 10**12


class DurableStorage(Storage):
    """Turns a store's methods into the operations of a `Backend`, which a worker thread runs."""

    def __init__(self, backend: Backend, *, retention: float | None, lease: float) -> None:
        super().__init__(retention=retention)
        check_positive("lease", lease)
        if math.isinf(lease):
            raise ConfigurationError("lease must be finite, or a killed owner would keep its job for ever")
        self._worker = Worker(backend, lease)
        self._lease_seconds = lease

    @on_trio
    async def aclose(self) -> None:
        """Close the store's connection now, unless a job is running. The store stays usable."""
        await trio.to_thread.run_sync(self._worker.close)

    async def _acquire(self, name: str) -> Lease | None:
        lease = _DurableLease(self._worker, name)
        acquired = await lease._acquire(self._lease_seconds, min(self._retention, _LONGEST_RETENTION))
        return lease if acquired else None

    async def _read(self, name: str, after: int) -> list[str]:
        records: list[str] = []
        first_epoch, end = None, 0
        while page := await self._worker.call(("read", encode(name), after + len(records)), cancellable=True):
            epoch, count, start, texts = page
            if first_epoch is None:
                first_epoch, end = epoch, count
            elif epoch != first_epoch:
                break
            position = after + len(records)
            if texts:
                records += decode(b"\n".join(texts)).split("\n")[position - start :]
            if after + len(records) >= end:
                return records
            if after + len(records) == position:
                raise StorageError(f"the job store is damaged: {name!r} has lost record {position + 1}")
        return []  # There is no such job, or it was deleted between two pages.

    async def _answer(self, name: str, question_id: str, text: str) -> str | None:
        data = encode(text)
        holding = await self._worker.call(("answer", encode(name), encode(question_id), data), size=len(data))
        return decode(holding[0]) if holding else None

    async def _answers(self, name: str) -> dict[str, str]:
        pairs = await self._worker.call(("answers", encode(name)), cancellable=True)
        return {decode(question_id): decode(text) for question_id, text in pairs}

    async def _list(self, prefix: str) -> list[JobInfo]:
        jobs: list[JobInfo] = []
        start = encode(prefix)
        end = start + b"\xff"  # UTF-8 never has this byte.
        while True:
            start, rows = await self._worker.call(("list", start, end), cancellable=True)
            for name, status, owned, count, size, changed in rows:
                when = datetime.fromtimestamp(float(changed), UTC)
                jobs.append(JobInfo(decode(name), decode(status), bool(owned), count, size, when))
            if not start:
                return jobs

    async def _delete(self, name: str, keep_name: bool) -> bool | None:
        result = await self._worker.call(("delete", encode(name), int(keep_name)))
        return None if result == BUSY else bool(result)


class _DurableLease(Lease):
    """A lease that the worker renews, and whose epoch the database checks at every append."""

    def __init__(self, worker: Worker, name: str) -> None:
        super().__init__(name, 0)
        self._worker = worker
        self._key, self._epoch = encode(name), secrets.token_hex(12)
        self._appends = 0

    async def _acquire(self, seconds: float, retention: float) -> bool:
        operation = ("acquire", self._key, self._epoch, seconds, retention)
        self.count = int(await self._worker.call(operation, on_lost=self._on_lost))
        if self.count == EXPIRED:
            raise expired_error(self.name)
        return self.count != BUSY

    async def _write(self, records: Sequence[str], status: str | None) -> None:
        self._appends += 1
        text = encode("\n".join(records))
        operation = ("append", self._key, self._epoch, self._appends, len(records), text)
        written = await self._worker.call(
            operation if status is None else (*operation, encode(status)), size=len(text)
        )
        if not written:
            # An earlier append that failed leaves a gap. Its task gets a turn to record that as the cause.
            await trio.lowlevel.cancel_shielded_checkpoint()
            if self._refusal is None:
                self._on_lost("it ran out, or the store lost its data")
            self._raise_refusal()

    async def _release(self) -> None:
        with suppress(StorageError):
            await self._worker.call(("release", self._key, self._epoch))

    def _on_lost(self, reason: str) -> None:
        self._lose(LeaseLost(f"lost the lease on the job {self.name!r}: {reason}"))
