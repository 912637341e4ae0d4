import pytest
import trio

from hosepipe import (
    END,
    START,
    ConfigurationError,
    Graph,
    GuardRejected,
    Handler,
    Pipe,
    Pipeline,
    SlowConsumer,
    add_global_handler,
    node,
    stop_on,
)
from hosepipe.testing import Scripted
from tests.support import live_tasks, pass_through, read_all, read_until_error, streamed


class Log(Handler):
    def __init__(self):
        self.seen = []

    def of(self, name):
        return [entry[1:] for entry in self.seen if entry[0] == name]

    def on_start(self, info, value):
        self.seen.append((info.name, "start", value))

    async def on_start_stream(self, info, reader):
        self.seen.append((info.name, "start_stream", await read_all(reader)))

    def on_end(self, info, value):
        self.seen.append((info.name, "end", value))

    async def on_end_stream(self, info, reader):
        self.seen.append((info.name, "end_stream", await read_all(reader)))

    def on_error(self, info, error):
        self.seen.append((info.name, "error", error))

    async def on_cancel(self, info):
        await trio.sleep(0.1)
        self.seen.append((info.name, "cancel"))


async def test_the_words_example():
    class Count(Handler):
        observed = 0

        async def on_end_stream(self, info, reader):
            async for _ in reader:
                self.observed += 1

    graph = Graph().add_node("words", node(stream=str.split)).add_edge(START, "words").add_edge("words", END)
    count = Count()
    words = await streamed(graph.compile(), "Eino streams safely", handlers=[count.at("words")])
    assert f"{' '.join(words)}; observed={count.observed}" == "Eino streams safely; observed=3"


async def test_hooks_describe_the_mode_that_really_ran():
    async def joined(chunks):
        return await chunks.concat()

    log = Log()
    app = Pipeline(node(stream=str.split), node(transform=pass_through), node(collect=joined), str.upper)
    await streamed(app, "a b", handlers=[log])
    assert log.of("split") == [("start", "a b"), ("end_stream", ["a", "b"])]
    assert sorted(log.of("pass_through")) == [("end_stream", ["a", "b"]), ("start_stream", ["a", "b"])]
    assert sorted(log.of("joined")) == [("end", "ab"), ("start_stream", ["a", "b"])]
    assert log.of("upper") == [("start", "ab"), ("end", "AB")]


async def test_info_and_state_on_a_pipe_and_its_children(autojump_clock):
    seen = {}

    class Watch(Handler):
        async def on_start(self, info, value):
            await trio.sleep(1)
            info.state["name"] = info.name

        def on_finish(self, info):
            seen[info.state["name"]] = info

    await Pipe(Scripted(["a"]), name="top", validator=Pipe(Scripted(["PASS"]))).invoke(
        "hi", handlers=[Watch()]
    )
    top, child = seen["top"], seen["validator"]
    assert (top.parent, child.parent, child.path, child.kind) == (
        None,
        top.run_id,
        ("top", "validator"),
        "pipe",
    )
    assert (len(seen), top.outcome, top.facts, child.role) == (2, "finished", {"accepted": True}, "validator")


async def test_designation_to_nested_nodes_and_to_roles():
    pipe = Pipe(Scripted(["a"]), name="inner", validator=Pipe(Scripted(["PASS"]), name="judge"))
    app = Pipeline(Pipeline(pipe, name="sub"), str.upper)
    for names, name in [
        (("sub", "inner"), "inner"),
        (("sub", "inner", "validator"), "judge"),
        (("sub",), "sub"),
    ]:
        log = Log().at(*names)
        await app.invoke("hi", handlers=[log])
        assert {entry[0] for entry in log.seen} == {name}
    with pytest.raises(ConfigurationError, match=r"'nope'.*'inner'"):
        await app.invoke("hi", handlers=[Log().at("sub", "nope")])
    assert pipe.provider.calls == 3


async def test_a_global_handler_watches_until_it_is_removed():
    log, upper = Log(), node(invoke=str.upper)
    remove = add_global_handler(log)
    try:
        await upper.invoke("a", handlers=[log])
        await upper.invoke("b")
    finally:
        remove()
    await upper.invoke("c")
    assert [entry[2] for entry in log.seen] == ["a", "A", "b", "B"]


