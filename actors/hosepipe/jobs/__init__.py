"""Jobs: calls with a journal, which can pause for a person and survive a crash.

`job` has the public classes, and `functions` has `ask` and `step`. `job_call` runs one call of a job, with a
`run_journal` for each run in it and a `supervisor` that decides when to pause. `values`, `sharing` and `history`
are the stored format, and do no I/O.
"""

from ..errors import (
    AlreadyAnswered,
    Diverged,
    JobBusy,
    JobExpired,
    LeaseLost,
    Paused,
    StepFailed,
    StorageError,
    UnknownJob,
)
from .functions import ask, step
from .job import Job, JobState, MemoryStore, RedisStore, SQLiteStore, Store, open_store
from .questions import Question
from .stores import JobInfo

__all__ = [
    "AlreadyAnswered",
    "Diverged",
    "Job",
    "JobBusy",
    "JobExpired",
    "JobInfo",
    "JobState",
    "LeaseLost",
    "MemoryStore",
    "Paused",
    "Question",
    "RedisStore",
    "SQLiteStore",
    "StepFailed",
    "StorageError",
    "Store",
    "UnknownJob",
    "ask",
    "open_store",
    "step",
]
