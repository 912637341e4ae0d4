"""A server whose event loop lags refuses new runs. Here a jump of the clock stands for code that holds the loop."""

from contextlib import asynccontextmanager
from itertools import count
from math import inf

import pytest
import trio

from hosepipe import node
from hosepipe.models import ReadQueue
from hosepipe.server import ServerLimits
from hosepipe.server.failures import Refusal
from hosepipe.server.service import Identity, RunRequest, open_run_service
from tests.server.wire import Source

ANN = Identity.of("ann")
NUMBERS = count()


async def start(service, run=None):
    await service.start(ANN, RunRequest(run=run or f"r{next(NUMBERS)}", target="s", input="hi"))


@asynccontextmanager
async def service_with(runs, **limits):
    targets = {"s": Source(1, then_hang=True).node}
    async with open_run_service(targets, limits=ServerLimits(**limits)) as service:
        await start(service, "first")
        for _ in range(runs - 1):
            await start(service)
        await trio.sleep(1)
        yield service


async def lag(clock, seconds, passes=20):
    for _ in range(passes):
        clock.jump(seconds)
        await trio.lowlevel.checkpoint()


async def test_lasting_lag_refuses_new_runs_until_it_is_over(autojump_clock):
    async with service_with(100) as service:
        await lag(autojump_clock, 0.4)
        with pytest.raises(Refusal, match="too busy") as refused:
            await start(service)
        assert (refused.value.code, refused.value.retryable) == ("overloaded", True)
        assert (service.runs, service.status) == (100, "ok")

        await start(service, "first")
        subscription = await service.subscribe(ANN, "first")
        assert (await subscription.receive()).items == ['"0"']

        await trio.sleep(0.2)
        await start(service)
        assert service.runs == 101


async def test_a_long_queue_of_readers_counts_as_lag_though_each_pass_is_short(autojump_clock):
    async def read_forever():
        while True:
            await ReadQueue.current().wait_for_turn()
            autojump_clock.jump(0.0004)

    async with service_with(100) as service:
        with trio.move_on_after(3):
            async with trio.open_nursery() as readers:
                for _ in range(1000):
                    readers.start_soon(read_forever)
        with pytest.raises(Refusal, match="too busy"):
            await start(service)


@pytest.mark.parametrize(
    ("runs", "seconds", "limits"),
    [(49, 1, {}), (100, 0.05, {}), (100, 1, {"lag": inf})],
    ids=["few runs", "a little lag", "no limit"],
)
async def test_lag_that_refuses_nothing(autojump_clock, runs, seconds, limits):
    async with service_with(runs, **limits) as service:
        await lag(autojump_clock, seconds)
        await start(service)
        assert service.runs == runs + 1


async def test_stalls_now_and_then_refuse_nothing(autojump_clock):
    async with service_with(100) as service:
        for _ in range(10):
            autojump_clock.jump(2)
            await trio.sleep(0.001)
            await start(service)
            await trio.sleep(0.1)
        assert service.runs == 110


async def test_lag_is_forgotten_once_the_runs_have_gone(autojump_clock):
    async with service_with(100, grace=10) as service:
        await lag(autojump_clock, 1)
        await trio.sleep(0.05)
        assert service.runs == 0
        for _ in range(100):
            await start(service)
        assert service.runs == 100


async def rush(service, count):
    """Start `count` runs at once, and give the codes of the refusals."""
    refusals = []

    async def start_one():
        try:
            await start(service)
        except Refusal as refusal:
            refusals.append(refusal.code)

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(start_one)
    return refusals


async def test_a_rush_is_let_in_until_the_streams_lag_and_the_rest_is_refused(autojump_clock):
    async def work_for_each_run(service):
        while True:
            autojump_clock.jump(service.runs * 0.0001)
            await trio.lowlevel.checkpoint()

    async with service_with(1, lag=0.1, grace=inf) as service, trio.open_nursery() as nursery:
        nursery.start_soon(work_for_each_run, service)
        refusals = await rush(service, 3000)
        nursery.cancel_scope.cancel()
    # A sample's lag is one to three passes, less its sleep of 0.02 s. So every sample is late past 1,200 runs,
    # and two groups of 20 may be on their way in by then.
    assert 400 <= 3000 - len(refusals) <= 1240
    assert set(refusals) == {"overloaded"}


async def test_a_rush_that_only_lags_while_it_starts_is_let_in_whole(autojump_clock):
    async def slow_to_start(_):
        autojump_clock.jump(0.01)
        yield "0"
        await trio.sleep_forever()

    async with open_run_service({"s": node(stream=slow_to_start)}) as service:
        assert await rush(service, 500) == []
        assert service.runs == 500


async def test_a_client_with_runs_on_its_connection_never_waits_for_a_start(autojump_clock):
    async with service_with(100) as service:
        began = trio.current_time()
        for number in range(100):
            await service.start(ANN, RunRequest(run=f"n{number}", target="s", input="hi"), may_wait=False)
        assert (service.runs, trio.current_time()) == (200, began)


async def test_a_rush_of_short_runs_is_never_let_in_all_at_once(autojump_clock):
    most = 0

    async def brief(_):
        nonlocal most
        most = max(most, service.runs)
        await trio.sleep(0.05)
        yield "0"

    async def stall():
        await trio.sleep(0.03)
        autojump_clock.jump(1)

    async with open_run_service({"s": node(stream=brief)}) as service, trio.open_nursery() as nursery:
        nursery.start_soon(stall)
        assert await rush(service, 600) == []
        await trio.sleep(1)
    assert 50 < most < 250


async def test_a_start_does_not_wait_for_lag_that_lasts_after_most_runs_have_gone(autojump_clock):
    async def block():
        while True:
            await lag(autojump_clock, 1)

    async def brief(_):
        yield "0"

    async with open_run_service({"s": node(stream=brief)}) as service, trio.open_nursery() as nursery:
        nursery.start_soon(block)
        with trio.fail_after(1000):
            assert set(await rush(service, 200)) <= {"overloaded"}
        nursery.cancel_scope.cancel()
