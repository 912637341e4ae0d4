from itertools import combinations

import pytest
import trio

from hosepipe import ConfigurationError, Pipe, Pipeline, Reader, current_run, node
from hosepipe.testing import Scripted
from tests.support import live_tasks, pass_through, read_all, read_until_error, streamed

MODES = ["invoke", "stream", "collect", "transform"]
PREFERENCE = {
    "invoke": ["invoke", "stream", "collect", "transform"],
    "stream": ["stream", "transform", "invoke", "collect"],
    "collect": ["collect", "transform", "invoke", "stream"],
    "transform": ["transform", "stream", "collect", "invoke"],
}


async def call(runnable, mode, **options):
    if mode in ("invoke", "collect"):
        return await getattr(runnable, mode)("ab" if mode == "invoke" else ["a", "b"], **options)
    async with getattr(runnable, mode)("ab" if mode == "stream" else ["a", "b"], **options) as reader:
        return await reader.concat()


@pytest.mark.parametrize("called", MODES)
@pytest.mark.parametrize(
    "has", [has for size in range(1, 5) for has in combinations(MODES, size)], ids="+".join
)
async def test_the_modes_agree_and_adapt_in_order(has, called):
    used, heard = [], []

    def invoke(text):
        used.append("invoke")
        return text.upper()

    async def stream(text):
        used.append("stream")
        for letter in text:
            yield letter.upper()

    async def collect(chunks):
        used.append("collect")
        return (await chunks.concat()).upper()

    async def transform(chunks):
        used.append("transform")
        async for chunk in chunks:
            yield chunk.upper()

    runnable = node(
        **{
            function.__name__: function
            for function in (invoke, stream, collect, transform)
            if function.__name__ in has
        }
    )
    assert await call(runnable, called, callbacks=[heard.append]) == "".join(heard) == "AB"
    assert used == [next(mode for mode in PREFERENCE[called] if mode in has)]
    assert await call(Pipeline(Pipeline(runnable), runnable), called) == "AB"


@pytest.mark.parametrize("called", MODES)
@pytest.mark.parametrize("chunks", [[], ["x", "y"]])
async def test_a_pipe_has_all_four_modes_also_with_an_empty_answer(called, chunks):
    pipe = Pipe(Scripted(chunks))
    assert await call(pipe, called) == "".join(chunks)
    assert await call(Pipeline(pipe, node(transform=pass_through), len), called) == len(chunks)


async def test_chunks_are_any_iterable_but_a_bare_string():
    async def generate():
        yield "a"
        yield "b"

    upper = node(invoke=str.upper)
    for chunks in (("a", "b"), iter("ab"), generate(), Reader.of("ab")):
        assert await upper.collect(chunks) == "AB"
    with pytest.raises(TypeError, match="bare str"):
        await upper.collect("ab")


async def test_an_error_comes_in_order_as_itself_and_names_its_node():
    async def failing(_):
        yield 1
        raise ValueError("cut")

    app = Pipeline(node(stream=failing), node(transform=pass_through), name="app")
    async with app.stream("x") as reader:
        items, error = await read_until_error(reader)
    assert (items, type(error), error.__notes__) == ([1], ValueError, ["raised in the node 'app/failing'"])
    with pytest.raises(ValueError, match="cut"):
        await app.invoke("x")


@pytest.mark.parametrize("error", [KeyError("mine"), ExceptionGroup("mine", [KeyError()]), SystemExit()])
async def test_an_exception_in_the_body_comes_out_as_itself(error):
    with pytest.raises(type(error)) as caught:
        async with Pipe(Scripted(["a"] * 1000)).stream("hi") as reader:
            await reader.receive()
            raise error
    assert caught.value is error
    assert not live_tasks()


async def test_cancellation_is_not_wrapped(autojump_clock):
    pipe = Pipe(Scripted(["a"], delay=10), reasoning=Pipe(Scripted(["a"], delay=10)))
    for work in (pipe.invoke, lambda prompt: streamed(pipe, prompt)):
        with trio.move_on_after(1), pytest.raises(trio.Cancelled):
            await work("hi")


@pytest.mark.parametrize("cancels", [False, True])
@pytest.mark.parametrize("in_graph", [False, True])
async def test_a_failure_while_stopping_is_not_lost(cancels, in_graph):
    async def fragile(_):
        try:
            while True:
                yield 1
        finally:
            raise OSError("could not clean up")

    app = Pipeline(fragile, node(transform=pass_through)) if in_graph else node(stream=fragile)
    with pytest.raises(OSError, match="clean up"), trio.CancelScope() as scope:
        async with app.stream("x") as reader:
            await reader.receive()
            if cancels:
                scope.cancel()
                await reader.receive()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", ["alone", "stage", "child", "nested call"])
