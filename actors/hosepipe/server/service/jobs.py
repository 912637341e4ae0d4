"""Which served runs are jobs, and what a client may do with the stored ones."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import trio

from ...chat import Chat
from ...errors import AlreadyAnswered, ConfigurationError, StorageError
from ...jobs import MemoryStore, Store
from ...runs import Runnable
from ..failures import Refusal, refusing_failures
from ..frames import Fields
from ..limits import Permission, ServerLimits
from .access import Identity
from .chat_output import ShownCalls
from .inputs import MAX_REASON_LENGTH
from .inspection import needs_approval
from .requests import RUN_ID_PATTERN, RunRequest
from .served_job import INTERRUPTIONS, ServedJob
from .served_run import ServedRun
from .store_quota import StoreQuota
from .stored_run import StoredRun, erase_abandoned

#: Streamed input cannot be had again, and a replay does not repeat every event.
_JOB_MODES = ("stream", "invoke", "chat")
#: How many seconds a server with no store of the owner's keeps a paused run.
_MEMORY_RETENTION = 24 * 3600
#: How many seconds pass between two looks for abandoned runs.
_SWEEP_INTERVAL = 24 * 3600


class Pause(NamedTuple):
    """Where a run is paused: after item `seq` and so many `discards`, with `questions` as a client is told them."""

    seq: int
    discards: int
    questions: list[Fields]


class ServedJobs:
    """Makes the runs of one server, as jobs where it can. Its methods raise `Refusal` if the store fails.

    With a store, every run with a whole input is a job. With none, only the runs of a target that has a tool with
    `approve=ask` are, in memory, so that other runs pay for no journal.

    Attributes:
        is_durable: Whether the owner gave a store.
        has_store: Whether any run can be a job.
    """

    def __init__(
        self,
        targets: Mapping[str, Runnable[Any, Any]],
        store: Store | None,
        limits: ServerLimits,
        allow: Collection[Permission],
    ) -> None:
        self._targets, self._limits, self._allow = targets, limits, allow
        self.is_durable = store is not None
        self._job_targets = {name for name, one in targets.items() if self.is_durable or needs_approval(one)}
        self.has_store = bool(self._job_targets)
        self._store = store or MemoryStore(retention=_MEMORY_RETENTION)
        self._quota = StoreQuota(self._store, limits.stored_bytes_per_identity)

    async def check_store(self) -> None:
        """Raise `ConfigurationError` if the owner's store cannot be read."""
        try:
            if self.is_durable:
                await self._store.answers("hosepipe-served")
        except StorageError as error:
            raise ConfigurationError(f"cannot use the store: {error}") from None

    async def sweep(self) -> None:
        """Erase abandoned runs from the owner's store, now and then once a day."""
        while self.is_durable:
            try:
                await erase_abandoned(self._store, self._limits.stored_retention)
            except StorageError as error:
                logging.getLogger("hosepipe.server").error("old runs could not be erased", exc_info=error)
            await trio.sleep(_SWEEP_INTERVAL)

    def runnable_for(self, request: RunRequest) -> Runnable[Any, Any]:
        """Return what a request calls. One with no thread has its own history, and so goes past a `Chat`."""
        if (target := self._targets.get(request.target)) is None:
            raise Refusal("unknown_target")
        return target.runnable if isinstance(target, Chat) and request.thread is None else target

    def new_run(
        self, identity: Identity, request: RunRequest, *, can_pause: bool = True, alias: str | None = None
    ) -> ServedRun:
        """Return the run for a client's request. It is no job unless the client `can_pause`."""
        target = self.runnable_for(request)
        if not (can_pause and request.target in self._job_targets and request.mode in _JOB_MODES):
            return ServedRun(target, request, self._limits, self._allow)
        stored = StoredRun(self._store, identity, request)
        return ServedJob(target, stored, self._limits, self._allow, is_new=True, alias=alias)

    async def refuse_new_run(self, identity: Identity, run: ServedRun, input_bytes: int) -> Refusal | None:
        """Return a refusal if `run` is a job and `identity` has used up its share of the store."""
        return await self._quota.refuse_new_job(identity, input_bytes) if isinstance(run, ServedJob) else None

    async def next_attempt(self, identity: Identity, run: str, has_answers: bool) -> ServedJob | None:
        """Return a new attempt at a stored run, or None if there is no such run."""
        if (stored := await self._find(identity, run)) is None:
            return None
        target = self.runnable_for(stored.request)
        return ServedJob(target, stored, self._limits, self._allow, is_new=False, has_answers=has_answers)

    async def can_go_on(self, identity: Identity, run: str, ending: Fields, is_cancelled: bool) -> bool:
        """Return whether a job whose latest attempt has `ending` needs another."""
        if ending.get("code") != "paused":
            return ending.get("code") in INTERRUPTIONS
        if is_cancelled:
            return True
        with refusing_failures():
            questions = await StoredRun.job_of(self._store, identity, run).questions()
        return {one.id for one in questions} != {one["id"] for one in ending["questions"]}

    async def answer(self, identity: Identity, run: str, answers: Mapping[str, Any]) -> None:
        """Store answers, by the ids of their questions. The job's name has the identity, so nobody else can."""
        job = StoredRun.job_of(self._store, identity, run)
        with refusing_failures():
            for question, answer in answers.items():
                try:
                    await job.answer(question, answer)
                except AlreadyAnswered:
                    raise
                except ConfigurationError as error:
                    reason = str(error).replace(job.name, run)
                    raise Refusal("bad_request", reason[:MAX_REASON_LENGTH]) from None

    async def pause_of(self, identity: Identity, run: str) -> Pause | None:
        """Return where a run is paused, or None if it is not."""
        if (stored := await self._find(identity, run)) is None:
            return None
        with refusing_failures():
            progress = await stored.progress(self.runnable_for(stored.request))
        if progress is None or progress.state.status != "paused":
            return None
        questions = ShownCalls(progress.items).describe(progress.state.questions)
        return Pause(len(progress.items), len(progress.keeps), questions)

    async def exists(self, identity: Identity, run: str) -> bool:
        """Return whether the store has the run."""
        return await self._find(identity, run) is not None

    async def with_alias(self, identity: Identity, alias: str) -> list[str]:
        """Return the ids of the stored runs that were started with `alias`, newest first."""
        with refusing_failures():
            return await StoredRun.with_alias(self._store, identity, alias) if self.has_store else []

    async def delete(self, identity: Identity, run: str) -> None:
        """Erase a stored run, if there is one and it is not running."""
        if self.has_store and re.fullmatch(RUN_ID_PATTERN, run):
            with refusing_failures():  # Its job may be gone already, while its items are not.
                await StoredRun(self._store, identity, RunRequest(run=run, target="")).delete()

    async def _find(self, identity: Identity, run: str) -> StoredRun | None:
        with refusing_failures():
            return await StoredRun.find(self._store, identity, run) if self.has_store else None
