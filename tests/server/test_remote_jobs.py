"""`Remote` with questions, threads and servers that share a store."""

import pytest
import trio
import trio.testing

from hosepipe import AnswerIncomplete, Chat, ConfigurationError, Paused, Pipe, Pipeline, ToolCall
from hosepipe.events import Output, Usage
from hosepipe.jobs import MemoryStore, StepFailed
from hosepipe.models import Report
from hosepipe.server import Remote, RemoteError
from hosepipe.testing import Scripted
from tests.jobs.support import crash_when, paused, read
from tests.server.refunds import CALL, Refunds
from tests.server.targets import counting
from tests.server.wire import Proxy, until
from tests.support import read_all, read_until_error

WORDS = [f"w{number} " for number in range(20)]


async def test_a_paused_call_is_carried_on_at_another_server(launch):
    refunds, store = Refunds(), MemoryStore()
    first, second = [await launch({"t": refunds.pipe}, store=store) for _ in "ab"]
    async with Remote(first.url, "t").stream("hi") as reader:
        items, paused = await read_until_error(reader)
    assert isinstance(paused, Paused)
    (question,) = paused.questions
    assert (question.kind, question.value) == ("approval", ToolCall(**CALL))
    async with Remote(second.url, "t").resume(paused.job, {question.id: True}, after=len(items)) as reader:
        assert ((await reader.concat()).strip(), refunds.paid) == ("Done.", [5])
    with pytest.raises(RemoteError, match="already_answered"):
        async with Remote(first.url, "t").resume(paused.job, {question.id: False}) as reader:
            await reader.concat()


async def test_a_callback_answers_in_both_modes(launch):
    async def approve(question):
        return question.value.input["euros"] < 10

    refunds = Refunds()
    remote = Remote((await launch({"t": Chat(refunds.pipe)})).url, "t", on_question=approve)
    async with remote.stream("hi", thread="a") as reader:
        streamed = await reader.concat()
    assert streamed.split() == ["Let", "me.", "Done."]
    assert (await remote.invoke("hi", thread="b"), refunds.paid) == (streamed, [5, 5])


async def test_the_result_has_the_stop_reason_and_the_usage(launch):
    cut = Scripted(["Half", Report("max_tokens")], usage=Usage(7, 1))
    server = await launch({"asked": Pipe(cut, max_tokens=1), "unasked": Pipe(cut)})
    result = await Remote(server.url, "asked").run("hi")
    assert (result.text, result.metadata.stop_reason, result.total_usage) == (
        "Half",
        "max_tokens",
        Usage(7, 1),
    )
    async with Remote(server.url, "asked").stream("hi") as reader:
        await read_all(reader)
        assert [message.text for message in reader.snapshot().messages] == ["hi", "Half"]
    with pytest.raises(AnswerIncomplete) as raised:
        await Remote(server.url, "unasked").invoke("hi")
    assert raised.value.partial.metadata.stop_reason == "max_tokens"


@pytest.mark.parametrize("delay", [0, 0.02], ids=["finished", "running"])
@pytest.mark.parametrize("store", [None, MemoryStore], ids=["plain", "job"])
async def test_a_stopped_chat_holds_what_was_read(on_log, delay, store):
    model = Scripted(WORDS, delay=delay)
    chat = Chat(Pipe(model))
    server = await on_log({"t": chat}, store=store and store())
    async with Remote(server.url, "t").stream("hi", thread="a") as reader:
        shown = await reader.receive() + await reader.receive()
        await until(lambda: model.produced > 5 and (delay or not server.runs))
        await trio.sleep(0.02)
    assert [message.text for message in await chat.messages("local", "a")] == ["hi", shown]


async def test_a_stop_that_was_lost_is_sent_before_the_next_turn(launch, nursery):
    model = Scripted(WORDS)
    server = await launch({"t": Chat(Pipe(model))})
    proxy = await nursery.start(Proxy(server.port).run)
    remote = Remote(proxy.url, "t")
    async with remote.stream("hi") as reader:
        shown = await reader.receive()
        await until(lambda: not server.runs)
        proxy.budget = lambda: 0
        proxy.cut()
    proxy.budget = lambda: float("inf")
    await remote.invoke("again")
    assert [message.text for message in model.requests[1].messages] == ["hi", shown, "again"]


async def test_the_job_of_a_server_that_shuts_down_goes_on_at_another(launch, new_log, nursery):
    store = MemoryStore()
    first, second = [await launch({"t": counting}, store=store, log=new_log()) for _ in "ab"]
    proxy = await nursery.start(Proxy(first.port, second.port).run)
    async with Remote(proxy.url, "t").stream("30") as reader:
        items = [await reader.receive()]
        await first.drain(0)
        assert items + await read_all(reader) == [f"{number} " for number in range(30)]
    assert proxy.connections == 2


async def test_a_remote_stage_takes_the_thread_of_the_call_around_it(launch):
    chat = Chat(Pipe(Scripted("Hello")))
    server = await launch({"chat": chat, "plain": Pipe(Scripted("Plain"))})
    remote, plain = Remote(server.url, "chat"), Remote(server.url, "plain")
    assert await Pipeline(plain, remote).invoke("Hi", thread="t2") == "Hello"
    assert await Pipeline(plain).invoke("Hi", thread="no id") == "Plain"
    with pytest.raises(RemoteError, match="thread"):
        await Pipeline(remote).invoke("Hi", thread="no id")
    with pytest.raises(ConfigurationError, match="turn="):
        await remote.invoke("Hi", turn="a")
    assert [thread.name for thread in await chat.threads("local")] == ["t2"]


@pytest.mark.parametrize("how", ["events", "job"])
async def test_a_thread_keeps_what_a_reader_of_events_or_of_a_job_took(launch, how):
    chat = Chat(Pipe(Scripted(WORDS)))
    remote, taken = Remote((await launch({"t": chat})).url, "t"), []
    call = remote.events("hi") if how == "events" else remote.stream("hi", job=MemoryStore().job("a"))
    async with call as reader:
        while len(taken) < 2:
            if isinstance(item := await reader.receive(), str | Output):
                taken.append(item)
        await trio.testing.wait_all_tasks_blocked(0.01)
    assert [turn.text for turn in await chat.turns("local")] == ["".join(WORDS[:2])]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("answer", ["retry", {"result": "by hand"}, "fail", None])
async def test_a_job_asks_before_it_starts_an_interrupted_remote_run_again(launch, answer, streams):
    paid, job = [], MemoryStore().job("a")

    async def pay(text):
        paid.append(text)
        await trio.sleep(100 if len(paid) == 1 else 0)
        return "paid"

    remote = Remote((await launch({"t": pay})).url, "t", idempotent=answer is None)

    async def call():
        return (
            "".join(await read(remote.stream("5", job=job))) if streams else await remote.invoke("5", job=job)
        )

    await crash_when(lambda: paid, call())
    if answer is not None:
        (question,) = await paused(call())
        assert (question.kind, question.value.input) == ("interrupted", {"input": "5"})
        await job.answer(question.id, answer)
    if answer == "fail":
        with pytest.raises(StepFailed):
            await call()
    else:
        assert [await call(), await call()] == ["by hand" if isinstance(answer, dict) else "paid"] * 2
    assert len(paid) == (2 if answer in ("retry", None) else 1)
