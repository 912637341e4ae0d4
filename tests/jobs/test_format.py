"""What a journal can hold, how large it gets, and the stored sample of each format."""

import enum
import json
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from hosepipe import (
    END,
    START,
    ConfigurationError,
    Graph,
    Image,
    Message,
    Pipe,
    Pipeline,
    Reasoning,
    Reject,
    ToolCall,
    ask,
    each,
    node,
    step,
    tool,
)
from hosepipe.jobs import MemoryStore, StorageError
from hosepipe.testing import Scripted
from tests.jobs.support import answer_all, model, paused, read

SAMPLE = Path(__file__).with_name("job_format_1.jsonl")


class Colour(enum.StrEnum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


@attrs.frozen
class Line:
    _ends: tuple[Point, Point]


class Customer(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="fullName")
    likes: Colour = Colour.RED
    _note: str = "none"


@dataclass
class Order:
    customer: Customer
    lines: list[Line]
    number: int = field(init=False, default=0)

    def __post_init__(self):
        self.number += 1


@dataclass
class RushOrder(Order):
    pass


class Shelf(TypedDict):
    orders: list[Order]


async def replayed(*values, annotation=None):
    """Return `values` as they come back from a journal."""
    given = iter(values)

    def give(_) -> annotation:
        return next(given)

    subject, job = each(give, 1), MemoryStore().job("a")
    await subject.invoke(range(len(values)), job=job)
    return await subject.invoke(range(len(values)), job=job)


plain = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters() | st.sampled_from("\ud83d\n$"))
    | st.sampled_from(["$", "shared", "x" * 300, "x" * 600, b"\xff"]),
    lambda inner: (
        st.lists(inner, max_size=8)
        | st.lists(inner, max_size=5).map(tuple)
        | st.dictionaries(st.sampled_from(["$", "of", "list", 1, (2,), *"abcdefghijklmnopqrstuvwxyz"]), inner)
    ),
    max_leaves=30,
)


@given(st.lists(plain, min_size=1, max_size=6), st.lists(st.lists(st.sampled_from([0, 1, True, 1.0]))))
def test_plain_values_come_back_exactly(values, overlapping):
    values = [*values, *overlapping, *values]
    assert repr(trio.run(replayed, *values)) == repr(values)


async def test_standard_and_declared_types_come_back_exactly():
    customer = Customer(fullName="Ann", age=3)
    customer._note = "regular"
    values = [
        {"orders": [Order(customer, [Line((Point(1, 2), Point(3, 4)))]), RushOrder(customer, [])]},
        [{1}, frozenset("a"), deque([1], 3), Counter("aab"), OrderedDict(a=1), bytearray(b"a"), range(3)],
        [datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo")), datetime.now(UTC)],
        [date.min, time(1, 2), timedelta(-1, 2, 3), Decimal("1.10"), UUID(int=7), Path("a"), 7**500],
        [Message("user", ["Look", Image(b"png")]), Reasoning("a", "b", b"c"), ToolCall("a", "b", {"$": 1})],
        [Reject("no"), {str(number): number for number in range(40)}],
    ]
    back = await replayed(*values, annotation=Shelf)
    assert (back, repr(back)) == (values, repr(values))


@dataclass(eq=False)
class Handle:
    number: int


def endless():
    value = ["secret"]
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (Point("secret", 2), "no annotation declares the class Point"),
        (Handle("secret"), "no __eq__"),
        ({"secret": object()}, "no JSON form"),
        (float("nan"), "NaN"),
        (endless(), "contains itself"),
    ],
    ids=range(5),
)
async def test_a_value_that_would_not_come_back_equal_is_refused(value, problem):
    with pytest.raises(ConfigurationError, match=problem) as caught:
        await replayed(value, annotation=Handle)
    assert "secret" not in str(caught.value)


async def test_a_node_that_is_not_recorded_may_give_anything_and_runs_again(quick_job):
    ran = []
    subject = Pipeline(node(lambda _: ran.append(1) or object(), record=False), lambda _: ask("?"))
    await paused(subject.invoke(0, job=quick_job))
    await answer_all(quick_job, "yes")
    assert (await subject.invoke(0, job=quick_job), ran) == ("yes", [1, 1])


async def test_a_step_with_an_unrecordable_result_cannot_be_ignored(quick_job):
    async def careless(_):
        try:
            await step(object)
        except Exception:
            return "swallowed"

    with pytest.raises(ConfigurationError, match="cannot record the result"):
        await node(careless).invoke(0, job=quick_job)


async def chat(history):
    pipe = Pipe(Scripted([text(len(history))]))
    return (await pipe.run([*history, Message("user", "More")])).messages


def text(number):
    return f"{number:05} " + "x" * 194


