"""A lock that is held across `ask` does not keep its job from pausing."""

import asyncio

import pytest
import trio

from hosepipe import Handler, Paused, Pipe, ToolCall, ask, node, step, tool
from hosepipe.jobs import MemoryStore
from hosepipe.testing import Scripted
from tests.jobs.support import answer_all, model, parallel, paused


def refunds(lock, paid):
    async def note(what, order):
        paid.append((what, order))

    async def refund(order: int):
        async with lock:
            await step(note, "checked", order)
            if await ask(f"Refund {order}?"):
                await step(note, "paid", order)

    calls = [ToolCall(str(order), "refund", {"order": order}) for order in range(3)]
    return Pipe(model(calls, "Done."), tools=[refund])


ALL_ONCE = [(what, order) for what in ("checked", "paid") for order in range(3)]


async def test_tools_that_ask_under_one_lock_pause_together(autojump_clock, quick_job):
    paid, outcomes = [], []

    class Outcomes(Handler):
        def on_cancel(self, info):
            outcomes.append("cancelled")

        def on_pause(self, info):
            outcomes.append("paused")

    pipe = refunds(trio.Lock(), paid)
    questions = await paused(pipe.invoke("Go", job=quick_job, handlers=[Outcomes()]))
    assert [one.value for one in questions] == ["Refund 0?", "Refund 1?", "Refund 2?"]
    assert (outcomes, trio.current_time() < 15) == (["paused"] * 4, True)
    await quick_job.answer(questions[2].id, True)
    assert await paused(pipe.invoke("Go", job=quick_job)) == questions[:2]
    await answer_all(quick_job, True)
    assert (await pipe.invoke("Go", job=quick_job), sorted(paid)) == ("Done.", ALL_ONCE)


def test_the_same_holds_under_asyncio():
    async def main():
        paid, job = [], MemoryStore().job("a", patience=0.01)
        pipe = refunds(asyncio.Lock(), paid)
        with pytest.raises(Paused):
            await pipe.invoke("Go", job=job)
        await answer_all(job, True)
        assert (await pipe.invoke("Go", job=job), sorted(paid)) == ("Done.", ALL_ONCE)

    asyncio.run(asyncio.wait_for(main(), 10))


async def test_a_node_may_hold_a_lock_around_an_approval(autojump_clock, quick_job):
    lock, done = trio.Lock(), []

    @tool(approve=ask)
    async def refund():
        done.append("refund")

    agent = Pipe(model([ToolCall("1", "refund", {})], "Done."), tools=[refund])

    async def holds(text):
        async with lock:
            return await agent.invoke(text)

    async def write():
        await trio.sleep(1)
        async with lock:
            done.append("write")

    async def needs(_):
        await step(write)

    graph = parallel(holds=holds, needs=needs)
    assert [one.kind for one in await paused(graph.invoke("Go", job=quick_job))] == ["approval"]
    await answer_all(quick_job, True)
    await graph.invoke("Go", job=quick_job)
    assert done == ["write", "refund"]


async def test_a_question_that_its_caller_gave_up_on_is_not_asked(autojump_clock, quick_job):
    @node
    async def asks(_):
        return await ask("Well?")

    @node
    async def impatient(text):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(step, trio.sleep, 60)
            with trio.move_on_after(30):
                await asks.invoke(text)
        return await ask("And now?")

    assert [one.value for one in await paused(impatient.invoke("", job=quick_job))] == ["And now?"]


async def test_a_model_that_a_waiting_node_reads_is_not_cut_off(autojump_clock, quick_job):
    story = Scripted("word " * 2000)

    async def reads(text):
        async with Pipe(story).stream(text) as words:
            return await ask(await words.receive())

    async def slow(_):
        await step(trio.sleep, 11)

    graph = parallel(reads=reads, slow=slow)
    await paused(graph.invoke("Go", job=quick_job))
    await answer_all(quick_job, True)
    assert (await graph.invoke("Go", job=quick_job), story.calls) == ({"reads": True, "slow": None}, 1)


async def append(done, what):
    """A sync step would run in a thread, which the virtual clock does not wait for."""
    done.append(what)


async def holds_a_seat(lock, done, cleanup, sleep):
    """Pause a job whose asking node has a `cleanup` inside its lock, and answer it."""
    begun = []

    async def holds(_):
        async with lock:
            while not begun:
                await sleep(0.001)
            try:
                if await ask("Book it?"):
                    await step(append, done, "booked")
            finally:
                await cleanup()

    async def write():
        begun.append(True)
        await sleep(0.02)
        async with lock:
            done.append("written")

    async def needs(_):
        await step(write)

    graph, job = parallel(holds=holds, needs=needs), MemoryStore().job("a", patience=0.01)
    with pytest.raises(Paused) as pause:
        await graph.invoke("Go", job=job)
    assert ([one.value for one in pause.value.questions], done) == (["Book it?"], ["written"])
    await answer_all(job, True)
    return graph, job


@pytest.mark.parametrize("in_a_task", [False, True])
async def test_a_cleanup_runs_no_step_ahead_of_a_pause(autojump_clock, in_a_task):
    done = []

    async def release():
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                if in_a_task:
                    nursery.start_soon(step, append, done, "released")
                else:
                    await step(append, done, "released")

    graph, job = await holds_a_seat(trio.Lock(), done, release, trio.sleep)
    await graph.invoke("Go", job=job)
    assert done == ["written", "booked", "released"]


def test_nor_does_it_under_asyncio_where_it_needs_no_shield():
    async def main():
        done = []
        graph, job = await holds_a_seat(
            asyncio.Lock(), done, lambda: step(append, done, "released"), asyncio.sleep
        )
        await graph.invoke("Go", job=job)
        assert done == ["written", "booked", "released"]

    asyncio.run(asyncio.wait_for(main(), 10))


async def test_a_cleanup_asks_nothing_ahead_of_a_pause(autojump_clock):
    async def rate():
        with trio.CancelScope(shield=True):
            await ask("How was it?")

    graph, job = await holds_a_seat(trio.Lock(), [], rate, trio.sleep)
    assert [one.value for one in await paused(graph.invoke("Go", job=job))] == ["How was it?"]