async def test_a_failure_after_three_chunks_reaches_every_copy(caplog):
    error, copies = ValueError("cut"), []

    class Copy(Handler):
        async def on_end_stream(self, info, reader):
            copies.append(await read_until_error(reader))

    log = Log()
    app = Pipeline(Pipe(Scripted(["a", "b", "c", error]), name="source"), node(transform=pass_through))
    async with app.stream("hi", handlers=[Copy().at("source"), Copy().at("source"), log]) as reader:
        assert await read_until_error(reader) == (["a", "b", "c"], error)
    assert copies == [(["a", "b", "c"], error)] * 2
    assert log.of("source") == [("start", "hi"), ("error", error)]
    assert not caplog.records


class Raises(Handler):
    def on_start(self, info, value):
        raise ValueError

    on_end = on_start_stream = on_end_stream = on_start


class Hangs(Handler):
    async def on_start(self, info, value):
        await trio.sleep_forever()

    on_end = on_start_stream = on_end_stream = on_start


class ReadsThenHangs(Handler):
    async def on_end_stream(self, info, reader):
        await reader.concat()
        await trio.sleep_forever()


class NeverReads(Handler):
    async def on_end_stream(self, info, reader):
        return


class Meddles(Handler):
    def on_start(self, info, value):
        value["words"].clear()

    on_end = on_start

    async def on_start_stream(self, info, reader):
        async for item in reader:
            item["words"].clear()

    on_end_stream = on_start_stream


@pytest.mark.parametrize("handler", [Raises, Hangs, ReadsThenHangs, NeverReads, Meddles])
async def test_a_bad_handler_changes_nothing(autojump_clock, handler):
    async def repeat(value):
        for _ in range(200):
            await trio.lowlevel.checkpoint()
            yield {"words": list(value["words"])}

    app = Pipeline(node(stream=repeat), node(transform=pass_through))
    assert await streamed(app, {"words": [1]}, handlers=[handler(), handler()]) == [{"words": [1]}] * 200
    assert await app.invoke({"words": [1]}, handlers=[handler()]) == {"words": [1] * 200}
    assert trio.current_time() <= 60
    assert not live_tasks()


async def test_a_stalled_hook_is_told_why_it_was_detached(autojump_clock):
    told = []

    class Late(Handler):
        async def on_end_stream(self, info, reader):
            await trio.sleep(7)
            told.append((await read_until_error(reader))[1])

    async with Pipe(Scripted(["a"] * 200)).stream("hi", handlers=[Late()]) as reader:
        await reader.concat()
        assert trio.current_time() == 5
    assert isinstance(told[0], SlowConsumer)


@pytest.mark.parametrize("delay", [0, 1])
async def test_leaving_early_gives_each_run_one_outcome(autojump_clock, delay):
    log = Log()
    app = Pipeline(Pipe(Scripted(["a", "b", "c"], delay=delay)), node(transform=pass_through))
    async with app.stream("hi", handlers=[log]) as reader:
        await reader.receive()
    for name in ("pipeline", "pipe", "pass_through"):
        outcomes = [entry[0] for entry in log.of(name) if not entry[0].startswith("start")]
        assert outcomes == ["cancel"] if delay else outcomes in (["cancel"], ["end_stream"])


async def test_on_cancel_is_shielded_and_bounded(autojump_clock):
    class Stuck(Handler):
        async def on_cancel(self, info):
            await trio.sleep_forever()

    log = Log()
    with trio.move_on_after(1):
        await Pipe(Scripted(["a"], delay=10)).invoke("hi", handlers=[log, Stuck()])
    assert (log.of("pipe")[-1], trio.current_time()) == (("cancel",), 6)


async def test_hooks_that_are_not_defined_cost_no_task(autojump_clock):
    class Quiet(Handler):
        def on_start(self, info, value):
            pass

    async with Pipe(Scripted(["a", "b"], delay=1), name="p").stream("hi", handlers=[Quiet()]) as reader:
        await reader.receive()
        assert live_tasks() == ["hosepipe pipe p"]


async def test_a_rejected_prompt_is_an_error_that_shows_no_input():
    log = Log()
    with pytest.raises(GuardRejected) as caught:
        await Pipe(Scripted("x"), prompt_guards=[stop_on("bad")]).invoke("bad", handlers=[log])
    assert log.of("pipe") == [("error", caught.value)]
