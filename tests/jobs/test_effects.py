"""Tools and steps that fail or are interrupted, and code that changes under a job."""

from dataclasses import dataclass

import pytest
import trio

from hosepipe import (
    ConfigurationError,
    Diverged,
    LimitExceeded,
    Pipe,
    Pipeline,
    Reader,
    ToolCall,
    ask,
    node,
    step,
    tool,
)
from hosepipe.jobs import JobExpired, MemoryStore, StepFailed, StorageError, stores
from hosepipe.testing import Scripted
from tests.jobs.support import Crash, answer_all, crash_when, crashing, model, parallel, paused, read


class Bank:
    """Its first charge never returns if it `hangs`."""

    def __init__(self, hangs=False):
        self.charges, self._hangs = [], hangs

    async def charge(self, amount: int) -> int:
        self.charges.append(amount)
        if self._hangs and len(self.charges) == 1:
            await trio.sleep_forever()
        return amount


async def test_a_node_that_carries_on_repeats_neither_its_effect_nor_its_text(job):
    bank, got = Bank(), []

    @node
    async def order(_):
        yield f"charged {await step(bank.charge, 5)}"
        yield await ask("Ship it?")

    await paused(read(order.stream(0, job=job), got))
    await answer_all(job, "shipped")
    assert await read(order.stream(0, job=job.after(len(got))), got) == ["charged 5", "shipped"]
    assert await read(order.stream(0, job=job)) == got
    assert bank.charges == [5]


@pytest.mark.parametrize(
    ("answer", "charges", "result"), [("retry", [5, 5], 5), ({"result": "7"}, [5], 7), ("fail", [5], None)]
)
async def test_an_interrupted_step_is_a_question(job, answer, charges, result):
    bank = Bank(hangs=True)
    order = node(lambda _: step(bank.charge, amount=5))
    await crash_when(lambda: bank.charges, order.invoke(0, job=job))
    (question,) = await paused(order.invoke(0, job=job))
    assert (question.kind, question.value.name, question.value.input) == (
        "interrupted",
        "charge",
        {"amount": 5},
    )
    with pytest.raises(ConfigurationError, match="retry"):
        await job.answer(question.id, True)
    await job.answer(question.id, answer)
    if result is None:
        with pytest.raises(StepFailed):
            await order.invoke(0, job=job)
    else:
        assert await order.invoke(0, job=job) == result
    assert bank.charges == charges


async def test_one_retry_allows_one_attempt(quick_job):
    attempts = []

    async def hang():
        attempts.append(1)
        await trio.sleep_forever()

    order, ids = node(lambda _: step(hang)), set()
    for count in (1, 2):
        await crash_when(lambda: len(attempts) == count, order.invoke(0, job=quick_job))  # noqa: B023
        ids |= {question.id for question in await paused(order.invoke(0, job=quick_job))}
        await answer_all(quick_job, "retry")
    assert len(ids) == 2


@pytest.mark.parametrize("use", ["by a model", "as a node", "as a step"])
async def test_an_idempotent_tool_runs_again_without_a_question(quick_job, use):
    bank = Bank(hangs=True)
    charge = tool(bank.charge, idempotent=True)
    subject, value = {
        "by a model": (Pipe(model([ToolCall("a", "charge", {"amount": 5})], "5"), tools=[charge]), "Hi"),
        "as a node": (Pipeline(charge, str), {"amount": 5}),
        "as a step": (Pipeline(lambda _: step(charge, 5), str), 0),
    }[use]
    await crash_when(lambda: bank.charges, subject.invoke(value, job=quick_job))
    assert await subject.invoke(value, job=quick_job) == "5"
    assert bank.charges == [5, 5]


async def test_the_model_is_told_of_an_interrupted_tool_that_is_failed(quick_job):
    bank = Bank(hangs=True)
    pipe = Pipe(model([ToolCall("a", "charge", {"amount": 5})], "Sorry"), tools=[bank.charge])
    await crash_when(lambda: bank.charges, pipe.invoke("Hi", job=quick_job))
    await paused(pipe.invoke("Hi", job=quick_job))
    await answer_all(quick_job, "fail")
    (result,) = (await pipe.run("Hi", job=quick_job)).messages[2].parts
    assert (result.is_error, "not known whether" in result.content, bank.charges) == (True, True, [5])


