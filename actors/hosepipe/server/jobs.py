"""The runs that one server owns: which may start, and stopping them all."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import trio
from attrs import evolve

from ..runs import STREAMS_IN, Handler, Runnable
from .access import Identity
from .failures import Refusal
from .frames import failure
from .inputs import admit, weigh
from .job import Job
from .limits import Permission, ServerLimits
from .logs import RunLog
from .protocol import Start
from .replay import Allowance


class Jobs:
    def __init__(
        self,
        nursery: trio.Nursery,
        targets: Mapping[str, Runnable[Any, Any]],
        log: RunLog,
        limits: ServerLimits,
        allow: Collection[Permission],
        handlers: Sequence[Handler],
        has_shares: bool = False,
    ) -> None:
        self.targets, self.log, self.limits, self.allow = targets, log, limits, allow
        self.allowance = Allowance(limits)
        self.running: set[Job] = set()
        self.draining = False
        self._nursery, self._handlers = nursery, handlers
        self._counts: Counter[str] = Counter()
        self._has_shares = has_shares
        self._shares: WeakValueDictionary[str, Allowance] = WeakValueDictionary()
        self._idle = trio.lowlevel.ParkingLot()

    def _check(self, start: Start) -> Start:
        """The request as it is to be run, if the owner allows it."""
        if start.target not in self.targets:
            raise Refusal("unknown_target")
        for permission, wanted in (("events", start.mode == "events"), ("tree", start.tree)):
            if wanted and permission not in self.allow:
                raise Refusal("not_allowed", f'the owner of this server has not allowed "{permission}"')
        if start.mode in STREAMS_IN:
            return start
        return evolve(start, input=admit(start.input, self.allow, self.targets[start.target]))

    async def start(self, start: Start, identity: Identity) -> None:
        """Start the run, unless it exists."""
        input_bytes, start = weigh(start.input), self._check(start)
        key, allowance = identity.key(start.run), self.allowance
        if self._has_shares:
            allowance = self._shares.setdefault(identity.digest, Allowance(self.limits, allowance))
        if refusal := self._may_have_run(start.again) or self._no_room(identity, allowance):
            try:
                (await self.log.watch(key)).close()
            except Refusal:
                raise refusal from None
            return
        job = Job(allowance, self.allow)
        self._counts[identity.digest] += 1
        entry = None
        try:
            entry = await self.log.create(key, job, start.window)
        finally:
            if entry is None:
                self._release(job, identity)
        if entry is not None:
            job.open(entry, start, self.targets[start.target], input_bytes)
            self.running.add(job)
            self._nursery.start_soon(self._keep, job, [start], identity, name=f"hosepipe run {start.run}")

    def stamp(self) -> str:
        """This log and this moment. The wall clock is the one that several servers share."""
        return f"{self.log.epoch}@{time.time()}"

    def _may_have_run(self, stamp: str | None) -> Refusal | None:
        """None if the log would still know of any run that was started since `stamp`."""
        if stamp is None:
            return None
        epoch, _, moment = stamp.partition("@")
        with suppress(ValueError):
            if epoch == self.log.epoch and float(moment) > time.time() - self.limits.retention:
                return None
        return Refusal("unknown_run", "this run may have been started and lost, so it is not started again")

    def _no_room(self, identity: Identity, allowance: Allowance) -> Refusal | None:
        if self.draining:
            return Refusal("shutting_down")
        if self._counts[identity.digest] >= (most := self.limits.runs_per_identity):
            return Refusal("too_many_runs", f"an identity may have {most} runs at once")
        return None if allowance.has_room() else Refusal("overloaded")

    async def _keep(self, job: Job, start: list[Start], identity: Identity) -> None:
        # The request comes in a list, so that the task does not hold its input during the retention.
        try:
            await job.run(self.targets[start[0].target], start.pop(), identity.value, self._handlers)
        finally:
            self._release(job, identity)
        await job.linger()

    def _release(self, job: Job, identity: Identity) -> None:
        self.running.discard(job)
        self._counts[identity.digest] -= 1
        if not self._counts[identity.digest]:
            del self._counts[identity.digest]
        if not self._counts:
            self._idle.unpark_all()

    async def wait_idle(self) -> None:
        while self._counts:
            await self._idle.park()

    def stop_all(self) -> None:
        for job in self.running:
            job.stop(failure(Refusal("shutting_down")))
