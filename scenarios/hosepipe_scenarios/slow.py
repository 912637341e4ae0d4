"""Each overflow policy against each kind of bad reader, wherever a reader can stand."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, get_args

import trio

from hosepipe import Handler, Reader, RunInfo, SlowConsumer, open_stream
from hosepipe.streams import Overflow, Statistics, size_of

from .memory import endless_model
from .model import Pace
from .promises import Broken, brief, is_prefix, joined, require, verify
from .sweeps import undisturbed
from .trial import Setup, Trial
from .verdicts import Figures, Scenario

HABITS = ("slow", "stalled", "bursty", "failing")
_CAPACITY = 4
_PATIENCE = 30
_STALL = 1000


class ReaderFailed(Exception):
    """What a failing reader raises."""


class Victim:
    """A bad reader, and the account of what it was sent and what it got."""

    def __init__(self, habit: str, policy: Overflow) -> None:
        self.habit, self.policy = habit, policy
        self.sent: list[Any] = []
        self.got: list[Any] = []
        self.told = False
        self.statistics = Statistics()

    async def take(self, item: Any) -> None:
        self.got.append(item)
        match self.habit, len(self.got):
            case "slow", _:
                await trio.sleep(0.25)
            case "stalled", 2:
                await trio.sleep(_STALL)
            case "bursty", count if count % 8 == 2:
                await trio.sleep(0.4)
            case "failing", 3:
                raise ReaderFailed

    async def read(self, reader: Reader[Any]) -> None:
        try:
            async with reader:
                async for item in reader:
                    await self.take(item)
        except SlowConsumer:
            self.told = True
        finally:
            self.statistics = reader.statistics()

    async def read_quietly(self, reader: Reader[Any]) -> None:
        with suppress(ReaderFailed):
            await self.read(reader)


async def _as_consumer(victim: Victim, trial: Trial) -> None:
    """A sole consumer has no policy of its own, so it reads through `open_stream`."""
    writer, queue = open_stream[Any](_CAPACITY, overflow=victim.policy)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(victim.read_quietly, queue, name="the bad reader")
        with writer, suppress(trio.BrokenResourceError):
            async with trial.open() as reader:
                async for item in reader:
                    trial.delivered.append(item)
                    await writer.send(item)
                trial.finished = True
        trial.finished_at = trio.current_time()
    victim.sent = trial.delivered


async def _as_copy(victim: Victim, trial: Trial) -> None:
    async with (
        trial.open() as reader,
        reader.copy(2, victim.policy, capacity=_CAPACITY, patience=_PATIENCE) as (good, bad),
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(victim.read_quietly, bad, name="the bad reader")
        await trial.read(good)
    victim.sent = trial.delivered


async def _as_callback(victim: Victim, trial: Trial) -> None:
    def on_error(error: Exception, chunk: str) -> None:
        victim.told |= isinstance(error, SlowConsumer)

    runnable = trial.subject.runnable
    runnable.streaming_callbacks(victim.sent.append)
    runnable.streaming_callbacks(
        victim.take, on_error=on_error, overflow=victim.policy, capacity=_CAPACITY, patience=_PATIENCE
    )
    await trial.consume()
    queues = dict(trial.witness.stories[0].info.buffered)
    victim.statistics = queues.get(f"callback {victim.take.__qualname__}", victim.statistics)


async def _as_handler(victim: Victim, trial: Trial) -> None:
    class Bad(Handler):
        overflow, capacity, patience = victim.policy, _CAPACITY, _PATIENCE

        async def on_end_stream(self, info: RunInfo, reader: Reader[Any]) -> None:
            victim.sent = trial.delivered
            await victim.read(reader)

    trial.handlers.append(Bad().at())
    await trial.consume()
    victim.told |= any("Bad.on_end_stream" in line and "detached" in line for line in trial.lab.logged)


def _check_victim(victim: Victim, gives_up: bool) -> None:
    got, sent, counts = victim.got, victim.sent, victim.statistics
    seen = f"it got {brief(joined(got))} of {brief(joined(sent))}"
    if victim.policy.startswith("drop"):
        remaining = iter(sent)
        require(all(item in remaining for item in got), f"its chunks were changed or out of order: {seen}")
        accounted = len(got) + counts.dropped == len(sent)
    else:
        require(is_prefix(joined(got), joined(sent)), f"it missed a chunk in the middle: {seen}")
        accounted = joined(got) == joined(sent)
    require(accounted or victim.told or gives_up, f"it lost chunks and was not told: {seen}, {counts}")
    may_detach = victim.policy == "detach" or victim.habit == "stalled"
    require(may_detach or not victim.told, "it was detached, though it was making progress")
    sizes = sorted(map(size_of, sent))
    bound = sum(sizes) + 64 * len(sizes) if victim.policy == "coalesce" else sum(sizes[-_CAPACITY - 1 :])
    require(counts.peak_buffered_bytes <= bound, f"its queue of {_CAPACITY} chunks overflowed: {counts}")


def _check_others(trial: Trial, whole: Trial, victim: Victim, alone: bool) -> float:
    """Returns how many seconds later the others had the whole answer."""
    delay = max(0.0, round(trial.finished_at - whole.finished_at, 3))
    require(trial.finished or alone, "the other readers did not get the whole answer")
    if victim.policy != "block":
        require(delay < 0.1, f"it delayed the other readers by {delay} s")
    elif victim.habit == "stalled" and not alone:
        require(delay <= _PATIENCE + 1, f"it held the others for {delay} s, with a patience of {_PATIENCE} s")
    return delay


def _matrix(place: Callable[[Victim, Trial], Awaitable[None]], setup: Setup) -> Figures:
    setup = setup.but(pace=Pace(0.01, longest=2))
    whole = undisturbed(setup)
    cases = []
    for policy in get_args(Overflow):
        for habit in HABITS:
            victim, when = Victim(habit, policy), f"with a {habit} reader under {policy!r}"
            trial = verify(Trial(setup).run(partial(place, victim)), whole, when)
            try:
                _check_victim(victim, gives_up=habit == "failing" and place is not _as_callback)
                delay = _check_others(trial, whole, victim, alone=place is _as_consumer)
            except Broken as broken:
                raise Broken(f"{when}: {broken}") from None
            counts = victim.statistics
            cases.append(case(policy, habit, counts.peak_buffered_bytes, counts.dropped, victim.told, delay))
    return {"trials": len(cases), "cases": cases}


def case(policy: str, habit: str, peak: int, dropped: int, detached: bool, delay: float) -> Figures:
    return {
        "policy": policy,
        "reader": habit,
        "peak_buffered_bytes": peak,
        "dropped": dropped,
        "detached": detached,
        "others_delayed_s": delay,
    }


SCENARIOS = [
    Scenario("as a consumer", partial(_matrix, _as_consumer)),
    Scenario("as a copy", partial(_matrix, _as_copy)),
    Scenario("as a callback", partial(_matrix, _as_callback)),
    Scenario("as a handler", partial(_matrix, _as_handler)),
    Scenario("an endless model and no reader", endless_model),
]
