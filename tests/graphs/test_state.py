import copy
import dataclasses
import gc
import json
import operator
import pickle
import random
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

import attrs
import pydantic
import pytest
import trio

from hosepipe import (
    END,
    START,
    ConfigurationError,
    Graph,
    Message,
    Pipe,
    Pipeline,
    Reader,
    ToolCall,
    current_run,
    each,
    tool,
)
from hosepipe.testing import Scripted
from tests.graphs.test_running import compiled, through


@dataclass
class Notes:
    found: Annotated[list[str], operator.add] = field(default_factory=list)
    topic: str = ""
    anything: Any = None


def noting(text, after=0, **fields):
    async def note(_):
        await trio.sleep(after)
        current_run().update(found=[text], **fields)
        return text

    return note


def setting(**fields):
    return lambda value: current_run().update(**fields) or value


def seen(_):
    return " ".join(current_run().state.found)


def line(*stages, state=Notes):
    nodes = {f"n{number}": stage for number, stage in enumerate(stages)}
    names = ["S", *nodes, "E"]
    return compiled(" ".join(map(">".join, zip(names, names[1:], strict=False))), state=state, **nodes)  # noqa: RUF007


async def agreed(app, value="x", **options):
    """Return the output and the final state, which must be the same in every mode."""
    result = await app.run(value, **options)
    assert await app.collect([value], **options) == result.output
    for call in app.stream(value, **options), app.transform([value], **options):
        async with call as reader:
            assert await reader.concat() == result.output
        assert reader.snapshot().state == result.state
    return result.output, result.state


async def fails_in_both_modes(app, pattern):
    for call in lambda: app.invoke("x"), lambda: app.collect(["x"]):
        with pytest.raises(ConfigurationError, match=pattern):
            await call()


@pytest.mark.parametrize("delays", [(1, 2, 3), (3, 2, 1), (1, 9, 1)])
async def test_updates_combine_in_the_graphs_order(autojump_clock, delays):
    a, a2, b = (noting(name, delay) for name, delay in zip(["a", "a2", "b"], delays, strict=True))
    app = compiled("S>a a>a2 S>b a2>c b>c c>E", state=Notes, a=a, a2=a2, b=b, c=seen)
    given = Notes(["0"], "cats")
    assert await agreed(app, state=given) == ("0 a a2 b", Notes(["0", "a", "a2", "b"], "cats"))
    assert given == Notes(["0"], "cats")


async def test_a_node_sees_neither_a_parallel_node_nor_itself(autojump_clock):
    async def late(value):
        current_run().update(found=["late"])
        await trio.sleep(5)
        return seen(value)

    app = compiled("S>a a>b a>c b>E c>E", state=Notes, a=noting("a"), b=noting("b"), c=late)
    assert await agreed(app) == ({"b": "b", "c": "a"}, Notes(["a", "b", "late"]))


@pytest.mark.parametrize("seed", range(20))
async def test_every_node_of_a_random_graph_sees_exactly_its_ancestors(autojump_clock, seed):
    choose, names, views = random.Random(seed), [f"n{number:02}" for number in range(14)], {}

    async def work(_):
        await trio.sleep(random.Random(f"{seed}{len(views)}").random())
        views[current_run().name] = current_run().state.found
        current_run().update(found=[current_run().name])
        return "x"

    graph, ancestors = Graph(state=Notes), {}
    for position, name in enumerate(names):
        sources = choose.sample(names[:position], min(position, choose.randint(0, 3)))
        ancestors[name] = set(sources).union(*(ancestors[source] for source in sources))
        graph.add_node(name, work).add_edge(name, END)
        for source in sources or [START]:
            graph.add_edge(source, name)
    assert (await agreed(graph.compile()))[1].found == names
    assert views == {name: sorted(ancestors[name]) for name in names}


async def test_a_loop_beside_another_arm(autojump_clock):
    def step(value):
        current_run().update(found=[str(*current_run().facts["pass"])], topic=seen(value))
        return value

    again = ("a", lambda _: "a" if len(current_run().state.found) < 50 else "c", ["a", "c"])
    app = compiled("S>a S>b b>c c>E", [again], state=Notes, a=step, b=noting("b", 1), c=seen)
    assert (await agreed(app))[0].split() == [*map(str, range(50)), "b"]


async def test_a_skipped_node_adds_nothing_and_an_arm_that_ends_early_still_counts():
    branches = [("a", lambda _: ["b", "d"], ["b", "c", "d"]), ("b", lambda _: [], [END])]
    app = compiled("S>a c>E d>E", branches, state=Notes, **{name: noting(name) for name in "abcd"})
    assert (await agreed(app))[1].found == ["a", "b", "d"]