async def test_a_failed_cleanup_reaches_a_caller_that_timed_out(autojump_clock, mode, place):
    async def fragile(_):
        try:
            await trio.sleep_forever()
        finally:
            raise OSError("could not clean up")

    app = {
        "alone": node(fragile),
        "stage": Pipeline(str, fragile),
        "child": Pipe(Scripted("a"), transformation=fragile),
        "nested call": node(lambda value: node(fragile).invoke(value)),
    }[place]
    with pytest.raises(OSError, match="clean up"), trio.move_on_after(1):
        await call(app, mode)


async def test_a_transformation_may_stream_what_cannot_be_joined():
    async with Pipe(Scripted("a"), transformation=node(stream=lambda _: [1, 2])).stream("x") as reader:
        assert await read_all(reader) == reader.snapshot().output == [1, 2]


async def test_closing_the_reader_stops_the_run_inside_the_block(autojump_clock):
    model = Scripted(["a"] * 10, delay=1)
    async with Pipe(model).stream("hi") as reader:
        await reader.receive()
        await reader.aclose()
        await trio.sleep(0.1)
        assert (model.open, live_tasks()) == (0, [])


async def test_a_generator_may_yield_inside_its_own_timeout(autojump_clock):
    produced = []

    async def limited(_):
        with trio.move_on_after(5):
            for number in range(1000):
                produced.append(number)
                yield number
        yield "late"

    async with Pipeline(node(stream=limited)).stream("x") as reader:
        await trio.sleep(10)
        assert await read_all(reader) == [*produced, "late"]
    assert len(produced) < 100


async def test_a_timeout_around_each_yield_neither_loses_items_nor_breaks_the_bound(autojump_clock):
    async def impatient(_):
        for number in range(200):
            with trio.move_on_after(0.1):
                yield number

    async with node(stream=impatient, capacity=4).stream("x") as reader:
        await trio.sleep(100)
        assert reader.statistics().buffered == 4
        assert await read_all(reader) == list(range(200))


@pytest.mark.parametrize("leaves", [False, True])
@pytest.mark.parametrize("as_input", [False, True])
async def test_a_generator_may_yield_inside_another_stream(autojump_clock, leaves, as_input):
    model, closed = Scripted(["a"] * 500), []

    async def relay(prompt):
        try:
            with trio.move_on_after(1000):
                async with Pipe(model).stream(prompt) as inner:
                    async for chunk in inner:
                        yield chunk
        finally:
            closed.append(True)

    opened = (
        node(transform=pass_through).transform(relay("hi")) if as_input else node(stream=relay).stream("hi")
    )
    async with opened as reader:
        await trio.sleep(10)
        if not leaves:
            assert await reader.concat() == "a" * 500
    assert (closed, model.open, live_tasks()) == ([True], 0, [])


async def test_a_nested_call_is_part_of_the_tree():
    inner, heard = Pipe(Scripted(["a"]), name="inner", system=lambda run: run.context), []

    async def ask(prompt):
        return current_run().context + await inner.invoke(prompt)

    app = Pipeline(ask, name="app").streaming_callbacks(heard.append)
    assert await app.invoke("hi", context="kim") == "kima"
    assert [chunk.path for chunk in heard] == [("app", "ask", "inner")]
    assert inner.provider.requests[0].system == "kim"


async def test_a_call_from_a_task_that_outlives_the_run_stands_alone(autojump_clock):
    heard = []
    inner = Pipe(Scripted(["a", "b"], delay=1)).streaming_callbacks(heard.append)
    async with trio.open_nursery() as nursery:

        async def spawn(prompt):
            nursery.start_soon(inner.invoke, prompt)
            await trio.sleep(1.5)

        await node(invoke=spawn).invoke("hi")
    assert heard == ["a", "b"]


async def test_misuse_gets_a_clear_error():
    for make in (node, lambda: node(invoke=pass_through), lambda: node(stream=3), current_run):
        with pytest.raises(ConfigurationError):
            make()
    with pytest.raises(ConfigurationError, match="yields its chunks"):
        await streamed(node(stream=str.upper))


@pytest.mark.parametrize("closes", [False, True])
async def test_a_stop_is_prompt_after_a_generators_timeout_met_a_hung_callback(autojump_clock, closes):
    async def impatient(_):
        while True:
            with trio.move_on_after(0.1):
                yield "a"

    app = Pipeline(node(stream=impatient))
    with trio.move_on_after(1):
        async with app.stream("x", callbacks=[lambda _: trio.sleep_forever()]) as reader:
            with trio.move_on_after(0.5 if closes else 5):
                await read_all(reader)
            reader.close()
            await trio.sleep(0.1)
            assert not live_tasks()
    assert trio.current_time() <= 1
