"""A job that is killed before or after any journal write carries on to the result of an uninterrupted run."""

import operator
import random
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import Annotated

import pytest
import trio

from hosepipe import (
    END,
    START,
    Graph,
    JobBusy,
    Limits,
    Paused,
    Pipe,
    Pipeline,
    Reader,
    Reasoning,
    StreamTruncated,
    ToolCall,
    Usage,
    ask,
    current_run,
    each,
    node,
    redact,
    step,
    tool,
)
from hosepipe.jobs import MemoryStore, SQLiteStore
from hosepipe.testing import Scripted
from tests.jobs.support import Crash, answer_all, crashing, model, parallel, paused, read
from tests.support import slow


class World:
    """What outlives a crash: the effects that were made, by their keys."""

    def __init__(self, seed, slowness):
        self.effects = Counter()
        self._random, self._slowness = random.Random(seed), slowness

    async def dawdle(self):
        await trio.sleep(self._random.random() * self._slowness)

    async def pay(self, key: str) -> str:
        await self.dawdle()
        self.effects[key] += 1
        await self.dawdle()
        return f"paid {key}"

    def answer(self, question):
        if question.kind != "interrupted":
            return True
        (key,) = question.value.input.values()
        return {"result": f"paid {key}"} if self.effects[key] else "retry"


def paying(call_id, key):
    return ToolCall(call_id, "pay", {"key": key})


def agent(world):
    inner = Pipe(model([paying("i", "inner")], "Inner done"), tools=[world.pay])
    turns = [
        [Reasoning("Hm", "sig"), "First ", "hun", "ter2 ", paying("a", "a"), paying("b", "b")],
        ["Then", ToolCall("c", "helper", {"input": "Go"})],
        "And that is all.",
    ]
    tools = [tool(world.pay, approve=ask), inner.as_tool("helper")]
    return Pipe(model(*turns, usage=Usage(3, 2)), tools=tools, guards=[redact("hunter2")]), "Hi"


def children(world):
    async def check(draft):
        return bool(await step(world.pay, draft)) and await ask(draft) and draft != "a draft"

    writer = Pipe(Scripted("the final words"))
    notes, branch = Pipe(Scripted("some notes")), Pipe(Scripted("a repair"))
    pipe = Pipe(Scripted("a draft"), reasoning=notes, validator=check, branch=branch, transformation=writer)
    return pipe, "Hi"


@dataclass
class Notes:
    found: Annotated[list[str], operator.add] = field(default_factory=list)
    last: str = ""


def stateful_loop(world):
    async def work(item):
        await world.dawdle()
        current_run().update(found=[f"item {item}"])
        return await step(world.pay, item)

    async def consult(_):
        key = f"tool {len(current_run().state.found)}"
        calls = [ToolCall("a", "note", {"key": key}), ToolCall("b", "note", {"key": f"{key}b"})]
        answer = await Pipe(model(calls, "noted"), tools=[tool(note, idempotent=True)]).invoke("Hi")
        current_run().update(last=answer)
        return current_run().state.found[-2:]

    async def note(key: str) -> str:
        current_run().update(found=[key])
        return await step(world.pay, key)

    graph = Graph(state=Notes).add_node("each", each(work, 2)).add_node("consult", consult)
    graph.add_edge(START, "each").add_edge("each", "consult")
    graph.add_branch("consult", lambda found: END if found[0] != "tool 3" else "rename", ["rename", END])
    graph.add_node("rename", lambda found: [f"re {one}" for one in found]).add_edge("rename", "each")
    return graph.compile(), ["x", "y", "z"]


def early_reader(world):
    async def first_two(chunks: Reader[str]):
        for _ in range(2):
            yield await anext(chunks, "")

    async def confirm(text):
        return await step(world.pay, text) + str(await ask("Sure?"))

    def words(text):
        yield from "abcdefghijklmnop"

    return Pipeline(words, first_two, confirm), "Hi"