async def test_a_long_loop_applies_each_update_once_and_frees_what_it_replaces():
    calls, drafts = [], weakref.WeakSet()

    class Draft:
        pass

    def append(items, item):
        calls.append(item)
        items.append(item)
        return items

    @dataclass
    class Log:
        items: Annotated[list[int], append]
        draft: Draft | None = None

    def step(number):
        assert len(current_run().state.items) == number
        drafts.add(draft := Draft())
        current_run().update(items=number, draft=draft)
        return number + 1

    def choose(number):
        if number < 1000:
            return "a"
        gc.collect()
        assert len(drafts) < 100
        return END

    app = compiled("S>a", [("a", choose, ["a", END])], 1000, state=Log, a=step)
    assert (await app.run(0)).state.items == calls == list(range(1000))


async def test_a_streaming_node_reads_only_after_its_input_has_ended():
    async def early(chunks: Reader):
        await chunks.receive()
        yield seen(None)

    async def late(chunks: Reader):
        async for _ in chunks:
            pass
        yield seen(None)

    async def joining(chunks: Reader):
        return seen(await chunks.concat())

    for wrap in lambda stage: stage, Pipeline:
        await fails_in_both_modes(line(noting("a"), wrap(early)), "read the state before its input had ended")
        for stage in late, joining:
            assert (await agreed(line(noting("a"), wrap(stage))))[0] == "a"


@pytest.mark.parametrize("nested", [False, True])
async def test_a_node_that_leaves_its_input_early_passes_on_later_updates(autojump_clock, nested):
    async def slow(value):
        yield value
        await noting("slow", 5)(value)

    async def first(chunks: Reader):
        return await chunks.receive()

    b, c = (Pipeline(first, seen), through) if nested else (first, seen)
    app = compiled("S>a a>b b>c c>E a>d d>E", state=Notes, a=slow, b=b, c=c, d=through)
    assert (await agreed(app))[0] == {"c": "slow", "d": "x"}


async def test_parallel_updates_of_a_field_with_no_reducer_raise():
    one, other = setting(topic="1"), setting(topic="2")
    arms = "S>a S>b a>E b>E"
    for app in (
        compiled(arms, state=Notes, a=one, b=other),
        compiled("S>a S>b a>c b>c c>E", state=Notes, a=one, b=Pipeline(other), c=other),
        line(compiled(arms, a=one, b=other)),
    ):
        await fails_in_both_modes(app, "'a' and the node 'b' update Notes.topic in parallel")
    await fails_in_both_modes(line(lambda _: [1, 2], each(one)), "item 0 of 'n1' and item 1")
    app = compiled("S>a a>b a>c b>E c>E", state=Notes, a=one, b=other, c=noting("c"))
    assert (await agreed(app))[1] == Notes(["c"], "2")


async def test_a_nested_graph_shares_the_state_unless_it_has_its_own(autojump_clock):
    edges, nodes = "S>a S>b a>c b>c c>E", {"a": noting("a", 2), "b": noting("b", 1), "c": seen}
    shared, own = compiled(edges, **nodes), compiled(edges, state=Notes, **nodes)

    async def calling(value):
        return await shared.invoke(value)

    for inner in shared, calling, Pipeline(Pipeline(shared)):
        assert await agreed(line(noting("0"), inner)) == ("0 a b", Notes(["0", "a", "b"]))
    assert await agreed(line(noting("0"), own)) == ("a b", Notes(["0"]))


async def test_the_items_of_a_map_update_in_their_own_order(autojump_clock):
    async def item(delay):
        return await noting(f"{seen(None)}{delay}", delay)(None)

    app = line(noting("n"), lambda _: [3, 1, 2], each(Pipeline(item)), seen)
    assert (await agreed(app))[0] == "n n3 n1 n2"


async def test_work_inside_a_node_builds_on_the_work_before_it():
    async def extend() -> str:
        run = current_run()
        run.update(topic=run.state.topic + "x", found=[run.state.topic])
        return "done"

    async def three_times(value):
        for inner in Pipeline(lambda _: extend()), each(lambda _: extend()), Pipeline(lambda _: extend()):
            await inner.invoke([value])
        return "Done."

    rounds = [[ToolCall(f"c{number}", "extend", {})] for number in range(3)]
    for work in Pipe(Scripted(*[*rounds, "Done."] * 4), tools=[extend]), three_times:
        assert await agreed(line(setting(topic="t"), work)) == ("Done.", Notes(["t", "tx", "txx"], "txxx"))


async def test_tools_update_in_the_order_of_their_calls_and_a_system_function_reads(autojump_clock):
    prompts = []

    async def look(delay: int) -> str:
        return await noting(f"{current_run().state.topic}{delay}", delay)(None)

    def system(*_):
        prompts.append(current_run().state.topic)
        return "Be brief."

    calls = [ToolCall(f"c{delay}", "look", {"delay": delay}) for delay in (3, 1, 2)]
    pipe = Pipe(Scripted(*[calls, "Done."] * 4), system=system, tools=[tool(look)])
    assert await agreed(line(setting(topic="t"), pipe)) == ("Done.", Notes(["t3", "t1", "t2"], "t"))
    assert set(prompts) == {"t"}


async def test_concurrent_calls_are_independent(autojump_clock):
    async def work(number):
        await noting(str(number), 5 - number)(None)

    app = line(work, seen)
    assert await each(app).invoke(range(5)) == list("01234")


