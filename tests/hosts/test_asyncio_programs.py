"""What real asyncio programs do: task groups, awkward cancellations, abandoned generators and shutdown."""

import asyncio
import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import trio

from hosepipe import ConfigurationError, Handler, Limited, Pipe, ProviderError, ToolCall, each, node, on_trio
from hosepipe.testing import Scripted

WORDS = [f"{number} " for number in range(200)]


async def passes(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def words(pipe):
    async with pipe.stream("hi") as chunks:
        async for chunk in chunks:
            yield chunk


async def read(pipe):
    return [chunk async for chunk in words(pipe)]


def using(function):
    return Pipe(Scripted([ToolCall("1", function.__name__, {})], "Done."), tools=[function])


async def test_a_task_group_of_calls_and_one_that_fails():
    pipe, slow = Pipe(Scripted(WORDS)), Scripted("a", delay=60)
    assert await asyncio.gather(*(read(pipe) for _ in range(20))) == [WORDS] * 20
    with pytest.raises(ExceptionGroup) as caught:
        async with asyncio.TaskGroup() as group:
            for _ in range(5):
                group.create_task(read(Pipe(slow)))
                group.create_task(Pipe(slow).invoke("hi"))
            group.create_task(node(invoke=int).invoke("x"))
    assert [type(error) for error in caught.value.exceptions] == [ValueError] and slow.open == 0


@pytest.mark.parametrize("call", [lambda pipe: pipe.invoke("hi"), read], ids=["invoke", "stream"])
@pytest.mark.parametrize("script", [["a"], ["a", ProviderError("cut", retryable=False)]], ids=["ok", "fails"])
@pytest.mark.parametrize("times", [1, 2])
async def test_a_cancellation_is_never_lost(call, script, times):
    for moment in range(40):
        model = Scripted(script)
        task = asyncio.create_task(call(Pipe(model)))
        await passes(moment)
        was_running = task.cancel()
        for _ in range(times - 1):
            await passes(1)
            task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        assert (task.cancelled(), model.open) == (was_running, 0), moment


async def test_a_failure_of_the_cleanup_replaces_the_cancellation():
    @on_trio
    async def untidy():
        try:
            await trio.sleep(60)
        finally:
            raise KeyError

    with pytest.raises(KeyError):
        await asyncio.wait_for(untidy(), 0.01)


async def test_a_node_whose_cleanup_fails_is_not_taken_for_a_timeout():
    async def untidy(_):
        try:
            caller.cancel()
            await asyncio.sleep(60)
        finally:
            raise KeyError

    caller = asyncio.ensure_future(node(untidy).invoke(1))
    with pytest.raises(KeyError):
        await caller


@pytest.mark.parametrize("other_loop", [trio.run, lambda read: asyncio.run(read())], ids=["trio", "asyncio"])
async def test_a_loop_in_another_thread_cannot_read_a_stream(other_loop):
    async with Pipe(Scripted("a b")).stream("hi") as chunks:
        for read in chunks.concat, chunks.receive:
            with pytest.raises(ConfigurationError, match="another thread"):
                await asyncio.to_thread(other_loop, read)
        assert await chunks.concat() == "a b"


async def test_reads_that_time_out_lose_and_repeat_nothing():
    got = []
    async with Pipe(Scripted(WORDS[:30], delay=0.001)).stream("hi") as chunks:
        with suppress(StopAsyncIteration):
            while True:
                with suppress(TimeoutError):
                    got.append(await asyncio.wait_for(anext(chunks), 0.001))
    assert got == WORDS[:30]


async def test_an_abandoned_generator_stops_its_run():
    model = Scripted(WORDS * 10)
    for _ in range(3):
        async for _ in words(Pipe(model)):
            break
    while trio.lowlevel.in_trio_run() or len(asyncio.all_tasks()) > 1:
        await asyncio.sleep(0.001)
    assert model.open == 0


async def test_a_stream_that_a_function_leaves_open_does_not_hold_up_its_run():
    model = Scripted(WORDS * 10)
    kept = words(Pipe(model))

    async def first(_):
        return await anext(kept)

    assert await node(invoke=first).invoke(1) == "0 " and model.open == 0
    with pytest.raises(trio.ClosedResourceError):
        await anext(kept)


async def test_a_node_may_return_a_generator_that_it_has_begun_to_read():
    async def all_but_the_first(_):
        rest = words(Pipe(Scripted(WORDS)))
        await anext(rest)
        return rest

    assert await read(node(stream=all_but_the_first)) == WORDS[1:]


async def test_tools_use_locks_queues_threads_and_subprocesses():
    lock, queue = asyncio.Lock(), asyncio.Queue()

    async def work() -> None:
        async with lock:
            process = await asyncio.create_subprocess_exec("echo", "a", stdout=asyncio.subprocess.PIPE)
            output, _ = await process.communicate()
            await queue.put(await asyncio.to_thread(Pipe(Scripted(output.decode())).invoke_sync, "hi"))

    await asyncio.gather(*(using(work).invoke("hi") for _ in range(3)))
    assert [queue.get_nowait() for _ in range(3)] == ["a\n"] * 3


async def test_each_runs_asyncio_functions_together():
    barrier = asyncio.Barrier(3)

    async def meet(number):
        await barrier.wait()
        return number * 2

    assert await each(meet).invoke([1, 2, 3]) == [2, 4, 6]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks are new in Python 3.12")
def test_eager_tasks():
    async def both(_):
        return await asyncio.gather(read(Pipe(Scripted(WORDS))), Pipe(Scripted("a")).invoke("hi"))

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        return await asyncio.gather(*(node(invoke=both).invoke(1) for _ in range(3)))

    assert asyncio.run(main()) == [[WORDS, "a"]] * 3


async def test_a_plain_function_can_start_a_task_that_makes_a_call():
    tasks = []

    def start(_):
        tasks.append(asyncio.create_task(Pipe(Scripted("a", delay=0.01)).invoke("hi")))

    await node(invoke=start).invoke(1)
    assert await tasks[0] == "a"


@pytest.mark.parametrize("waits_in", ["callback", "tool", "hook", "node"])
@pytest.mark.parametrize("caller", ["invoke", "stream", "slow to leave", "never leaves"])
def test_a_loop_that_shuts_down_in_the_middle_of_a_call_reports_nothing(waits_in, caller, caplog):
    waiting, kept = asyncio.Event(), []

    async def wait(*_):
        waiting.set()
        await asyncio.sleep(60)

    async def lookup() -> None:
        await wait()

    class Waits(Handler):
        on_start = wait

    runnable = {"tool": using(lookup), "node": node(invoke=wait)}.get(waits_in, Pipe(Scripted(WORDS * 5)))
    if waits_in == "callback":
        runnable.streaming_callbacks(wait)
    options = {"handlers": [Waits()] if waits_in == "hook" else []}

    async def call():
        if caller == "invoke":
            await runnable.invoke("hi", **options)
        elif caller == "never leaves":
            kept.append(runnable.stream("hi", **options))
            await kept[-1].__aenter__()
        else:
            async with runnable.stream("hi", **options):
                try:
                    await asyncio.sleep(60)
                finally:
                    await passes(20 if caller == "slow to leave" else 0)

    async def main():
        kept.append(asyncio.create_task(call()))
        await waiting.wait()

    asyncio.run(main(), debug=True)
    kept.clear()
    gc.collect()
    assert not trio.lowlevel.in_trio_run()
    assert [
        record.getMessage() for record in caplog.records if record.name != "asyncio" or record.exc_info
    ] == []


def test_one_limit_holds_across_loops_and_threads():
    most = []
    model = Scripted("a b", delay=0.002)
    pipe = Pipe(Limited(model, concurrency=2))
    pipe.streaming_callbacks(lambda _: most.append(model.open))

    async def several():
        return await asyncio.gather(*(pipe.invoke("hi") for _ in range(3)))

    callers = [
        lambda: asyncio.run(several()),
        lambda: [pipe.invoke_sync("hi") for _ in range(3)],
        lambda: [trio.run(pipe.invoke, "hi") for _ in range(3)],
    ]
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(lambda call: call(), callers * 2)) == [["a b"] * 3] * 6
    assert max(most) <= 2
