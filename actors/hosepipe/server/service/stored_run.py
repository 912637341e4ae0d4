"""What a job store holds of a served run, so that any server can carry it on.

The job is named `hosepipe-served/IDENTITY/RUN`, and its metadata is the client's request. Beside it is a journal
named `hosepipe-items/IDENTITY/RUN`. The server that runs the job holds that journal's lease. Its records are:

    {"seq": N, "item": ...}    an item that is not the job's own output, such as a tool call, and its number
    {"keep": N}                the items after number N were of an answer that was cut off, and were discarded

Every item is committed to one of the two before a client gets it, so together they give the same items again.
"""

from __future__ import annotations

import json
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import trio
from attrs import frozen

from ...errors import JobBusy, StorageError, UnknownJob
from ...jobs import Job, JobState, Store
from ...jobs.stores import Lease
from ...runs import RunnableBase
from ..failures import Refusal
from ..frames import Fields, encode
from .access import Identity
from .chat_output import answer_item
from .requests import RUN_ID_PATTERN, RunRequest

FORMAT = 1
JOBS_PREFIX, ITEMS_PREFIX = "hosepipe-served", "hosepipe-items"
_STORED_FIELDS = {"target", "mode", "window", "tree", "thread"}
#: How many seconds to wait for a run that another server holds. It covers that server's default grace period.
_LEASE_PATIENCE = 90
_FIRST_POLL, _LONGEST_POLL = 0.01, 0.25


@frozen
class Progress:
    """How far a stored run has got.

    Attributes:
        state: Its job's state.
        items: The items that still hold, in order.
        keeps: For each time that items were discarded, how many were kept.
        was_cut: Whether items after these may have been sent, and are yet to be discarded.
    """

    state: JobState
    items: list[Any]
    keeps: list[int]
    was_cut: bool


class StoredRun:
    """One identity's run in a store. It need not exist. Every method may raise `StorageError`."""

    _lease: Lease

    def __init__(self, store: Store, identity: Identity, request: RunRequest) -> None:
        self.request, self._store = request, store
        metadata = {"served": FORMAT, **request.model_dump(include=_STORED_FIELDS)}
        self.job = self.job_of(store, identity, request.run, metadata)
        self._journal = f"{ITEMS_PREFIX}/{identity.digest}/{request.run}"

    @staticmethod
    def job_of(store: Store, identity: Identity, run: str, metadata: Fields | None = None) -> Job:
        """Return the job of an identity's run."""
        return store.job(f"{JOBS_PREFIX}/{identity.digest}/{run}", metadata=metadata)

    @classmethod
    async def find(cls, store: Store, identity: Identity, run: str) -> StoredRun | None:
        """Return the run, with the request that started it but for its input, or None if there is none."""
        if not re.fullmatch(RUN_ID_PATTERN, run):
            return None
        try:
            metadata = (await cls.job_of(store, identity, run).state()).metadata
        except UnknownJob:
            return None
        if metadata["served"] != FORMAT:
            raise StorageError(
                f"the run {run!r} has format {metadata['served']!r}; this release reads {FORMAT}"
            )
        return cls(store, identity, RunRequest(run=run, **{name: metadata[name] for name in _STORED_FIELDS}))

    @staticmethod
    async def with_alias(store: Store, identity: Identity, alias: str) -> list[str]:
        """Return the ids of the identity's stored runs that have `alias`, newest first."""
        prefix = f"{ITEMS_PREFIX}/{identity.digest}/"
        found = sorted(await store.list(prefix, alias), key=lambda one: one.changed, reverse=True)
        return [one.name.removeprefix(prefix) for one in found]

    @asynccontextmanager
    async def own(self, alias: str | None, should_give_up: Callable[[], bool]) -> AsyncIterator[None]:
        """Wait to be the only server with this run, and give it `alias` if that is not None.

        Raises:
            Refusal: With `busy`, if another server holds it for too long or `should_give_up` returns True.
        """
        async with self._lease_on(self._journal, should_give_up) as self._lease:
            await self._lease.append([], alias)
            yield

    async def wait_for_job(self, should_give_up: Callable[[], bool]) -> None:
        """Wait until the job has no owner. A dead server's lease on it may outlast the one that `own` waits for."""
        async with self._lease_on(self.job.name, should_give_up):
            pass

    @asynccontextmanager
    async def _lease_on(self, name: str, should_give_up: Callable[[], bool]) -> AsyncIterator[Lease]:
        deadline, interval = trio.current_time() + _LEASE_PATIENCE, _FIRST_POLL
        async with AsyncExitStack() as stack:
            while True:
                try:
                    lease = await stack.enter_async_context(self._store.own(name))
                    break
                except JobBusy:
                    if should_give_up() or trio.current_time() >= deadline:
                        raise Refusal("busy", "another server is running this run") from None
                await trio.sleep(interval)
                interval = min(2 * interval, _LONGEST_POLL)
            yield lease

    async def progress(self, target: RunnableBase) -> Progress | None:
        """Return how far the run has got, or None if it has not begun."""
        try:
            state = await self.job.state(target)
        except UnknownJob:
            return None
        others: dict[int, Fields] = {}
        keeps: list[int] = []
        for record in map(json.loads, await self._store.read(self._journal)):
            if "keep" in record:
                keeps.append(record["keep"])
                others = {seq: item for seq, item in others.items() if seq <= record["keep"]}
            else:
                others[record["seq"]] = record["item"]
        output = state.output
        if self.request.mode == "chat":
            output = [answer_item(item) for item in output if item != ""]
        items = _merge(output, others)
        was_cut = state.cut_items > 0 or max(others, default=0) > len(items)
        if state.status == "unfinished":
            # Reasoning that nothing follows belongs to a model's turn that will be made again.
            while len(items) in others and items[-1]["type"] == "reasoning":
                was_cut = bool(items.pop())
        return Progress(state, items, keeps, was_cut)

    async def record_items(self, numbered: Iterable[tuple[int, Fields]]) -> None:
        """Commit items that are not the job's own output, with their numbers. The run must be owned."""
        await self._lease.append([encode({"seq": seq, "item": item}) for seq, item in numbered])

    async def record_discard(self, keep: int) -> None:
        """Commit that the items after number `keep` no longer hold. The run must be owned."""
        await self._lease.append([encode({"keep": keep})])

    async def delete(self) -> None:
        """Erase the run, unless a server is running it."""
        with suppress(JobBusy):
            async with self._store.own(self._journal):
                await self.job.delete()
            await self._store.delete(self._journal)


async def erase_abandoned(store: Store, seconds: float) -> None:
    """Erase the runs that have not changed for `seconds`, such as those that a stopped server left."""
    now, journals = (
        datetime.now(UTC),
        [*await store.list(f"{JOBS_PREFIX}/"), *await store.list(f"{ITEMS_PREFIX}/")],
    )
    recent = [one for one in journals if one.owned or (now - one.changed).total_seconds() < seconds]
    kept = {one.name.partition("/")[2] for one in recent}
    for journal in journals:
        if journal.name.partition("/")[2] not in kept:
            with suppress(JobBusy):
                await store.delete(journal.name)


def _merge(output: list[Any], others: dict[int, Fields]) -> list[Any]:
    """Return the items in order: each of `others` at its number, and `output` in the places between."""
    items: list[Any] = []

    def add_others() -> None:
        while (other := others.get(len(items) + 1)) is not None:
            items.append(other)

    for item in output:
        add_others()
        items.append(item)
    add_others()
    return items
