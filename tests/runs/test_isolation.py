"""Observers that hang, pause or fail hold a run up once at most, and what they lose is counted."""

import asyncio
from functools import partial

import pytest
import trio

from hosepipe import END, START, Graph, Handler, Limits, Pipe, Pipeline, SlowConsumer, current_run, node
from hosepipe.testing import Scripted
from tests.support import live_tasks, read_all

FEW = ["a", "b", "c"]
MANY = [f"{n} " for n in range(300)]


async def hang(number, chunk):
    await trio.sleep_forever()


def register_in_one_group(pipe, callbacks, **options):
    pipe.streaming_callbacks(*callbacks, **options)


def register_one_by_one(pipe, callbacks, **options):
    for callback in callbacks:
        pipe.streaming_callbacks(callback, **options)


@pytest.mark.parametrize("chunks", [FEW, MANY], ids=["few", "many"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    "register", [register_in_one_group, register_one_by_one, partial(register_in_one_group, concurrent=True)]
)
async def test_hung_callbacks_use_up_their_patience_together(autojump_clock, chunks, nested, register):
    heard, errors = [], []

    async def healthy(chunk):
        await trio.lowlevel.checkpoint()
        heard.append(chunk)

    pipe = Pipe(Scripted(chunks))
    hung = [partial(hang, number) for number in range(5)]
    register(pipe, [*hung[:3], healthy, *hung[3:]], on_error=lambda error, _: errors.append(type(error)))
    assert await (node(invoke=pipe.invoke) if nested else pipe).invoke("hi") == "".join(chunks)
    assert (trio.current_time(), heard, errors, live_tasks()) == (30, chunks, [SlowConsumer] * 5, [])


async def test_a_slow_callback_keeps_its_place_and_so_does_the_one_after_it(autojump_clock):
    order = []

    async def slow(name, chunk):
        order.append(name + chunk)
        await trio.sleep(14)

    await Pipe(Scripted(FEW)).streaming_callbacks(partial(slow, "f"), partial(slow, "g")).invoke("hi")
    assert (order, trio.current_time()) == (["fa", "ga", "fb", "gb", "fc", "gc"], 6 * 14)


async def test_callbacks_that_use_nearly_all_their_patience_lose_nothing(autojump_clock):
    heard = {"f": [], "g": []}

    async def slow(name, chunk):
        await trio.sleep(29)
        heard[name].append(chunk)

    await Pipe(Scripted(FEW)).streaming_callbacks(partial(slow, "f"), partial(slow, "g")).invoke("hi")
    assert heard == {"f": FEW, "g": FEW}


@pytest.mark.parametrize("chunks", [FEW, MANY], ids=["few", "many"])
@pytest.mark.parametrize("given_to", ["outer", "each"])
async def test_a_hung_stream_handler_is_detached_once_for_the_whole_call(autojump_clock, chunks, given_to):
    class Hung(Handler):
        async def on_end_stream(self, info, reader):
            await trio.sleep_forever()

    pipe, options = Pipe(Scripted(chunks)), {given_to: {"handlers": [Hung()]}}

    async def ask(prompt):
        for _ in range(50):
            async with pipe.stream(prompt, **options.get("each", {})) as reader:
                assert await read_all(reader) == chunks

    result = await node(invoke=ask).run("hi", **options.get("outer", {}))
    assert trio.current_time() <= 10
    assert result.metrics.chunks_dropped == 50 * len(chunks)


@pytest.mark.parametrize("chunks", [FEW, MANY], ids=["few", "many"])
async def test_what_a_paused_handler_loses_is_counted(autojump_clock, chunks):
    seen = []

    class Pauses(Handler):
        async def on_end_stream(self, info, reader):
            async for chunk in reader:
                seen.append(chunk)
                if len(seen) == 1:
                    await trio.sleep(6)

    app = Pipeline(Pipe(Scripted(chunks), "pipe"))
    async with app.stream("hi", handlers=[Pauses().at("pipe")]) as reader:
        await read_all(reader)
    assert reader.snapshot().metrics.chunks_dropped == len(chunks) - len(seen) > 0


async def test_chunks_that_wait_for_a_callback_when_the_reader_leaves_are_counted(autojump_clock):
    heard = []

    async def slow(chunk):
        heard.append(chunk)
        await trio.sleep(1)

    async with Pipe(Scripted(MANY[:41])).streaming_callbacks(slow).stream("hi") as reader:
        await trio.sleep(0.5)
    assert (len(heard), reader.snapshot().metrics.chunks_dropped) == (1, 40)


@pytest.mark.parametrize("delay", [0, 0.01])
@pytest.mark.parametrize("slow_first", [False, True])
@pytest.mark.parametrize("quick_is_async", [False, True])
async def test_detach_takes_only_the_slow_member_of_a_group(
    autojump_clock, delay, slow_first, quick_is_async
):
    heard, errors = [], []

    async def slow(chunk):
        await trio.sleep(1)

    async def quick(chunk):
        await trio.sleep(delay / 4)
        heard.append(chunk)

    members = [slow, quick if quick_is_async else heard.append][:: 1 if slow_first else -1]
    pipe = Pipe(Scripted(MANY, delay=delay))
    pipe.streaming_callbacks(*members, overflow="detach", on_error=lambda error, _: errors.append(str(error)))
    await pipe.invoke("hi")
    assert heard == MANY
    assert len(errors) == 1 and "slow" in errors[0].split()[1]


async def test_sequential_groups_run_in_the_order_of_registration(autojump_clock):
    order = []

    async def record(name, seconds, chunk):
        await trio.sleep(seconds)
        order.append(name + chunk)

    pipe = Pipe(Scripted(FEW)).streaming_callbacks(partial(record, "f", 3))
    pipe.callbacks.add(partial(record, "g", 2))
    await pipe.streaming_callbacks(partial(record, "h", 1)).invoke("hi")
    assert order == [name + chunk for chunk in FEW for name in "fgh"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_observer_that_raises_asyncios_cancellation_does_not_end_the_run(caplog, is_async):
    def fail(*_):
        raise asyncio.CancelledError

    async def fail_later(*_):
        fail()

    class Failing(Handler):
        on_start = on_end_stream = fail_later if is_async else fail
        on_output_item = fail

    errors = []
    pipe = Pipe(Scripted(FEW))
    pipe.streaming_callbacks(fail_later if is_async else fail, on_error=lambda error, _: errors.append(error))
    async with pipe.stream("hi", handlers=[Failing()]) as reader:
        assert await read_all(reader) == FEW
    assert [type(error) for error in errors] == [asyncio.CancelledError] * 3
    assert len(caplog.records) == 3


async def test_a_handler_may_watch_a_node_and_all_inside_it():
    names = []

    class Names(Handler):
        def on_begin(self, info):
            names.append("/".join(info.path[1:]))

    app = Pipeline(Pipeline(str.strip, str.title, name="sub"), str.upper)
    await app.invoke("a", handlers=[Names().at("sub", descendants=True)])
    assert names == ["sub", "sub/strip", "sub/title"]


@pytest.mark.parametrize(("hangs_at", "seconds"), [("a", 14), ("b", 14), ("b", 29)])
async def test_a_hung_callback_does_not_take_a_slow_one_with_it(autojump_clock, hangs_at, seconds):
    heard, errors = [], []

    async def hung(chunk):
        if chunk == hangs_at:
            await trio.sleep_forever()

    async def slow(chunk):
        await trio.sleep(seconds)
        heard.append(chunk)

    pipe = Pipe(Scripted(FEW)).streaming_callbacks(
        hung, slow, on_error=lambda error, _: errors.append(str(error))
    )
    await pipe.invoke("hi")
    assert heard == FEW
    assert len(errors) == 1 and "hung" in errors[0].split()[1]


@pytest.mark.parametrize(("arms", "quick_takes"), [(1, 0.009), (2, 0), (8, 0)])
async def test_the_quick_member_catches_up_after_a_detach(autojump_clock, arms, quick_takes):
    heard, graph = [], Graph()

    async def quick(chunk):
        await trio.sleep(quick_takes)
        heard.append(chunk)

    for name in map(str, range(arms)):
        graph.add_node(name, Pipe(Scripted(MANY, delay=0.01))).add_edge(START, name).add_edge(name, END)
    graph.streaming_callbacks(lambda _: trio.sleep(10), quick, overflow="detach", on_error=lambda *_: None)
    await graph.compile().invoke("hi")
    assert len(heard) == arms * len(MANY)


async def test_slow_members_under_detach_hold_up_the_end_once(autojump_clock):
    slow = [lambda _: trio.sleep(1) for _ in range(5)]
    await (
        Pipe(Scripted(MANY[:60]))
        .streaming_callbacks(*slow, overflow="detach", on_error=lambda *_: None)
        .invoke("hi")
    )
    assert trio.current_time() == 30


@pytest.mark.parametrize("overflow", ["block", "coalesce"])
async def test_nested_calls_leave_no_callback_tasks_behind(autojump_clock, overflow):
    async def ask(prompt):
        for _ in range(100):
            await (
                Pipe(Scripted(FEW))
                .streaming_callbacks(lambda _: trio.sleep(0.01), overflow=overflow)
                .invoke(prompt)
            )
            await trio.sleep(1)
        return len(trio.lowlevel.current_task().parent_nursery.child_tasks)

    assert await node(invoke=ask).invoke("hi") <= 2


async def test_leaving_a_nested_stream_cancels_its_callbacks(autojump_clock):
    async def ask(prompt):
        async with (
            Pipe(Scripted(MANY[:50])).streaming_callbacks(lambda _: trio.sleep(5)).stream(prompt) as reader
        ):
            return await reader.receive()

    assert (await node(invoke=ask).invoke("hi"), trio.current_time()) == (MANY[0], 0)


async def test_a_callback_adds_no_limit_to_a_run():
    heard, value = [], {"text": "x" * 200}
    options = {"callbacks": [heard.append], "limits": Limits(chunk_bytes=100)}
    assert await node(invoke=lambda _: value).invoke("hi", **options) == value
    assert len(heard) == 1


class Drops(Handler):
    """Keeps each run's `info`, and what it had dropped when it finished."""

    def __init__(self):
        self.infos, self.at_finish = {}, {}

    def on_finish(self, info):
        self.infos[info.name], self.at_finish[info.name] = info, info.metrics.chunks_dropped


async def test_a_drop_counts_for_the_run_that_wrote_the_chunk(autojump_clock):
    async def slow(chunk):
        await trio.sleep(1)
        heard.append(chunk)

    heard, drops = [], Drops()
    inner = Pipe(Scripted(MANY), "inner").streaming_callbacks(slow, overflow="drop_newest", capacity=2)
    app = Pipeline(node(inner.run, name="calling"), node(lambda result: result.metrics, name="last"))
    metrics = await app.invoke("hi", handlers=[drops])
    counts = {name: info.metrics.chunks_dropped for name, info in drops.infos.items()}
    lost = len(MANY) - len(heard)
    assert counts == {"inner": lost, "calling": lost, "last": 0, "pipeline": lost}
    assert metrics.chunks_dropped == lost > 0


@pytest.mark.parametrize("as_handler", [False, True])
@pytest.mark.parametrize("reads", [1, 4, 9])
async def test_coalesced_chunks_that_are_lost_count_one_by_one(autojump_clock, as_handler, reads):
    heard = []

    async def sticks(chunk):
        heard.append(chunk)
        await (trio.sleep(10) if len(heard) < reads else trio.sleep_forever())

    class Sticks(Handler):
        overflow, capacity, patience = "coalesce", 4, 15

        async def on_end_stream(self, info, reader):
            async for chunk in reader:
                await sticks(chunk)

    pipe = Pipe(Scripted(MANY, delay=1))
    if not as_handler:
        pipe.streaming_callbacks(sticks, overflow="coalesce", capacity=4, on_error=lambda *_: None)
    async with pipe.stream("hi", handlers=[Sticks()] * as_handler) as reader:
        await reader.concat()
    assert reader.snapshot().metrics.chunks_dropped == len(MANY) - len("".join(heard).split()) > 200


@pytest.mark.parametrize("lossy", ["drop_oldest", "drop_newest", "detach", "coalesce"])
@pytest.mark.parametrize("lossless", ["block", "coalesce"])
async def test_a_lossless_registration_loses_nothing_after_a_lossy_one(autojump_clock, lossy, lossless):
    heard = []

    async def slow(chunk):
        await trio.sleep(0 if chunk == "first" else 2)
        heard.append(chunk)

    first = Pipe(Scripted("first")).streaming_callbacks(slow, overflow=lossy, capacity=2, patience=1)
    second = Pipe(Scripted(MANY)).streaming_callbacks(slow, overflow=lossless)
    result = await Pipeline(first, second).run("hi")
    assert ("".join(heard), result.metrics.chunks_dropped) == ("first" + "".join(MANY), 0)


@pytest.mark.parametrize("leaves", [False, True])
async def test_the_outermost_run_finishes_with_every_drop_counted(autojump_clock, leaves):
    class Late(Drops):
        def on_finish(self, info):
            super().on_finish(info)
            assert current_run().id == info.run_id
            self.ended_at = info.ended_at

    drops, pipe = Late(), Pipe(Scripted(MANY[:40]))
    async with pipe.stream("hi", callbacks=[partial(hang, 0)], handlers=[drops]) as reader:
        await trio.sleep(1)
        await (reader.receive() if leaves else reader.concat())
    assert drops.at_finish == {"pipe": reader.snapshot().metrics.chunks_dropped} == {"pipe": 39}
    assert drops.ended_at == 0
