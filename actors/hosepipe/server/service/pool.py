"""The tasks of one server's runs, and the limits on how many there are and what they hold."""

from __future__ import annotations

from collections import Counter
from weakref import WeakValueDictionary

import trio

from ...runs import Handler, Options
from ..failures import Refusal
from ..limits import ServerLimits
from ..logs import RunLog
from .access import Identity
from .load import LoadMonitor
from .quota import MemoryQuota
from .served_run import ServedRun
from .timers import Timers


class RunPool:
    """Gives each run its log entry and a task in `nursery`, and counts it against its identity's limits.

    Attributes:
        running: The runs that have not ended.
        quota: The memory that all runs may hold.
        load: Tells when the server has room for another run.
        timers: Those of the runs, which transports may use too.
        draining: Whether new runs are refused because the server is shutting down.
    """

    def __init__(
        self, nursery: trio.Nursery, log: RunLog, limits: ServerLimits, handlers: tuple[Handler, ...]
    ) -> None:
        self._nursery, self._log, self._limits, self._handlers = nursery, log, limits, handlers
        self.draining = False
        self.quota = MemoryQuota(limits.total_replay_bytes)
        self._identity_quotas: WeakValueDictionary[str, MemoryQuota] = WeakValueDictionary()
        self.running: set[ServedRun] = set()
        # This also counts the runs that are still being created in the log.
        self._runs_by_identity: Counter[str] = Counter()
        self._idle = trio.lowlevel.ParkingLot()
        self.timers = Timers()
        nursery.start_soon(self.timers.run, name="hosepipe timers")
        self.load = LoadMonitor(nursery, limits.lag)

    async def launch(
        self, identity: Identity, run: ServedRun, input_bytes: int, options: Options, *, replace: bool = False
    ) -> bool:
        """Create the run's entry and start its task. Return False if the log already has the run."""
        name, entry = run.request.run, None
        self._runs_by_identity[identity.digest] += 1
        self.load.on_run_start()
        try:
            key = identity.key(name)
            entry = await self._log.create(key, run, run.request.window, run.first_notice, replace)
        finally:
            if entry is None:
                self._release(run, identity)
        if entry is not None:
            run.open(entry, self._quota_of(identity), input_bytes, identity.value, self._nursery, self.timers)
            self.running.add(run)
            options = {"context": identity.value, "handlers": self._handlers, **options}
            self._nursery.start_soon(self._execute, run, identity, options, name=f"hosepipe run {name}")
        return entry is not None

    def refuse_new_run(self, identity: Identity) -> Refusal | None:
        """Return why `identity` may not start a run now, or None if it may."""
        if self.draining:
            return Refusal("shutting_down")
        if self._runs_by_identity[identity.digest] >= (most := self._limits.runs_per_identity):
            return Refusal("too_many_runs", f"an identity may have {most} runs at once")
        if self.load.is_overloaded:
            return Refusal("overloaded", "the server is too busy for another run")
        return None if self._quota_of(identity).make_room() else Refusal("overloaded")

    async def _execute(self, run: ServedRun, identity: Identity, options: Options) -> None:
        try:
            await run.execute(options)
        finally:
            self._release(run, identity)

    def _release(self, run: ServedRun, identity: Identity) -> None:
        self.running.discard(run)
        self.load.on_run_end()
        self._runs_by_identity[identity.digest] -= 1
        if not self._runs_by_identity[identity.digest]:
            del self._runs_by_identity[identity.digest]
        if not self._runs_by_identity:
            self._idle.unpark_all()

    async def wait_until_idle(self) -> None:
        """Wait until no run is running or being created."""
        while self._runs_by_identity:
            await self._idle.park()

    def _quota_of(self, identity: Identity) -> MemoryQuota:
        if identity.is_shared:
            return self.quota
        quota = MemoryQuota(self._limits.replay_bytes_per_identity, self.quota)
        return self._identity_quotas.setdefault(identity.digest, quota)
