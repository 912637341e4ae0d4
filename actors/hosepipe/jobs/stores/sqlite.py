"""The store for one machine, in a SQLite file."""

from __future__ import annotations

import os

from ...errors import ConfigurationError
from .durable import DEFAULT_LEASE, DurableStorage


class SQLiteStorage(DurableStorage):
    """Keeps jobs in a SQLite file, which the processes of one machine can share.

    Args:
        path: The file. It is created at the first use, and only its owner can read it. Its folder must exist.
        retention: How many seconds a job that nobody runs is kept after its last change, or None for ever.
        lease: How many seconds an owner may be silent before its job is free. It is also the longest wait for
            a locked database.

    Attributes:
        path: The file's absolute path.

    Raises:
        ConfigurationError: If an argument is malformed.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        retention: float | None = None,
        lease: float = DEFAULT_LEASE,
    ) -> None:
        from .sqlite_file import SQLiteFile  # Importing sqlite3 would slow down `import hosepipe`.

        path = os.fspath(path)
        if path in ("", ":memory:") or "\0" in path or "://" in path:
            raise ConfigurationError("a SQLite store needs the path of a file, such as hosepipe.db")
        self.path = os.path.abspath(os.path.expanduser(path))
        super().__init__(SQLiteFile(self.path), retention=retention, lease=lease)
