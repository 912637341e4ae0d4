"""A recorded result goes only to the work that made it, and only past the guards that it has passed."""

import json
import threading
from dataclasses import dataclass
from functools import partial

import pytest

from hosepipe import EMAIL, Diverged, Pipe, Pipeline, ToolCall, ask, current_run, node, redact, step, tool
from hosepipe.guards import API_KEY, CARD_NUMBER
from hosepipe.jobs import MemoryStore
from hosepipe.testing import Scripted
from tests.jobs.support import answer_all, model, paused


class Plain:
    def __init__(self, name):
        self.name = name

    def get(self):
        return self.name


@dataclass
class Mutable(Plain):
    name: str


@dataclass(frozen=True)
class Frozen(Plain):
    name: str


class Client(Plain):
    def __init__(self, name, key="secret-1"):
        self.name, self.key, self.lock, self.calls = name, key, threading.Lock(), 0

    def get(self):
        self.calls += 1
        return self.name


def over(value, get):
    return lambda: get(value)


EXACT = [
    lambda name: Frozen(name).get,
    lambda name: over(name, str),
    lambda name: lambda name=name: name,
    lambda name: partial(Plain.get, Plain(name)),
    lambda name: partial(lambda items: items[0].name.name, [Plain(Plain(name))]),
]
BY_TRAITS = [
    lambda name: Plain(name).get,
    lambda name: Mutable(name).get,
    lambda name: Client(name).get,
    lambda name: over({"name": name}, lambda it: it["name"]),
    lambda name: partial(Client.get, Client(name)),
    lambda name: over(None, lambda _: name),
    lambda name: partial(lambda get: get(), Plain(name).get),
]


def steps(make, names):
    async def work(_):
        results = [await step(make(name)) for name in names]
        await ask("Go on?")
        return "".join(results)

    return node(work)


async def replay(job, first, second):
    await paused(first.invoke("", job=job))
    await answer_all(job, True)
    return await second.invoke("", job=job)


@pytest.mark.parametrize("make", EXACT + BY_TRAITS)
async def test_steps_keep_their_results_in_another_order(quick_job, make):
    assert await replay(quick_job, steps(make, "abc"), steps(make, "cab")) == "cab"


class Bag:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    async def get(self):
        return "got"


@pytest.mark.parametrize(
    "make",
    [
        *EXACT,
        *BY_TRAITS,
        lambda name: Bag(_account_id=ord(name)).get,
        lambda name: Bag(**dict.fromkeys(map(str, range(99)), 0), userID=name).get,
        lambda name: Bag(customer=Bag(id=name)).get,
    ],
)
async def test_a_step_with_other_data_diverges(make):
    with pytest.raises(Diverged):
        await replay(MemoryStore().job("a", patience=1), steps(make, "a"), steps(make, "b"))


@pytest.mark.parametrize(
    "make",
    [
        lambda name: Bag(id=7, name=name, balance=ord(name)).get,
        lambda name: Bag(session_id=name, access_key_id=name, status=name).get,
        lambda name: over(current_run(), lambda run: "got"),
    ],
)
async def test_the_same_object_may_have_changed(quick_job, make):
    assert await replay(quick_job, steps(make, "a"), steps(make, "b")) == "got"


async def test_a_key_says_which_object_a_step_acts_on(quick_job):
    def keyed(name, key):
        async def work(_):
            return await step(Plain(name).get, step_key=key), await ask("Go on?")

        return node(work)

    with pytest.raises(Diverged, match="step_key"):
        await replay(quick_job, keyed("a", 1), keyed("a", 2))
    assert await keyed("renamed", 1).invoke("", job=quick_job) == ("a", True)


async def test_a_record_that_went_to_the_wrong_step_stops_the_job(quick_job):
    def make(colour):
        return Bag(colour=colour).get

    with pytest.raises(Diverged, match="an earlier step was given"):
        await replay(quick_job, steps(make, "a"), steps(make, "ba"))


@pytest.mark.parametrize("use", [lambda client: client.get, lambda client: partial(Client.get, client)])
async def test_a_client_may_change_and_its_key_is_not_stored(use):
    store = MemoryStore()
    old, new = ({name: Client(name, key) for name in "ab"} for key in ("secret-1", "secret-2"))
    first, second = steps(lambda name: use(old[name]), "aab"), steps(lambda name: use(new[name]), "baa")
    assert await replay(store.job("a"), first, second) == "baa"
    assert [client.calls for client in new.values()] == [0, 0]
    assert "secret" not in "".join(await store.read("a"))


@pytest.mark.parametrize("before", [[], [redact("other")]])
@pytest.mark.parametrize(
    "wrap", [lambda pipe: pipe, Pipeline, lambda pipe: Pipe(Scripted("x"), transformation=pipe)]
)
async def test_output_is_not_replayed_past_a_new_guard(quick_job, before, wrap):
    def call(guards):
        return wrap(Pipe(Scripted("ada@example.com"), guards=guards)).invoke("Hi", job=quick_job)

    await call(before)
    with pytest.raises(Diverged, match="has a guard"):
        await call([redact(EMAIL)])
    assert await call([redact("other") for _ in before]) == "ada@example.com"


async def test_tool_adds_an_approval_to_a_sub_agent(quick_job):
    inner = Scripted("Refunded.")
    billing = tool(Pipe(inner).as_tool("billing"), approve=ask)
    pipe = Pipe(model([ToolCall("1", "billing", {"input": "Go"})], "Done."), tools=[billing])
    (question,) = await paused(pipe.invoke("Hi", job=quick_job))
    assert (question.kind, len(inner.requests)) == ("approval", 0)
    await quick_job.answer(question.id, True)
    assert (await pipe.invoke("Hi", job=quick_job), len(inner.requests)) == ("Done.", 1)


async def test_the_ready_patterns_keep_the_fingerprints_that_stored_jobs_have():
    store, guards = MemoryStore(), [redact(pattern) for pattern in (EMAIL, CARD_NUMBER, API_KEY)]
    await Pipe(Scripted("Hello"), guards=guards).invoke("Hi", job=store.job("a"))
    stored = [record["guards"] for record in map(json.loads, await store.read("a")) if "guards" in record]
    assert stored == ["842ec1e463aa99149d867d03,0fa0d4dac8523fa37c9ab04f,0d96ecfc6c8776c1abe2a287"]


async def test_any_number_of_steps_on_different_objects_may_come_in_another_order():
    charged, job = [], MemoryStore().job("a")

    class Order:
        def __init__(self, number):
            self.id = number

        async def charge(self):
            charged.append(self.id)
            return self.id

    @node
    async def charge_all(_):
        receipts = {number: await step(Order(number).charge) for number in numbers}
        await ask("Send the receipts?")
        return all(number == receipt for number, receipt in receipts.items())

    numbers = list(range(1100))
    await paused(charge_all.invoke("Go", job=job))
    await answer_all(job, True)
    numbers.reverse()
    assert (await charge_all.invoke("Go", job=job), len(charged)) == (True, 1100)
