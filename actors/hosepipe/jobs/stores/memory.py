"""Journals in this process's memory."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from datetime import UTC, datetime

from attrs import Factory, define

from ...errors import StorageError
from ...streams import check_positive
from .base import JobInfo, Lease, Storage, encode, expired_error, expired_mark

# About how many bytes Python needs beside the text itself.
_JOB_OVERHEAD = 512
_TEXT_OVERHEAD = 64
_MARK_SIZE = 128


@define
class _Job:
    changed: float
    memory: int = 0
    size: int = 0
    status: str = ""
    owned: bool = False
    records: list[str] = Factory(list)
    answers: dict[str, str] = Factory(dict)


class MemoryStorage(Storage):
    """Keeps jobs in memory, so they can pause but end with the process.

    Args:
        retention: How many seconds a job that nobody runs is kept after its last change, or None for ever.
        max_bytes: About how much memory the jobs may take. A write past it raises `StorageError`. No job is
            dropped to make room, because running it again would repeat its effects.
    """

    def __init__(self, *, retention: float | None = None, max_bytes: int = 256 * 2**20) -> None:
        super().__init__(retention=retention)
        check_positive("max_bytes", max_bytes)
        self._max_bytes = max_bytes
        self._memory = 0
        self._lock = threading.Lock()
        # The job that changed longest ago comes first.
        self._jobs: OrderedDict[str, _Job] = OrderedDict()
        self._expired: set[str] = set()

    async def _acquire(self, name: str) -> Lease | None:
        with self._lock:
            job = self._find(name)
            if job is None:
                if expired_mark(encode(name)) in self._expired:
                    raise expired_error(name)
                job = _Job(time.time())
                self._reserve(job, _JOB_OVERHEAD + len(encode(name)))
                self._jobs[name] = job
            elif job.owned:
                return None
            job.owned = True
            return _MemoryLease(self, name, len(job.records))

    def _append(self, name: str, records: Sequence[str], status: str | None) -> None:
        with self._lock:
            job = self._change(name, records)
            job.records += records
            if status is not None:
                job.status = status

    def _release(self, name: str) -> None:
        with self._lock:
            job = self._jobs[name]
            job.owned = False
            if not (job.records or job.status):
                self._remove(name)

    async def _read(self, name: str, after: int) -> list[str]:
        with self._lock:
            job = self._find(name)
            return job.records[after:] if job else []

    async def _answer(self, name: str, question_id: str, text: str) -> str | None:
        with self._lock:
            job = self._find(name)
            if job is None:
                return None
            if question_id not in job.answers:
                self._change(name, [question_id, text])
                job.answers[question_id] = text
            return job.answers[question_id]

    async def _answers(self, name: str) -> dict[str, str]:
        with self._lock:
            job = self._find(name)
            return dict(job.answers) if job else {}

    async def _list(self, prefix: str) -> list[JobInfo]:
        with self._lock:
            self._expire()
            jobs = sorted((name, job) for name, job in self._jobs.items() if name.startswith(prefix))
            return [
                JobInfo(
                    name,
                    job.status,
                    job.owned,
                    len(job.records),
                    job.size,
                    datetime.fromtimestamp(job.changed, UTC),
                )
                for name, job in jobs
            ]

    async def _delete(self, name: str, keep_name: bool) -> bool | None:
        with self._lock:
            job = self._find(name)
            if job is None:
                if keep_name or (mark := expired_mark(encode(name))) not in self._expired:
                    return False
                self._expired.remove(mark)
            elif job.owned:
                return None
            else:
                self._remove(name, keep_name)
            return True

    def _find(self, name: str) -> _Job | None:
        self._expire()
        return self._jobs.get(name)

    def _expire(self) -> None:
        cutoff = time.time() - self._retention
        expired = []
        for name, job in self._jobs.items():
            if job.changed > cutoff:
                break
            if not job.owned:
                expired.append(name)
        for name in expired:
            self._remove(name, keep_name=True)

    def _remove(self, name: str, keep_name: bool = False) -> None:
        self._memory -= self._jobs.pop(name).memory
        if keep_name and (mark := expired_mark(encode(name))):
            self._expired.add(mark)

    def _has_room(self, memory: int) -> bool:
        return self._memory + _MARK_SIZE * len(self._expired) + memory <= self._max_bytes

    def _change(self, name: str, texts: Sequence[str]) -> _Job:
        """Account for texts that a job is about to gain, and return the job."""
        job = self._jobs[name]
        size = len(encode("".join(texts)))
        self._reserve(job, size + _TEXT_OVERHEAD * len(texts))
        job.size += size
        job.changed = time.time()
        self._jobs.move_to_end(name)
        return job

    def _reserve(self, job: _Job, memory: int) -> None:
        if not self._has_room(memory):
            self._expire()
        if not self._has_room(memory):
            raise StorageError(
                f"the memory store is full at {self._max_bytes:,} bytes; "
                "delete finished and expired jobs, shorten its retention or raise max_bytes"
            )
        self._memory += memory
        job.memory += memory


class _MemoryLease(Lease):
    """A lease that cannot run out, since the store dies with its owner."""

    def __init__(self, storage: MemoryStorage, name: str, count: int) -> None:
        super().__init__(name, count)
        self._storage = storage

    async def _write(self, records: Sequence[str], status: str | None) -> None:
        self._storage._append(self.name, records, status)

    async def _release(self) -> None:
        self._storage._release(self.name)