async def test_a_refusal_by_a_function_holds_in_a_replay(quick_job):
    bank, verdicts = Bank(), [True, False]
    charge = tool(bank.charge, approve=lambda call: verdicts.pop())
    pipe = Pipe(model([ToolCall("a", "charge", {"amount": 5})], "No"), tools=[charge], validator=ask)
    await paused(pipe.invoke("Hi", job=quick_job))
    await answer_all(quick_job, True)
    assert (await pipe.invoke("Hi", job=quick_job), bank.charges) == ("No", [])


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


async def test_a_caught_error_of_a_step_is_raised_again_in_a_replay(job):
    attempts = []

    def charge():
        attempts.append(1)
        raise Declined(code=51)

    @node
    async def order(_):
        try:
            await step(charge)
        except Declined as error:
            return await ask(f"{error}: {error.code}")

    (question,) = await paused(order.invoke(0, job=job))
    await job.answer(question.id, "cash")
    assert (await order.invoke(0, job=job), attempts) == ("cash", [1])


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_step_whose_error_failed_the_job_counts_as_interrupted(store, job, idempotent):
    bank, errors = Bank(), [TimeoutError()]

    async def ship():
        if errors:
            raise errors.pop()
        return "shipped"

    order = Pipeline(lambda _: step(bank.charge, 5), lambda _: step(ship, idempotent=idempotent))
    with pytest.raises(TimeoutError):
        await order.invoke(0, job=job)
    assert ((await job.state()).error, (await store.list())[0].status) == ("TimeoutError", "failed")
    if not idempotent:
        await paused(order.invoke(0, job=job))
        await answer_all(job, "retry")
    assert (await order.invoke(0, job=job), bank.charges) == ("shipped", [5])


async def test_concurrent_steps_get_their_own_results_in_any_order(autojump_clock, quick_job):
    bank, delays = Bank(), [0, 1, 2]

    @node
    async def order(_):
        results = {}

        async def one(amount):
            await trio.sleep(delays[amount])
            results[amount] = await step(bank.charge, amount)

        async with trio.open_nursery() as nursery:
            for amount in range(3):
                nursery.start_soon(one, amount)
        return results

    with trio.move_on_after(1.5):
        await order.invoke(0, job=quick_job)
    delays.reverse()
    assert await order.invoke(0, job=quick_job) == {0: 0, 1: 1, 2: 2}
    assert bank.charges == [0, 1, 2]


async def test_no_effect_starts_unless_its_record_was_committed(store, job):
    bank = Bank()

    @node
    async def careless(_):
        try:
            await step(bank.charge, 5)
        except Exception:
            await bank.charge(500)

    with crashing(store, at=1), pytest.raises(Crash):
        await careless.invoke(0, job=job)
    assert bank.charges == []


async def test_a_record_that_is_too_large_leaves_the_journal_usable(monkeypatch, quick_job):
    monkeypatch.setattr(stores.base, "MAX_WRITE", 5000)
    sizes = [9000, 900]
    subject = Pipeline(lambda _: [str(number) for number in range(sizes[0])], len)
    with pytest.raises(LimitExceeded):
        await subject.invoke(0, job=quick_job)
    del sizes[0]
    monkeypatch.undo()
    assert await subject.invoke(0, job=quick_job) == await subject.invoke(0, job=quick_job) == 900


async def test_a_full_store_fails_the_job():
    with pytest.raises(StorageError, match="full"):
        await node(lambda size: "x" * size).invoke(9000, job=MemoryStore(max_bytes=4000).job("a"))


# Changed code


async def test_approving_5_never_pays_500_in_a_node(job):
    bank = Bank()

    def order(amount):
        async def refund(_):
            if await ask({"refund": amount}):
                await step(bank.charge, amount)

        return node(refund)

    await paused(order(5).invoke(0, job=job))
    await answer_all(job, True)
    with pytest.raises(Diverged):
        await order(500).invoke(0, job=job)
    assert bank.charges == []
    await order(5).invoke(0, job=job)
    assert bank.charges == [5]


