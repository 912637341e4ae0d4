"""Stored format 1 of the SQLite store, and the operations of `backend` on it. The caller holds a transaction."""

from __future__ import annotations

import json
import secrets
import sqlite3
import time
from typing import Any

from .backend import BUSY, EXPIRED
from .base import expired_mark
from .sqlite_erasure import KEY_BYTES, Damaged, decrypt, encrypt

APPLICATION_ID = int.from_bytes(b"Hose")
FORMAT = 1

_ERASED = f"x'{bytes(KEY_BYTES).hex()}'"

SCHEMA = [
    # A key's row is overwritten and reused but never deleted, so SQLite never moves it. It has its job's id.
    "CREATE TABLE keys (id INTEGER PRIMARY KEY, key BLOB NOT NULL)",
    f"CREATE INDEX erased_keys ON keys (id) WHERE key = {_ERASED}",
    """CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        name BLOB NOT NULL UNIQUE,
        first_epoch TEXT NOT NULL,  -- Tells this job from an earlier one of the same name.
        status BLOB NOT NULL DEFAULT x'',
        count INTEGER NOT NULL DEFAULT 0,
        size INTEGER NOT NULL DEFAULT 0,
        changed REAL NOT NULL,
        retention REAL,
        review_at REAL,  -- When to look whether the job has passed its retention.
        epoch TEXT,  -- This column and the next three describe the latest lease.
        renewed REAL,
        lease REAL,
        appends INTEGER
    )""",
    "CREATE INDEX jobs_by_review ON jobs (review_at)",
    "CREATE INDEX jobs_by_epoch ON jobs (epoch) WHERE epoch IS NOT NULL",
    """CREATE TABLE records (  -- One row for each append.
        job INTEGER NOT NULL,
        last INTEGER NOT NULL,  -- The number of the row's last record. Records count from 1.
        checksum INTEGER NOT NULL,
        text BLOB NOT NULL,
        UNIQUE (job, last)
    )""",
    """CREATE TABLE answers (
        job INTEGER NOT NULL,
        question BLOB NOT NULL,
        checksum INTEGER NOT NULL,
        text BLOB NOT NULL,
        UNIQUE (job, question)
    )""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
]
#: A store may lack this table, so each connection makes it.
EXPIRED_TABLE = "CREATE TABLE IF NOT EXISTS expired (mark TEXT PRIMARY KEY) WITHOUT ROWID"

_KEY = "(SELECT key FROM keys WHERE keys.id = jobs.id)"
# ?1 is the time. With abs(), a dead owner's lease also ends when the clock is set back.
_OWNED = "(epoch IS NOT NULL AND abs(?1 - renewed) < lease)"
_EXISTS = f"({_OWNED} OR (count > 0 OR status != x'') AND changed + retention > ?1)"

_PAGE_ROWS = 256
_PAGE_BYTES = 2**20
#: Each job that starts removes up to this many that have passed their retention.
_REVIEWS = 32


class Tables:
    """The operations, as methods of the same names.

    Attributes:
        removed_text: Set when records or answers are removed, of which the write-ahead log may have copies.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self.removed_text = False

    def acquire(self, name: bytes, epoch: str, lease: float, retention: float) -> int:
        """Take a job's lease, and return its number of records, `BUSY` or `EXPIRED`."""
        now = time.time()
        self._remove_expired(now)
        job, count, owned, exists = self._find_any(name) or (None, 0, False, False)
        if owned:
            return BUSY
        if not exists:
            if job is not None:
                self._expire(job)
            if self._execute("SELECT 1 FROM expired WHERE mark = ?", (expired_mark(name),)).fetchone():
                return EXPIRED
            job, count = self._create(name, epoch, now), 0
        self._execute(
            "UPDATE jobs SET renewed = ?1, epoch = ?2, lease = ?3, appends = 0, retention = ?4,"
            " review_at = changed + ?4 WHERE id = ?5",
            (now, epoch, lease, retention, job),
        )
        return int(count)

    def renew(self, *names_and_epochs: Any) -> list[bytes]:
        """Extend the leases that still hold, and return the epochs of the others."""
        # Each statement must win back the GIL, so a statement for each lease could outlast the leases.
        arguments = (time.time(), json.dumps(names_and_epochs[1::2]))
        self._execute(
            f"UPDATE jobs SET renewed = ?1 WHERE epoch IN (SELECT value FROM json_each(?2)) AND {_OWNED}",
            arguments,
        )
        lost = self._execute(
            "SELECT value FROM json_each(?2)"
            " WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE epoch = value AND renewed = ?1)",
            arguments,
        )
        return [epoch.encode() for (epoch,) in lost]

    def append(
        self, name: bytes, epoch: str, number: int, count: int, text: bytes, status: bytes | None = None
    ) -> int:
        """Add records if the lease holds and no earlier append is missing. Return whether they were added."""
        size = len(text) - max(count - 1, 0)
        updated = self._execute(
            "UPDATE jobs SET changed = ?1, appends = ?4, count = count + ?5, size = size + ?6,"
            f" status = coalesce(?7, status) WHERE name = ?2 AND epoch = ?3 AND appends = ?4 - 1 AND {_OWNED}"
            f" RETURNING id, count, {_KEY}",
            (time.time(), name, epoch, number, count, size, status),
        ).fetchall()
        if updated and count:
            job, last, key = updated[0]
            self._execute(
                "INSERT INTO records VALUES (?, ?, ?, ?)", (job, last, *encrypt(key, b"r%d" % last, text))
            )
        return len(updated)

    def release(self, name: bytes, epoch: str) -> int:
        """End a lease, and remove its job if that is empty."""
        released = self._execute(
            "UPDATE jobs SET epoch = NULL WHERE name = ? AND epoch = ? RETURNING id, count, status",
            (name, epoch),
        )
        for job, count, status in released.fetchall():
            if not (count or status):
                self._remove(job)
        return 1

    def read(self, name: bytes, after: int) -> list[Any]:
        """Return a page of a job's records."""
        query = f"SELECT id, {_KEY}, first_epoch, count FROM jobs WHERE name = ?2 AND {_EXISTS}"
        found = self._execute(query, (time.time(), name)).fetchone()
        if found is None:
            return []
        job, key, first_epoch, count = found
        rows = self._execute(
            "SELECT last, checksum, text FROM records WHERE job = ? AND last > ? ORDER BY last LIMIT ?",
            (job, min(after, count), _PAGE_ROWS),
        )
        texts: list[bytes] = []
        start, end, size = after, after, 0
        for last, checksum, data in rows:
            text = decrypt(key, b"r%d" % last, checksum, data)
            before = last - text.count(b"\n") - 1
            if not texts:
                start = end = min(before, after)
            if before != end:
                raise Damaged("a record is missing")
            texts.append(text)
            end, size = last, size + len(text)
            if size >= _PAGE_BYTES:
                break
        rows.close()
        return [first_epoch, count, start, texts]

    def answer(self, name: bytes, question: bytes, text: bytes) -> list[bytes]:
        """Store an answer unless the question has one, and return the one that holds."""
        job, key = self._find(name)
        if job is None:
            return []
        query = "SELECT checksum, text FROM answers WHERE job = ? AND question = ?"
        if holding := self._execute(query, (job, question)).fetchone():
            return [decrypt(key, b"a" + question, *holding)]
        self._execute(
            "INSERT INTO answers VALUES (?, ?, ?, ?)", (job, question, *encrypt(key, b"a" + question, text))
        )
        update = "UPDATE jobs SET changed = ?, size = size + ? WHERE id = ?"
        self._execute(update, (time.time(), len(question) + len(text), job))
        return [text]

    def answers(self, name: bytes) -> list[tuple[bytes, bytes]]:
        """Return a job's answers, each after its question's id."""
        query = "SELECT question, checksum, text FROM answers WHERE job = ? ORDER BY rowid"
        job, key = self._find(name)
        rows = self._execute(query, (job,)).fetchall()
        return [(question, decrypt(key, b"a" + question, *stored)) for question, *stored in rows]

    def delete(self, name: bytes, keep_name: int) -> int:
        """Remove a job, and return whether it existed or `BUSY`."""
        self._remove_expired(time.time())
        job, _, owned, exists = self._find_any(name) or (None, 0, False, False)
        if owned:
            return BUSY
        if job is not None:
            self._expire(job)
        if not keep_name:
            exists |= self._execute("DELETE FROM expired WHERE mark = ?", (expired_mark(name),)).rowcount
        return int(exists)

    def _find_any(self, name: bytes) -> Any:
        """Return the id and count of a job's row, whether the job is owned and whether it exists; or None."""
        query = f"SELECT id, count, {_OWNED}, {_EXISTS} FROM jobs WHERE name = ?2"
        return self._execute(query, (time.time(), name)).fetchone()

    def _find(self, name: bytes) -> tuple[int | None, bytes]:
        """Return a job's id and key. The id is None if there is no such job."""
        query = f"SELECT id, {_KEY} FROM jobs WHERE name = ?2 AND {_EXISTS}"
        return self._execute(query, (time.time(), name)).fetchone() or (None, b"")

    def _create(self, name: bytes, epoch: str, now: float) -> int:
        ((job,),) = self._execute(
            f"INSERT INTO keys VALUES ((SELECT id FROM keys WHERE key = {_ERASED} LIMIT 1), ?1)"
            " ON CONFLICT (id) DO UPDATE SET key = ?1 RETURNING id",
            (secrets.token_bytes(KEY_BYTES),),
        )
        self._execute(
            "INSERT INTO jobs (id, name, first_epoch, changed) VALUES (?, ?, ?, ?)", (job, name, epoch, now)
        )
        return int(job)

    def _remove_expired(self, now: float) -> None:
        query = f"SELECT id, {_EXISTS} FROM jobs WHERE review_at <= ?1 LIMIT {_REVIEWS}"
        for job, exists in self._execute(query, (now,)).fetchall():
            if exists:
                update = "UPDATE jobs SET review_at = max(changed + retention, ? + lease) WHERE id = ?"
                self._execute(update, (now, job))
            else:
                self._expire(job)

    def _expire(self, job: int) -> None:
        """Remove a job, and keep the mark of its name unless it was empty."""
        query = "SELECT name FROM jobs WHERE id = ? AND (count > 0 OR status != x'')"
        if (found := self._execute(query, (job,)).fetchone()) and (mark := expired_mark(found[0])):
            self._execute("INSERT OR IGNORE INTO expired VALUES (?)", (mark,))
        self._remove(job)

    def _remove(self, job: int) -> None:
        self._execute("DELETE FROM jobs WHERE id = ?", (job,))
        self._execute(f"UPDATE keys SET key = {_ERASED} WHERE id = ?", (job,))
        for table in ("records", "answers"):
            if self._execute(f"DELETE FROM {table} WHERE job = ?", (job,)).rowcount:
                self.removed_text = True

    def list(self, start: bytes, end: bytes) -> Any:
        """Return a page of the jobs whose names are from `start` to before `end`."""
        rows = self._execute(
            f"SELECT name, status, {_OWNED}, count, size, changed FROM jobs"
            f" WHERE name >= ?2 AND name < ?3 AND {_EXISTS} ORDER BY name LIMIT {_PAGE_ROWS + 1}",
            (time.time(), start, end),
        ).fetchall()
        return rows.pop()[0] if len(rows) > _PAGE_ROWS else b"", rows