GROWTH = {
    "messages": ([], lambda history, number: [*history, Message("user", text(number))]),
    "repeats": ([], lambda history, number: [*history, text(0)]),
    "text": ("", lambda history, number: history + text(number)),
    "dict": ({}, lambda history, number: history | {"turn": number, str(number): text(number)}),
    "nested": ({"a": []}, lambda it, number: {"turn": number, "a": [*it["a"], {"content": text(number)}]}),
    "new system turn": ([], lambda history, number: [f"system {number}", *history[1:], text(number)]),
    "pipe": ([], lambda history, number: chat(history)),
}


@pytest.mark.parametrize("shape", GROWTH)
async def test_a_growing_history_takes_linear_space(shape):
    start, grow = GROWTH[shape]

    async def size(steps):
        numbers, store = list(range(steps, 0, -1)), MemoryStore()
        graph = Graph().add_node("grow", lambda history: grow(history, numbers.pop())).add_edge(START, "grow")
        graph.add_branch("grow", lambda _: "grow" if numbers else END, ["grow", END])
        subject, job = graph.compile(max_steps=1000), store.job("a")
        assert await subject.invoke(start, job=job) == await subject.invoke(start, job=job)
        return (await store.list())[0].size

    assert await size(120) < 3.2 * await size(40)


@dataclass
class Receipt:
    amount: Decimal


def sample_subject(paid):
    def charge(amount: int) -> Receipt:
        paid.append(amount)
        return Receipt(Decimal(amount))

    async def take(amount: int) -> list[Message]:
        receipt = await step(charge, amount)
        return [Message("user", word) for word in f"Please refund my {receipt.amount}".split()]

    turns = ["One ", "moment. ", ToolCall("c1", "charge", {"amount": -5})], "It is refunded."
    return Pipeline(take, Pipe(model(*turns), "clerk", tools=[tool(charge, approve=ask)]), name="shop")


async def store_with(store, lines):
    async with store.own("order-7") as lease:
        await lease.append(lines, "paused")
    return store.job("order-7", version="1")


async def test_the_stored_sample_of_format_1_carries_on(store):
    job, paid = await store_with(store, SAMPLE.read_text("utf-8").splitlines()), []
    (question,) = await job.questions()
    assert (question.path, question.value.input) == (("shop", "clerk", "charge"), {"amount": -5})
    await job.answer(question.id, True)
    assert await read(sample_subject(paid).stream(5, job=job.after(2))) == ["It ", "is ", "refunded."]
    assert paid == [-5]


@pytest.mark.parametrize(
    ("number", "line", "problem"),
    [
        (0, json.dumps({"type": "job", "format": 2}), "has format 2; this release reads format 1"),
        (3, '{"type":"end","value":"secret', "record 4 of the job 'order-7' is damaged"),
        (3, '{"type":"novel"}', "damaged"),
        (3, '{"type":"end","value":{"$":"shared","list":[[99]]}}', "damaged"),
        (3, '{"type":"end","value":{"$":"shared","dict":[[0,"Wait. "]]}}', "record 4 .* damaged"),
        (3, '{"type":"end","value":{"$":"shared","dict":[[0,[[],1]]]}}', "record 4 .* damaged"),
        (3, '{"type":"end","value":{"$":"shared","text":[[0,1,"a"]]}}', "record 4 .* damaged"),
        (3, '{"type":"end","value":{"$":"shared","list":[[0.5,1]]}}', "record 4 .* damaged"),
        (3, '{"type":"end","value":{"$":"shared","set":[]}}', "record 4 .* damaged"),
        (3, '{"type":"end","items":{"$":"shared","text":[[0,"a"]]}}', "record 4 .* damaged"),
        (3, "[]", "damaged"),
    ],
)
async def test_a_newer_or_damaged_journal_is_refused_and_left_alone(number, line, problem):
    lines, store, paid = SAMPLE.read_text("utf-8").splitlines(), MemoryStore(), []
    lines[number] = line
    job = await store_with(store, lines)
    with pytest.raises(StorageError, match=problem) as caught:
        await sample_subject(paid).invoke(5, job=job)
    assert (paid, await store.read("order-7"), "secret" in str(caught.value)) == ([], lines, False)


@pytest.mark.parametrize("schema", ['{"type"', "[1]", "7", ""])
async def test_a_question_whose_schema_is_damaged_is_refused(schema):
    records = map(json.loads, SAMPLE.read_text("utf-8").splitlines())
    lines = [json.dumps(one | {"schema": schema} if "schema" in one else one) for one in records]
    job = await store_with(MemoryStore(), lines)
    for read_it in (job.questions, job.state):
        with pytest.raises(StorageError, match="damaged"):
            await read_it()


async def test_a_damaged_answer_is_refused():
    store, paid = MemoryStore(), []
    job = await store_with(store, SAMPLE.read_text("utf-8").splitlines())
    await store.answer(job.name, (await job.questions())[0].id, "tru")
    with pytest.raises(StorageError, match="damaged"):
        await sample_subject(paid).invoke(5, job=job)
    assert paid == []