async def test_approving_5_never_pays_500_in_a_tool(job):
    paid = []

    def pipe(default):
        def refund(amount: int = default) -> None:
            paid.append(amount)

        return Pipe(model([ToolCall("a", "refund", {})], "Done"), tools=[tool(refund, approve=ask)])

    await paused(pipe(5).invoke("Hi", job=job))
    await answer_all(job, True)
    with pytest.raises(Diverged):
        await pipe(500).invoke("Hi", job=job)
    assert paid == []


async def test_an_unanswered_question_is_replaced_by_its_changed_form(quick_job):
    (old,) = await paused(node(lambda _: ask(5)).invoke(0, job=quick_job))
    (new,) = await paused(node(lambda _: ask(500)).invoke(0, job=quick_job))
    assert await quick_job.questions() == [new]
    with pytest.raises(ConfigurationError):
        await quick_job.answer(old.id, True)


@pytest.mark.parametrize("change", ["input", "version", "name", "node", "arguments", "step", "upstream"])
async def test_a_change_is_noticed_before_any_new_effect_in_any_arm(autojump_clock, change):
    store, bank, other = MemoryStore(), Bank(), Bank()

    async def call(change):
        async def first(_):
            await trio.sleep(1)
            if change != "step":
                await step(bank.charge, 500 if change == "arguments" else 5)
            await ask("Go on?")

        async def second(_):
            if change:
                await step(other.charge, 1)
            await ask("And you?")

        upstream = node(lambda _: change == "upstream", record=False)
        graph = parallel(
            **{"renamed" if change == "node" else "first": Pipeline(upstream, first), "b": second}
        )
        graph.name = "other" if change == "name" else graph.name
        await graph.invoke(change == "input", job=store.job("a", version="2" if change == "version" else "1"))

    questions = await paused(call(None))
    with pytest.raises(Diverged):
        await call(change)
    assert (bank.charges, other.charges) == ([5], [])
    assert await paused(call(None)) == questions


async def test_a_missing_tool_is_noticed(quick_job):
    provider = model([ToolCall("a", "charge", {"amount": 5})], "Done")
    await paused(Pipe(provider, tools=[tool(Bank().charge, approve=ask)]).invoke("Hi", job=quick_job))
    with pytest.raises(Diverged, match="charge"):
        await Pipe(provider).invoke("Hi", job=quick_job)


@pytest.mark.parametrize("chunks", [["a"], ["a", "x"], ["a", "b", "c"]])
async def test_another_input_stream_is_noticed(quick_job, chunks):
    @node
    async def confirm(chunks: Reader[str]):
        return await ask(await chunks.concat())

    await paused(confirm.collect(["a", "b"], job=quick_job))
    with pytest.raises(Diverged, match="input"):
        await confirm.collect(chunks, job=quick_job)


async def test_work_without_effects_is_done_afresh_when_its_input_changes(quick_job):
    prompts, pipe = ["one", "two"], Pipe(Scripted(lambda request: request.messages[0].text.upper()))
    subject = Pipeline(node(lambda _: prompts[0], record=False), pipe, ask)
    assert [one.value for one in await paused(subject.invoke(0, job=quick_job))] == ["ONE"]
    del prompts[0]
    assert [one.value for one in await paused(subject.invoke(0, job=quick_job))] == ["TWO"]


async def test_a_class_that_no_longer_fits_is_noticed(quick_job):
    @dataclass
    class Order:
        number: int

    def make(_) -> Order:
        return Order(7)

    await paused(Pipeline(make, ask).invoke(0, job=quick_job))

    @dataclass
    class Order:
        number: int
        total: int

    make.__annotations__["return"] = Order
    with pytest.raises(Diverged, match="Order has changed"):
        await Pipeline(make, ask).invoke(0, job=quick_job)


async def test_an_expired_job_does_not_pay_again_until_it_is_deleted(store):
    paid, job = [], store.job("a")

    @node
    async def pay(amount: int):
        await step(paid.append, amount)

    await pay.invoke(5, job=job)
    await store.expire("a")
    with pytest.raises(JobExpired):
        await pay.invoke(5, job=job)
    assert (paid, await store.read("a"), await job.delete()) == ([5], [], True)
    await pay.invoke(5, job=job)
    assert paid == [5, 5]
