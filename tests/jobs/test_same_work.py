"""A replay takes the way that the first run took, or the job says why it cannot."""

import errno
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

import httpx2
import pytest
import trio
from pydantic import BaseModel, Field, ValidationError, field_validator
from pydantic_core import PydanticCustomError

from hosepipe import ConfigurationError, Pipe, Pipeline, ProviderError, ToolCall, ask, node, step, tool
from hosepipe.jobs import MemoryStore, StepFailed
from hosepipe.testing import Scripted
from tests.jobs.support import answer_all, model, paused, read


async def test_an_approval_with_no_job_fails_the_call_at_any_depth():
    async def refund():
        pytest.fail("it was not approved")

    inner = Pipe(model([ToolCall("1", "refund", {})], "Refunded."), tools=[tool(refund, approve=ask)])
    outer = Pipe(
        model([ToolCall("2", "billing", {"input": "Go"})], "Done."), tools=[inner.as_tool("billing")]
    )
    for pipe in (inner, outer):
        with pytest.raises(ConfigurationError, match="give the call job="):
            await pipe.invoke("Refund it")


class Account:
    def __init__(self, name):
        self.name = name

    async def charge(self, amount=5):
        await trio.sleep(1)
        return self.name


def at_once(*calls):
    async def both(_):
        async with trio.open_nursery() as nursery:
            for call in calls:
                nursery.start_soon(call)

    return node(both)


def closure(name):
    account = Account(name)

    async def charge():
        return await account.charge()

    return partial(step, charge)


@pytest.mark.parametrize(
    "call",
    [
        lambda name: partial(step, Account(name).charge, 5),
        lambda name: partial(step, Account.charge, Account(name)),
        closure,
        lambda name: partial(Pipe(Scripted(name, delay=1)).invoke, "Hi"),
    ],
)
async def test_different_work_that_a_replay_could_swap_is_refused(autojump_clock, quick_job, call):
    with pytest.raises(ConfigurationError, match="could not tell them apart"):
        await at_once(call("a"), call("b")).invoke("", job=quick_job)


async def test_equal_work_and_work_that_differs_in_its_data_may_run_at_once(autojump_clock, quick_job):
    @dataclass
    class Order:
        number: int

    async def ship(order):
        await trio.sleep(1)

    account, pipe = Account("a"), Pipe(Scripted("Hello", delay=1))
    calls = [partial(step, account.charge, 5), partial(pipe.invoke, "Hi")] * 2
    calls += [partial(step, ship, Order(number)) for number in (1, 1, 2)]
    await at_once(*calls).invoke("", job=quick_job)


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("timeout", [1, 60])
async def test_a_step_that_its_caller_timed_out_times_out_again(
    autojump_clock, quick_job, timeout, idempotent
):
    attempts = []

    async def pay():
        attempts.append(1)
        await trio.sleep(100 if len(attempts) == 1 else 0)
        return "paid"

    @node
    async def persistent(_):
        while True:
            with trio.move_on_after(timeout):
                receipt = await step(pay, idempotent=idempotent)
                break
        return receipt, await ask("Happy?")

    await paused(persistent.invoke("", job=quick_job))
    await answer_all(quick_job, "yes")
    assert await persistent.invoke("", job=quick_job) == ("paid", "yes")
    assert len(attempts) == 2


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOENT, "No such file", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        KeyError(1),
    ],
)
async def test_a_built_in_error_is_replayed_whole(quick_job, error):
    seen = []

    async def fail():
        raise error

    @node
    async def catches(_):
        try:
            await step(fail)
        except Exception as caught:
            seen.append((type(caught), caught.args, str(caught)))
        await ask("Go on?")

    for _ in range(2):
        await paused(catches.invoke("", job=quick_job))
    assert seen == [(type(error), error.args, str(error))] * 2


class Order(BaseModel):
    count: int = Field(gt=0)
    code: str

    @field_validator("code")
    @classmethod
    def is_known(cls, code):
        raise ValueError("unknown") if code else PydanticCustomError("blank", "is {what}", {"what": "blank"})


def http_error():
    request = httpx2.Request("POST", "http://127.0.0.1/pay", headers={"Authorization": "secret-1"})
    httpx2.Response(
        402, json={"why": "funds"}, headers={"Retry-After": "5"}, request=request
    ).raise_for_status()


