"""The queue in which providers wait to read."""

from collections import Counter

import trio
import trio.testing

from hosepipe.models import ReadQueue


class Passes(trio.abc.Instrument):
    count = 0

    def before_io_wait(self, timeout):
        self.count += 1


async def test_readers_go_on_in_order_and_only_a_few_in_each_pass():
    trio.lowlevel.add_instrument(passes := Passes())
    arrivals, pass_of = [], {}

    async def read(number):
        arrivals.append(number)
        await ReadQueue.current().wait_for_turn()
        pass_of[number] = passes.count

    async with trio.open_nursery() as nursery:
        for number in range(1000):
            nursery.start_soon(read, number)
    turns = [pass_of[number] for number in arrivals]
    assert turns == sorted(turns)
    assert max(Counter(turns).values()) <= 64
    assert 120 <= turns[-1] - turns[0] <= 125  # After the first 32, eight go on in each pass.


async def test_a_lone_reader_hardly_ever_waits():
    trio.lowlevel.add_instrument(passes := Passes())
    for _ in range(1000):
        await trio.lowlevel.checkpoint()
        await ReadQueue.current().wait_for_turn()
    assert passes.count <= 1100


async def test_cancelled_readers_leave_the_queue_working_and_no_task_behind():
    queue, tasks = ReadQueue.current(), trio.lowlevel.current_statistics().tasks_living
    async with trio.open_nursery() as nursery:
        for _ in range(1000):
            nursery.start_soon(queue.wait_for_turn)
        while not queue.is_long:
            await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    for _ in range(100):
        await queue.wait_for_turn()
    await trio.testing.wait_all_tasks_blocked()
    assert not queue.is_long
    assert trio.lowlevel.current_statistics().tasks_living == tasks
