"""The connection to a SQLite store's file: opening it safely, transactions, and clear errors."""

from __future__ import annotations

import os
import sqlite3
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from ...errors import StorageError
from .backend import Batch, Operation
from .sqlite_erasure import Damaged
from .sqlite_tables import APPLICATION_ID, EXPIRED_TABLE, FORMAT, SCHEMA, Tables

T = TypeVar("T")

_READS = ("read", "answers", "list")
#: SQLite's own wait for a lock polls ever more slowly, which starves a process. So the wait is short and repeated.
_LOCK_WAIT = 0.02
#: A transaction takes no more operations after this many seconds, so that renewals and other processes get a turn.
_TRANSACTION_SECONDS = 0.1
_ERASE_SECONDS = 1

_CAUSES = {
    sqlite3.SQLITE_BUSY: "another process keeps it locked",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened; check the permissions of the file and its folder",
    sqlite3.SQLITE_CORRUPT: "it is damaged",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk failed, is full, or has a quota that is used up",
    sqlite3.SQLITE_NOTADB: "it is not a SQLite database, or it is damaged",
    sqlite3.SQLITE_READONLY: "the file or its folder is read-only",
}

# Closing any descriptor of a file drops all of this process's locks on it, so nobody may connect to a new file
# until its creator has closed it.
_creating = threading.Lock()


class SQLiteFile:
    """The `Backend` for the SQLite file at `path`."""

    def __init__(self, path: str) -> None:
        self._path = path

    def serve(self, batches: Iterator[Batch]) -> None:
        """Run each batch in one transaction. See `Backend.serve`."""
        batch = next(batches, None)
        try:
            while batch is not None:
                file = self._create_private_file()
                with closing(
                    sqlite3.connect(self._path, timeout=_LOCK_WAIT, isolation_level=None)
                ) as connection:
                    _retry_while_locked(partial(self._prepare, connection), batch.deadline)
                    batch = self._serve(connection, file, chain([batch], batches))
        except sqlite3.Error as error:
            cause = _CAUSES.get(_code(error), "it is damaged, or SQLite cannot use it")
            raise self._error(f"{cause} ({error})") from None
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            raise self._error("its folder does not exist" if missing else str(error.strerror)) from None

    def _serve(
        self, connection: sqlite3.Connection, file: os.stat_result, batches: Iterator[Batch]
    ) -> Batch | None:
        """Run batches to the last. If the file is deleted or replaced, stop and return the next batch."""
        tables = Tables(connection)
        erase_at = 0.0
        for batch in batches:
            if not self._is_in_place(file):  # SQLite would go on confirming writes that nobody can find.
                return batch
            commit = partial(self._commit, connection, tables, batch.operations)
            batch.results = _retry_while_locked(commit, batch.deadline)
            if tables.removed_text and time.monotonic() >= erase_at:
                patience = min(_ERASE_SECONDS, (batch.deadline - time.monotonic()) / 4)
                if _empty_log(connection, patience):
                    tables.removed_text = False
                else:
                    erase_at = time.monotonic() + 10 * _ERASE_SECONDS
        return None

    def _is_in_place(self, file: os.stat_result) -> bool:
        try:
            return os.path.samestat(file, os.stat(self._path))
        except FileNotFoundError:
            return False

    def _commit(
        self, connection: sqlite3.Connection, tables: Tables, operations: list[Operation]
    ) -> list[Any]:
        writes = any(operation[0] not in _READS for operation in operations)
        results = []
        with connection:
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            enough = time.monotonic() + _TRANSACTION_SECONDS
            for name, *arguments in operations:
                try:
                    results.append(getattr(tables, name)(*arguments))
                except Damaged as error:
                    results.append(self._error(f"it is damaged ({error})"))
                if time.monotonic() > enough:
                    break
        return results

    def _create_private_file(self) -> os.stat_result:
        """Make a new or empty file private, and return its status. The -wal and -shm files get its permissions."""
        with _creating, suppress(FileExistsError):
            os.close(os.open(os.path.realpath(self._path), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        found = os.stat(self._path)
        if not stat.S_ISREG(found.st_mode):
            raise self._error("it is a folder" if stat.S_ISDIR(found.st_mode) else "it is not a regular file")
        if found.st_size == 0:
            os.chmod(self._path, 0o600)
        return found

    def _prepare(self, connection: sqlite3.Connection) -> None:
        """Check the format before anything is written, and make the tables of a new store."""
        is_new = self._check_format(connection)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        # A commit that overwrites an old part of the log is cheaper than one that makes the log longer.
        connection.execute("PRAGMA wal_autocheckpoint = 256")
        if is_new:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if self._check_format(connection):  # Another process may have been quicker.
                    for statement in SCHEMA:
                        connection.execute(statement)
        connection.execute(EXPIRED_TABLE)

    def _check_format(self, connection: sqlite3.Connection) -> bool:
        """Return whether the database is empty, and raise `StorageError` if it holds anything but this format."""
        application, version, objects = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or version or objects):
            return True
        if application != APPLICATION_ID:
            raise self._error("it is another program's database; give the store a file of its own")
        if version != FORMAT:
            raise self._error(
                f"it has format {version}, and this Hosepipe reads format {FORMAT}; upgrade Hosepipe"
            )
        return False

    def _error(self, cause: str) -> StorageError:
        return StorageError(f"cannot use the job store {self._path!r}: {cause}")


def _code(error: sqlite3.Error) -> int:
    """Return an error's primary result code, or 0 if it came from Python's side."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _retry_while_locked(function: Callable[[], T], deadline: float) -> T:
    while True:
        try:
            return function()
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                raise
        time.sleep(0.001)  # For some locks, SQLite does not wait at all.


def _empty_log(connection: sqlite3.Connection, patience: float) -> bool:
    """Overwrite deleted text in the main file and empty the write-ahead log. Return whether that succeeded."""
    deadline = time.monotonic() + patience
    # The batch is already committed, so a failure here must not be reported as its own.
    with suppress(sqlite3.Error):
        while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.001)
        return True
    return False