def random_graph(seed):
    """Layers of nodes of every kind, which fan out and in."""

    def make(world):
        choose, names = random.Random(seed), count()

        def stage(depth):
            name = f"n{next(names)}"

            async def effect(value):
                return f"{len(str(value))} " + await step(world.pay, name)

            async def two_effects(value):
                async with trio.open_nursery() as nursery:
                    for key in ("left", "right"):
                        nursery.start_soon(step, world.pay, f"{name} {key}")
                return name

            async def asks(value):
                yield "before "
                yield str(await ask(name))

            async def passes(chunks: Reader):
                async for chunk in chunks:
                    await world.dawdle()
                    yield chunk

            pipe = Pipe(model(["I ", "pay ", paying("a", name)], f"I am {name}"), tools=[world.pay])
            kinds = [effect, two_effects, asks, passes, node(passes, record=False), Pipeline(str, pipe)]
            return layers(depth + 1) if depth == 0 and choose.random() < 0.15 else choose.choice(kinds)

        def layers(depth):
            graph, before = Graph(), [START]
            for layer in range(choose.randint(1, 3 - depth)):
                now = [f"{layer}.{arm}" for arm in range(choose.randint(1, 2))]
                for name in now:
                    graph.add_node(name, stage(depth))
                    for source in before:
                        graph.add_edge(source, name)
                before = now
            for source in before:
                graph.add_edge(source, END)
            return graph.compile()

        return layers(0), "go"

    return make


async def carry_to_end(make, mode, store, name, seed, at=inf, after=False):
    """Run a job with one crash. Returns what it gave, its effects, and whether the crash came."""
    world, job, items = World(seed, 0.01 if isinstance(store, MemoryStore) else 0), store.job(name), []

    async def call():
        runnable, value = make(world)
        options = {"limits": Limits(capacity=2)}
        if mode == "invoke":
            result = await runnable.run(value, job=job, **options)
            usage = result.total_usage
            return result.output, result.state, usage, runnable.kind == "pipe" and result.messages
        if mode == "collect":
            return await runnable.collect([value[:1], value[1:]], job=job, **options)
        if mode == "stream":
            await read(runnable.stream(value, job=job.after(len(items)), **options), items)
        else:
            await read(
                runnable.transform([value[:1], value[1:]], job=job.after(len(items)), **options), items
            )
        assert items == (await job.state()).output
        return await Reader.of(items).concat()

    async def to_end():
        for _ in range(50):
            try:
                return await call()
            except Paused:
                await answer_all(job, world.answer)
            except StreamTruncated as error:
                del items[error.keep :]
        pytest.fail("the job never ended")

    with crashing(store, at, after) as writes:
        try:
            outcome = await to_end()
        except Crash:
            await answer_all(job, world.answer)
    if writes.has_crashed:
        outcome = await to_end()
    return outcome, world.effects, writes.has_crashed


async def sweep(make, mode, store, seed):
    expected, effects, _ = await carry_to_end(make, mode, store, "whole", seed)
    assert set(effects.values()) <= {1}
    for at in count():
        for after in (False, True):
            got = await carry_to_end(make, mode, store, f"{at} {after}", seed + at, at, after)
            assert got[:2] == (expected, effects), f"with a crash at write {at}, after={after}"
        if not got[2]:
            return at


@pytest.mark.parametrize("mode", ["stream", *map(slow, ["invoke", "collect", "transform"])])
@pytest.mark.parametrize("make", [agent, children, stateful_loop, early_reader])
async def test_every_crash_point(autojump_clock, make, mode):
    assert await sweep(make, mode, MemoryStore(), 1) > 5


@pytest.mark.parametrize("seed", [*range(3), *map(slow, range(3, 12))])
async def test_every_crash_point_of_a_random_graph(autojump_clock, seed):
    await sweep(random_graph(seed), ["invoke", "stream", "transform"][seed % 3], MemoryStore(), seed)


