"""Disturb a call at every point where it can be disturbed, and check the promises after each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Literal

import trio

from hosepipe import Limits

from .model import Fault, Pace
from .promises import brief, describe, joined, require, verify
from .trial import Mode, Setup, Trial
from .verdicts import Broken, Figures, Scenario, Skipped

#: A model that never waits, into queues of one item and a slow consumer: every task blocks as it sends.
_CONGESTED = {"pace": Pace(delay=0), "reading_time": 0.01, "limits": Limits(capacity=1)}
_LONGEST_REAL_CALL = 3


def undisturbed(setup: Setup, *, may_fail: bool = False) -> Trial:
    """The run that disturbed ones are compared with."""
    whole = verify(Trial(setup).run(), when="left alone")
    if not (setup.streams or may_fail) and "cannot concatenate" in str(whole.error):
        return undisturbed(setup.but(mode="stream"))  # A stream of such items has no whole value.
    if whole.error is not None and not may_fail:
        raise Broken(
            f"left alone, in {setup.mode} mode, it raised {describe(whole.error)}\n"
            "If it needs a certain prompt or answer, use Subject(prompt=...) or model.saying(...)."
        )
    whole.repeatable = joined(Trial(setup).run().delivered) == joined(whole.delivered)
    return whole


def rehearsed(setup: Setup) -> Trial:
    """`undisturbed`, for a scenario that goes on in real time."""
    whole = undisturbed(setup)
    if whole.returned_at > _LONGEST_REAL_CALL:
        raise Skipped(f"a call takes {whole.returned_at:.0f} s, which is too long to repeat in real time")
    return whole


def stop_at_each_step(whole: Trial, how: Literal["cancel", "close"]) -> Iterator[Trial]:
    for step in range(1, whole.steps + 1):
        trial = Trial(whole.setup)
        trial.lab.after_step(step, getattr(trial, how))
        done = "cancelled" if how == "cancel" else "its reader closed"
        yield verify(trial.run(), whole, f"{done} after step {step} of {whole.steps}")


class _Leaving(Exception):
    """Raised in the body of the consumer's `async with`."""


async def leave(trial: Trial, after: int, by_error: bool = False) -> None:
    try:
        async with trial.open() as reader:
            await trial.read(reader, after)
            trial.note_stop()
            if by_error:
                raise _Leaving
    except _Leaving:
        return
    require(not by_error, "the consumer's own exception did not come out of the `async with`")


def leave_at_each_chunk(whole: Trial) -> Iterator[Trial]:
    for count in range(len(whole.delivered) + 1):
        for by_error in (False, True):
            trial = Trial(whole.setup).run(partial(leave, after=count, by_error=by_error))
            yield verify(
                trial, whole, f"the consumer {'raised' if by_error else 'left'} after {count} chunks"
            )


def fail_at_each_delta(whole: Trial) -> Iterator[Trial]:
    for at in range(whole.control.produced):
        for kind in ("error", "retryable error", "truncation"):
            trial = Trial(whole.setup.but(fault=Fault(at, kind))).run()
            yield verify(trial, whole, f"with a provider's {kind} at delta {at} of {whole.control.produced}")


def tally(trials: Iterable[Trial]) -> Figures:
    count, slowest = 0, None
    for trial in trials:
        count += 1
        if trial.stopped_at is not None:
            slowest = max(slowest or 0.0, trial.returned_at - trial.stopped_at)
    return {"trials": count} | ({} if slowest is None else {"slowest_stop_s": round(slowest, 3)})


def _modes_agree(setup: Setup) -> Figures:
    invoked = undisturbed(setup.but(mode="invoke"))
    if invoked.setup.streams:
        raise Skipped("its chunks cannot be concatenated, so it can only be streamed")
    if not invoked.repeatable:
        raise Skipped("its answer varies by itself, so no scenario compares answers")
    modes: tuple[Mode, ...] = ("stream", "collect", "transform")
    others = [
        setup.but(mode=mode, **more) for mode in modes for more in ({}, _CONGESTED, {"pace": Pace(0, 1)})
    ]
    for other in others:
        got, wanted = joined(undisturbed(other).delivered), invoked.delivered[0]
        require(
            got == wanted or not (got or wanted),
            f"the modes disagree: invoke gives {brief(wanted)}, but {other.mode} gives {brief(got)}",
        )
    return {"trials": len(others) + 1}


def _cancel(setup: Setup) -> Figures:
    variants = [
        setup,
        setup.but(mode="invoke"),
        setup.but(mode="transform", **_CONGESTED),
        setup.but(mode="events", watched=False, **_CONGESTED),
    ]
    return tally(trial for one in variants for trial in stop_at_each_step(undisturbed(one), "cancel"))


def _call_again(setup: Setup) -> Figures:
    """Other trials build a subject for each call, so they miss a lock or a slot that a stop leaves held."""
    whole = undisturbed(setup.but(watched=False))
    for step in range(1, whole.steps + 1):
        trial, first = Trial(whole.setup), trio.CancelScope()
        trial.lab.after_step(step, first.cancel)
        stuck = trial.run(partial(_twice, first)).lab.stuck
        require(
            not stuck, f"after a call that was cancelled at step {step}, the next call did not end: {stuck}"
        )
    return {"trials": whole.steps}


async def _twice(first: trio.CancelScope, trial: Trial) -> None:
    with first:
        await trial.consume()
    await trial.consume()


def _close(setup: Setup) -> Figures:
    return tally(stop_at_each_step(undisturbed(setup.but(watched=False, **_CONGESTED)), "close"))


def _leave(setup: Setup) -> Figures:
    variants = [setup, setup.but(**_CONGESTED), setup.but(mode="events")]
    return tally(trial for one in variants for trial in leave_at_each_chunk(undisturbed(one)))


def _fail(setup: Setup) -> Figures:
    variants = [setup, setup.but(mode="invoke")]
    return tally(trial for one in variants for trial in fail_at_each_delta(undisturbed(one)))


SCENARIOS = [
    Scenario("the modes agree", _modes_agree),
    Scenario("cancelled at each step", _cancel),
    Scenario("called again after a cancellation", _call_again),
    Scenario("reader closed at each step", _close),
    Scenario("consumer leaves at each chunk", _leave),
    Scenario("provider fails at each chunk", _fail),
]