@attrs.define
class AttrsNotes:
    found: Annotated[list[str], operator.add]
    topic: str = ""


class ModelNotes(pydantic.BaseModel):
    found: Annotated[list[str], operator.add]
    topic: str = ""


class DictNotes(TypedDict):
    found: Annotated[list[str], operator.add]
    topic: str


@dataclass(frozen=True, slots=True)
class FrozenNotes:
    found: Annotated[list[str], operator.add]
    topic: str = ""


@pytest.mark.parametrize("kind", [Notes, AttrsNotes, ModelNotes, DictNotes, FrozenNotes])
async def test_each_kind_of_class_can_be_the_state(kind):
    def check(value):
        state = current_run().state
        assert state == kind(found=["a"], topic="t")
        with pytest.raises(TypeError, match="read-only"):
            state.update(topic="") if kind is DictNotes else setattr(state, "topic", "")
        return value

    _, state = await agreed(line(noting("a", topic="t"), check, noting("b"), state=kind))
    assert (state, type(state)) == (expected := kind(found=["a", "b"], topic="t"), type(expected))


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ([1], lambda it: it.append(2)),
        ({"a": [1]}, lambda it: it["a"].clear()),
        (({1},), lambda it: it[0].add(2)),
        (deque([1], 3), lambda it: it.pop()),
        (Counter("aab"), lambda it: it.update("a")),
        (OrderedDict(a=1), lambda it: it.popitem()),
        (defaultdict(list, a=[1]), lambda it: it["b"].append(1)),
        (bytearray(b"a"), lambda it: it.clear()),
        ([Notes()], lambda it: setattr(it[0], "topic", "x")),
        (ModelNotes(found=["a"]), lambda it: it.found.clear()),
        (Message("assistant", [ToolCall("1", "f", {"a": 1})]), lambda it: it.parts[0].input.clear()),
    ],
)
async def test_the_state_is_read_only_all_the_way_down(value, change):
    def meddle(text):
        part = current_run().state.anything
        with pytest.raises(TypeError, match="read-only"):
            change(part)
        assert part == value == pickle.loads(pickle.dumps(part))
        change(copy.deepcopy(part))
        return text

    state = (await line(setting(anything=value), meddle).run("x")).state
    assert state.anything == value
    change(state.anything)
    assert state.anything != value


async def test_the_state_works_where_an_ordinary_instance_does():
    def use(_):
        state = current_run().state
        assert dataclasses.replace(state, topic="u") == Notes(["a"], "u")
        return json.dumps(dataclasses.asdict(state)), repr(state), [*state.found, "b"]

    as_json, shown, longer = await line(noting("a"), use).invoke("x")
    assert (json.loads(as_json)["found"], shown, longer) == (["a"], repr(Notes(["a"])), ["a", "b"])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"fund": []}, "Notes has no field 'fund'; it has: found, topic"),
        ({"found": "text"}, r"Notes.found is list\[str\], but the update is not: str"),
        ({"found": ["a", 1]}, r"int at \[1\]"),
        ({"topic": None}, "Notes.topic is str, but the update is not: NoneType"),
    ],
)
async def test_a_wrong_field_or_type_is_named(fields, cause):
    await fails_in_both_modes(line(setting(**fields)), cause)


async def test_a_wrong_or_missing_initial_state_is_refused():
    @dataclass
    class Needs:
        topic: str

    for runnable, state, cause in [
        (line(seen), {"found": []}, "takes a Notes here, not a dict"),
        (line(str, state=Needs), None, r"needs state=Needs\(...\)"),
        (line(str, state=DictNotes), {"fund": 1}, "no field 'fund'"),
        (Pipeline(str), Notes(), "'pipeline' has no state"),
        (Pipe(Scripted("x")), Notes(), "has no state"),
        (Pipeline(seen), None, "not part of a graph with state"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            await runnable.invoke("x", state=state)
    for kind in Notes(), dict, dataclasses.make_dataclass("Bad", [("a", Annotated[int, abs])]):
        with pytest.raises(ConfigurationError, match=r"takes a dataclass|may have one reducer"):
            Graph(state=kind)


async def test_a_failing_reducer_fails_the_call_and_is_named():
    kind = dataclasses.make_dataclass("Sums", [("total", Annotated[float, operator.truediv])])
    with pytest.raises(ZeroDivisionError) as raised:
        await line(setting(total=0), state=kind).invoke("x")
    assert "the reducer of Sums.total failed" in raised.value.__notes__


async def test_neither_an_observer_nor_a_finished_node_can_update():
    errors, runs = [], []
    pipe = Pipe(Scripted("x")).streaming_callbacks(setting(topic="x"), on_error=lambda *it: errors.append(it))
    result = await line(pipe, lambda _: runs.append(current_run())).run("x")
    assert result.state == Notes()
    assert "only observes" in repr(errors)
    with pytest.raises(ConfigurationError, match="has finished"):
        runs[0].update(topic="x")