@pytest.mark.parametrize("store", ["sqlite", "redis"], indirect=True)
@pytest.mark.parametrize(("make", "mode"), [slow(agent, "stream"), (early_reader, "invoke")])
async def test_every_crash_point_in_a_durable_store(store, make, mode):
    assert await sweep(make, mode, store, 1) > 5


@pytest.mark.parametrize("seed", [*range(5), *map(slow, range(5, 25))])
async def test_a_reader_never_holds_parts_of_two_answers(autojump_clock, seed):
    """The model answers differently each time, and the job is cancelled again and again at random moments."""
    choose, attempts, world = random.Random(seed), count(), World(seed, 1)

    def script(request):
        turn, attempt = sum(one.role == "assistant" for one in request.messages), next(attempts)
        words = [f"{turn}:{attempt}:{number} " for number in range(4)]
        return [*words, paying("a", f"{request.system} {turn}")] if turn < 2 else words

    async def slowly(chunks: Reader):
        async for chunk in chunks:
            await world.dawdle()
            yield chunk

    def arm(name):
        return Pipeline(Pipe(Scripted(script, delay=0.5), system=name, tools=[world.pay]), slowly)

    subject, job, items = Pipeline(parallel(a=arm("a"), b=arm("b")), slowly), MemoryStore().job("a"), []
    for patience in count(2):
        try:
            with trio.move_on_after(choose.random() * patience):
                await read(subject.stream("Hi", job=job.after(len(items)), limits=Limits(capacity=2)), items)
                break
        except Paused:
            await answer_all(job, world.answer)
        except StreamTruncated as error:
            del items[error.keep :]
    assert items == await read(subject.stream("Hi", job=job))
    for text in (await Reader.of(items).concat()).values():
        words = [word.split(":") for word in text.split()]
        assert [turn + number for turn, _, number in words] == [a + b for a in "012" for b in "0123"]
        assert len({(turn, attempt) for turn, attempt, _ in words}) == 3
    assert world.effects == {"a 0": 1, "a 1": 1, "b 0": 1, "b 1": 1}


KILLED = """
import os, signal, sys, trio
from hosepipe import Pipeline, step
from hosepipe.jobs import RedisStore, SQLiteStore

address, ledger = sys.argv[1:]
store = (RedisStore if "://" in address else SQLiteStore)(address, lease=0.3)

def pay(key):
    with open(ledger, "a") as file:
        file.write(key + " ")
    if key == "b":
        os.kill(os.getpid(), signal.SIGKILL)

pipeline = Pipeline(lambda _: step(pay, "a"), lambda _: step(pay, "b"), lambda _: step(pay, "c"))
pipeline.invoke_sync("go", job=store.job("order-7"))
"""


@pytest.mark.parametrize("store", ["sqlite", "redis"], indirect=True)
async def test_a_process_that_is_killed_in_an_effect(store, job, tmp_path, request):
    is_file = isinstance(store, SQLiteStore)
    address = tmp_path / "jobs.db" if is_file else request.getfixturevalue("job_redis").url
    ledger = tmp_path / "ledger"
    process = await trio.run_process(
        [sys.executable, "-c", KILLED, str(address), str(ledger)], check=False, stdin=subprocess.DEVNULL
    )
    assert process.returncode == -signal.SIGKILL
    paid = []

    def pay(key):
        paid.append(key)

    pipeline = Pipeline(lambda _: step(pay, "a"), lambda _: step(pay, "b"), lambda _: step(pay, "c"))
    with trio.fail_after(10):
        while True:
            try:
                (question,) = await paused(pipeline.invoke("go", job=job))
                break
            except JobBusy:
                await trio.sleep(0.05)
    assert (question.kind, question.value.input) == ("interrupted", {"0": "b"})
    await job.answer(question.id, {"result": None})
    await pipeline.invoke("go", job=job)
    assert (ledger.read_text().split(), paid) == (["a", "b"], ["c"])
