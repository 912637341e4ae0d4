"""Each overflow policy against each kind of bad reader, wherever a reader can stand."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, get_args

import trio

from hosepipe import Handler, Reader, RunInfo, SlowConsumer, open_stream
from hosepipe.streams import Overflow, actors

from .memory import endless_model
from .model import Pace
from .promises import require, verify
from .sweeps import undisturbed
from .trial import Setup, Trial
from .verdicts import Figures, Scenario
from .victims import CAPACITY, HABITS, Victim

_PATIENCE = 30


async def as_consumer(victim: Victim, trial: Trial) -> None:
    """A sole consumer has no policy of its own, so it reads through `open_stream`."""
    writer, queue = open_stream[Any](CAPACITY, overflow=victim.policy)
    async with actors() as nursery:
        nursery.start_soon(victim.read_quietly, queue, name="the bad reader")
        with writer, suppress(trio.BrokenResourceError):
            async with trial.open() as reader:
                async for item in reader:
                    trial.delivered.append(item)
                    await writer.send(item)
                trial.finished, trial.finished_at = True, trio.current_time()
    victim.sent = trial.delivered


async def _as_copy(victim: Victim, trial: Trial) -> None:
    async with (
        trial.open() as reader,
        reader.copy(2, victim.policy, capacity=CAPACITY, patience=_PATIENCE) as (good, bad),
        actors() as nursery,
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
        victim.take, on_error=on_error, overflow=victim.policy, capacity=CAPACITY, patience=_PATIENCE
    )
    await trial.consume()
    queues = dict(trial.witness.stories[0].info.buffered)
    victim.statistics = queues.get(f"callback {victim.take.__qualname__}", victim.statistics)


async def _as_handler(victim: Victim, trial: Trial) -> None:
    class Bad(Handler):
        overflow, capacity, patience = victim.policy, CAPACITY, _PATIENCE

        async def on_end_stream(self, info: RunInfo, reader: Reader[Any]) -> None:
            victim.sent = trial.delivered
            await victim.read(reader)

    trial.handlers.append(Bad().at())
    await trial.consume()
    victim.told |= any("Bad.on_end_stream" in line and "detached" in line for line in trial.lab.logged)


def _check_others(trial: Trial, whole: Trial, victim: Victim, alone: bool) -> float:
    """Returns how many seconds later the others had the whole answer."""
    delay = max(0.0, round(trial.finished_at - whole.finished_at, 3))
    require(trial.finished or alone, f"{victim.when}, the others did not get the whole answer")
    if victim.policy != "block":
        require(delay < 0.1, f"{victim.when}, the others were delayed by {delay} s")
    elif victim.habit == "stalled" and not alone:
        require(
            delay <= _PATIENCE + 1, f"{victim.when}, the others waited {delay} s, which is past its patience"
        )
    return delay


def _matrix(place: Callable[[Victim, Trial], Awaitable[None]], setup: Setup) -> Figures:
    setup = setup.but(pace=Pace(0.01, longest=2))
    whole = undisturbed(setup)
    cases = []
    for policy in get_args(Overflow):
        for habit in HABITS:
            victim = Victim(habit, policy)
            trial = verify(Trial(setup).run(partial(place, victim)), whole, victim.when)
            victim.check(gives_up=habit == "failing" and place is not _as_callback)
            cases.append(victim.figures(_check_others(trial, whole, victim, alone=place is as_consumer)))
    return {"trials": len(cases), "cases": cases}


SCENARIOS = [
    Scenario("as a consumer", partial(_matrix, as_consumer)),
    Scenario("as a copy", partial(_matrix, _as_copy)),
    Scenario("as a callback", partial(_matrix, _as_callback)),
    Scenario("as a handler", partial(_matrix, _as_handler)),
    Scenario("an endless model and no reader", endless_model),
]