@pytest.mark.parametrize(
    ("fail", "look"),
    [
        (lambda: Order(count=0, code="x"), str),
        (lambda: Order(count="many", code=""), lambda error: (str(error), error.errors())),
        (
            http_error,
            lambda e: (e.response.status_code, e.response.json(), e.response.headers, e.request.url),
        ),
    ],
)
async def test_a_librarys_error_is_replayed_with_what_code_looks_at(fail, look):
    seen, store = [], MemoryStore()
    job = store.job("a")

    @node
    async def catches(_):
        try:
            await step(fail)
        except (ValidationError, httpx2.HTTPStatusError) as caught:
            seen.append(look(caught))
        await ask("Go on?")

    for _ in range(2):
        await paused(catches.invoke("", job=job))
    assert seen == [seen[0]] * 2
    assert "secret" not in "".join(await store.read(job.name))


async def test_using_what_an_error_could_not_record_is_a_clear_error(quick_job):
    async def fail():
        error = KeyError()
        error.account = Account("a")
        raise error

    @node
    async def catches(_):
        try:
            await step(fail)
        except KeyError as caught:
            await ask(getattr(caught.account, "name", "nobody"))

    await paused(catches.invoke("", job=quick_job))
    with pytest.raises(StepFailed, match=r"a replay has no KeyError\.account"):
        await catches.invoke("", job=quick_job)


async def test_a_group_of_errors_is_replayed_with_its_members(quick_job):
    seen = []

    async def fail():
        raise ExceptionGroup("both", [KeyError(1), ExceptionGroup("inner", [OSError(2, "gone")])])

    @node
    async def catches(_):
        try:
            await step(fail)
        except* (KeyError, OSError) as caught:
            seen.append(repr(caught))
        await ask("Go on?")

    for _ in range(2):
        await paused(catches.invoke("", job=quick_job))
    assert seen == [seen[0]] * 2


class Flaky(Scripted):
    """Its first answer fails after one word, or is slow. Later answers are quick and whole."""

    def __init__(self, fault):
        super().__init__("the whole answer")
        self.fault, self.calls = fault, 0

    async def stream(self, request):
        self.calls += 1
        if self.calls == 1 and self.fault == "error":
            yield "half "
            raise ProviderError("down")
        await trio.sleep(100 if self.calls == 1 else 0)
        async with aclosing(super().stream(request)) as deltas:
            async for delta in deltas:
                yield delta


@pytest.mark.parametrize(
    ("fault", "how"),
    [("error", "invoke"), ("error", "stream"), ("error", "graph"), ("slow", "invoke"), ("slow", "graph")],
)
async def test_a_fallback_is_taken_again_though_the_model_has_recovered(
    autojump_clock, quick_job, fault, how
):
    flaky, sent = Flaky(fault), []
    callee = Pipeline(str, Pipe(flaky)) if how == "graph" else Pipe(flaky)

    async def send(text):
        sent.append(text)

    @node
    async def careful(prompt):
        words = []
        with trio.move_on_after(30), suppress(ProviderError):
            words += (
                await read(callee.stream(prompt), words) if how == "stream" else [await callee.invoke(prompt)]
            )
        await step(send, "".join(words) + "sorry")
        return await ask("Happy?")

    await paused(careful.invoke("Hi", job=quick_job))
    await answer_all(quick_job, "yes")
    assert await careful.invoke("Hi", job=quick_job) == "yes"
    assert (sent, flaky.calls) == (["half sorry" if how == "stream" else "sorry"], 1)


@pytest.mark.parametrize("cleans_up", [False, True])
async def test_a_call_whose_error_failed_the_job_is_made_again(quick_job, cleans_up):
    pipe = Pipe(Flaky("error"))

    async def clean_up():
        pass

    @node
    async def caller(prompt):
        try:
            return await pipe.invoke(prompt)
        finally:
            if cleans_up:
                await step(clean_up)

    with pytest.raises(ProviderError):
        await caller.invoke("Hi", job=quick_job)
    assert await caller.invoke("Hi", job=quick_job) == "the whole answer"
