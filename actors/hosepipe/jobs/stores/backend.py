"""What a database must do to hold jobs: apply batches of these operations, each one atomically and in order.

| Operation | Arguments | Result |
|---|---|---|
| acquire | name, epoch, lease, retention | The job's number of records, `BUSY` or `EXPIRED` |
| renew | a name and an epoch for each lease | The epochs whose leases are lost |
| append | name, epoch, number, count, text, and optionally a status | 1, or 0 if the lease is lost |
| release | name, epoch | 1 |
| read | name, after | [] or [the job's first epoch, its number of records, `start`, texts] |
| answer | name, question id, text | [] or [the answer that holds] |
| answers | name | A [question id, text] for each answer |
| list | first name, end of the range | [the next page's first name or b"", rows as in `JobInfo`] |
| delete | name, 1 to keep it as expired or 0 | 1, 0 if there is no such job, or `BUSY` |

Names and texts are bytes. An epoch is a random name for one lease, so it is not reused after a job is deleted.
A lease numbers its appends from 1: a database ignores one that it has, and refuses one that follows a gap.
A text holds `count` records with line feeds between them. The texts of a read begin after record `start`,
which is at most `after`, and may stop before the end.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias

from attrs import define

Operation: TypeAlias = tuple[Any, ...]

BUSY, EXPIRED = -1, -3


@define
class Batch:
    """Operations that share one commit.

    Attributes:
        operations: Each one's name, followed by its arguments.
        deadline: When to stop waiting for the database, on the clock of `time.monotonic`.
        results: Set by the backend once they are committed. One may be a `StorageError`. If there are fewer
            results than operations, the remaining operations come again in the next batch.
    """

    operations: list[Operation]
    deadline: float
    results: list[Any]


class Backend(Protocol):
    """A database. It is used by one thread at a time, which it may block."""

    def serve(self, batches: Iterator[Batch]) -> None:
        """Connect, set the results of each batch before taking the next, and close the connection.

        Raises:
            StorageError: If the current batch failed.
        """
