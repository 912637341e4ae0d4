"""A thread holds what its reader was given, and a turn is never added twice."""

import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from hosepipe import (
    AnswerIncomplete,
    Chat,
    ConfigurationError,
    Diverged,
    JobBusy,
    Limits,
    Paused,
    Pipe,
    Pipeline,
    ProviderError,
    Reasoning,
    ToolCall,
    ask,
    node,
    sentences,
    tool,
)
from hosepipe.events import Output, TextDelta
from hosepipe.jobs import MemoryStore, StorageError
from hosepipe.models import Report
from hosepipe.testing import Scripted
from tests.chat.support import ANN, chat_of, history, said, statuses
from tests.jobs.support import Crash, answer_all, crashing, paused, read

WORDS = [f"Word{number}. " for number in range(6)]


@dataclass
class City:
    name: str


def answered(text):
    return [("user", "Hi"), *([("assistant", text)] if text else [])]


@pytest.mark.parametrize("count", range(len(WORDS) + 1))
@pytest.mark.parametrize("capacity", [2, 64])
@pytest.mark.parametrize("kind", ["pipe", "validated", "pipeline", "job", "failing"])
async def test_a_stop_keeps_what_was_read_however_far_the_model_had_got(kind, capacity, count):
    model = Scripted([*WORDS, ProviderError("down")] if kind == "failing" else WORDS)
    pipe = Pipe(model, validator=(lambda _: True) if kind == "validated" else None)
    chat = Chat(Pipeline(pipe, sentences()) if kind == "pipeline" else pipe)
    job = chat.store.job("j") if kind == "job" else None
    async with chat.stream("Hi", limits=Limits(capacity=capacity), job=job, **ANN) as reader:
        await wait_all_tasks_blocked()
        text = "".join([await anext(reader) for _ in range(count)])
        await wait_all_tasks_blocked()
        assert said(reader.snapshot().messages) == answered(text)
    (turn,) = await chat.turns("ann", "t1")
    assert said(turn.prompt + turn.answer) == said(reader.snapshot().messages) == answered(text)
    assert turn.text == text
    assert turn.status != "finished" or text == "".join(WORDS)
    assert model.open == 0


@pytest.mark.parametrize("kind", [TextDelta, Output])
async def test_a_reader_of_events_may_show_either_kind(kind):
    chat, _ = chat_of(WORDS)
    async with chat.events("Hi", **ANN) as events:
        await wait_all_tasks_blocked()
        texts = events.filter(lambda event: isinstance(event, kind))
        await anext(texts), await anext(texts)
    assert await history(chat) == answered("".join(WORDS[:2]))


async def test_a_timeout_keeps_what_was_read_in_every_store(store):
    chat, _ = chat_of(WORDS, store=store)
    with trio.CancelScope() as scope:
        async with chat.stream("Hi", **ANN) as reader:
            async for _ in reader:
                scope.cancel()
    assert (await history(chat), await statuses(chat)) == (answered(WORDS[0]), ["stopped"])


@pytest.mark.parametrize(
    ("ending", "error"),
    [(ProviderError("down"), ProviderError), (Report("max_tokens", "length"), AnswerIncomplete)],
)
async def test_an_error_keeps_the_text_before_it_only_if_that_was_streamed(ending, error):
    chat, _ = chat_of(["Half ", ending])
    with pytest.raises(error):
        await read(chat.stream("Hi", **ANN))
    with pytest.raises(error) as caught:
        await chat.invoke("Again", **ANN)
    assert caught.value.partial.text == "Half "
    assert (await history(chat), await statuses(chat)) == (answered("Half "), ["failed"] * 2)


async def test_run_returns_a_cut_off_answer_and_keeps_it():
    chat, _ = chat_of(["Half ", Report("max_tokens", "length")])
    assert (await chat.run("Hi", **ANN)).text == "Half "
    assert [(turn.text, turn.stop_reason) for turn in await chat.turns("ann", "t1")] == [
        ("Half ", "max_tokens")
    ]


async def test_a_stop_during_a_tool_leaves_a_valid_history():
    async def slow() -> str:
        await trio.sleep_forever()

    chat, _ = chat_of(["Wait. ", ToolCall("c", "slow", {})], tools=[slow])
    async with chat.stream("Hi", **ANN) as reader:
        await anext(reader)
        await wait_all_tasks_blocked()
    _, call, result = await chat.messages("ann", "t1")
    assert (call.text, call.parts[1].id, result.parts[0].call_id, result.parts[0].is_error) == (
        "Wait. ",
        "c",
        "c",
        True,
    )


async def test_a_structured_answer_is_kept_only_if_it_was_taken():
    chat, model = chat_of('```json\n{"name": "Oslo"}\n```', output=City)
    async with chat.stream("Hi", **ANN):
        await wait_all_tasks_blocked()
    assert await history(chat) == answered("")
    assert await chat.invoke("Hi", turn="a", **ANN) == City("Oslo")
    assert '{"name": "Oslo"}' in (await history(chat))[-1][1]
    assert await read(chat.stream("Hi", turn="a", **ANN)) == [City("Oslo")]
    assert model.calls == 2


async def test_a_stop_does_not_hide_that_the_turn_could_not_be_stored():
    chat, _ = chat_of(WORDS)
    with crashing(chat.store, at=1), pytest.raises(StorageError):
        async with chat.stream("Hi", **ANN) as reader:
            await anext(reader)
    assert (await history(chat), await statuses(chat)) == (answered(""), ["unfinished"])


async def test_a_cut_after_the_end_reaches_the_next_turn(store):
    chat, model = chat_of("Hello 🌍 there", store=store)
    await chat.invoke("Hi", turn="a", **ANN)
    for length in (100, 9, 7, 8):
        assert await chat.cut("ann", "t1", "a", length)
    assert not await chat.cut("bob", "t1", "a", 0)
    assert not await chat.cut("ann", "t1", "b", 0)
    await chat.invoke("More", **ANN)
    assert said(model.requests[-1].messages) == [*answered("Hello 🌍"), ("user", "More")]
    assert await statuses(chat) == ["stopped", "finished"]
    with pytest.raises(ConfigurationError):
        await chat.cut("ann", "t1", "a", -1)


async def test_a_cut_waits_for_no_turn_and_changes_only_its_own(store):
    chat, _ = chat_of([Reasoning("Hmm", signature="s"), *WORDS], store=store)
    async with chat.stream("Hi", turn="a", **ANN) as reader:
        await anext(reader)
        await chat.cut("ann", "t1", "a", 10)
        await reader.concat()
    assert await history(chat) == answered("Word0. Wor")
    async with chat.stream("Hi", turn="b", **ANN) as reader:
        await anext(reader)
        await chat.cut("ann", "t1", "a", 4)
        await reader.concat()
    assert await history(chat) == answered("Word") + answered("".join(WORDS))
    # The second turn's thinking was signed over a history that is gone.
    assert [len(one.parts) for one in await chat.messages("ann", "t1")] == [1, 2, 1, 1]


async def test_a_cut_keeps_the_tools_that_ran():
    chat, _ = chat_of(
        ["Looking. ", ToolCall("c", "look", {})], "Found it.", tools=[tool(lambda: "x", name="look")]
    )
    await chat.invoke("Hi", turn="a", **ANN)
    await chat.cut("ann", "t1", "a", 4)
    assert await history(chat) == [("user", "Hi"), ("assistant", "Look"), ("tool", "")]


async def test_a_named_turn_is_added_once(store):
    chat, model = chat_of("Hello there", "Other", store=store)
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(lambda: chat.invoke("Hi", turn="a", **ANN))
    await chat.invoke("More", **ANN)
    assert await read(chat.stream("Hi", turn="a", **ANN)) == ["Hello there"]
    result = await chat.run("Hi", turn="a", **ANN)
    assert (said(result.messages), result.metadata.stop_reason) == (answered("Hello there"), "end_turn")
    with pytest.raises(Diverged, match="another message"):
        await chat.invoke("Not hi", turn="a", **ANN)
    assert (model.calls, await statuses(chat)) == (2, ["finished"] * 2)


async def test_repeating_an_unfinished_turn_replaces_it_only_while_it_is_the_last():
    chat, model = chat_of("First try", "Second try")
    await chat.invoke("Hi", turn="a", **ANN)
    await chat.cut("ann", "t1", "a", 2)
    assert await chat.invoke("Hi", turn="a", **ANN) == "Second try"
    assert (said(model.requests[-1].messages), await history(chat)) == (answered(""), answered("Second try"))
    await chat.cut("ann", "t1", "a", 3)
    await chat.invoke("More", **ANN)
    with pytest.raises(Diverged, match="gone on"):
        await chat.invoke("Hi", turn="a", **ANN)


def refunding_chat(store):
    paid = []

    def refund(amount: int) -> str:
        paid.append(amount)
        return "Paid"

    def script(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "It is done."
        return (
            ["One moment. ", ToolCall("c", "refund", {"amount": 5})]
            if last.text == "Refund"
            else "Hello there"
        )

    return *chat_of(script, store=store, tools=[tool(refund, approve=ask, idempotent=True)]), paid


REFUNDED = [("user", "Refund"), ("assistant", "One moment. "), ("tool", ""), ("assistant", "It is done.")]


@pytest.mark.parametrize("mode", ["invoke", "stream", "events"])
async def test_a_paused_turn_carries_on_without_doubling(store, mode):
    chat, model, paid = refunding_chat(store)
    job = store.job("j")

    async def call():
        started = getattr(chat, mode)("Refund", job=job, **ANN)
        return await (started if mode == "invoke" else read(started))

    await chat.invoke("Hi", turn="a", **ANN)
    await paused(call())
    await paused(call())
    turn = (await chat.turns("ann", "t1"))[-1]
    assert (turn.status, turn.job, turn.text) == ("paused", "j", "" if mode == "invoke" else "One moment. ")
    await chat.cut("ann", "t1", "a", 5)  # A late report must not change what the job was started with.
    await answer_all(job, True)
    await call()
    await chat.invoke("Hi", **ANN)
    await call()
    assert await history(chat) == answered("Hello") + REFUNDED + answered("Hello there")
    assert (paid, model.calls) == ([5], 4)


async def test_a_reader_that_has_the_start_of_a_job_is_counted_from_there():
    chat, _, _ = refunding_chat(MemoryStore())
    job, items = chat.store.job("j"), []
    await paused(read(chat.stream("Refund", job=job, **ANN), items))
    await answer_all(job, True)
    async with chat.stream("Refund", job=job.after(len(items)), **ANN) as reader:
        await wait_all_tasks_blocked()
        items.append(await anext(reader))
    assert (await chat.turns("ann", "t1"))[0].text == "".join(items) == "One moment. It "
    await read(chat.stream("Refund", job=job.after(len(items)), **ANN))
    assert await history(chat) == REFUNDED


async def test_a_new_turn_abandons_a_paused_one():
    chat, model, paid = refunding_chat(MemoryStore())
    job = chat.store.job("j")
    await paused(chat.invoke("Refund", job=job, **ANN))
    await chat.invoke("Never mind", **ANN)
    assert model.requests[-1].messages[2].parts[0].is_error
    await answer_all(job, True)
    with pytest.raises(Diverged, match="gone on"):
        await chat.invoke("Refund", job=job, **ANN)
    assert paid == []


@pytest.mark.parametrize("other", [{"context": "bob"}, {"thread": "t2"}])
async def test_a_job_gives_nothing_to_another_identity_or_thread(other):
    chat, _ = chat_of("Ann's secret")
    job = chat.store.job("j")
    await chat.invoke("Hi", job=job, **ANN)
    with pytest.raises(Diverged, match="another identity"):
        await chat.invoke("Hi", job=job, **ANN | other)


async def test_a_jobs_name_can_be_used_again_once_it_is_deleted():
    chat, _ = chat_of("Hello")
    for _ in range(2):
        await chat.invoke("Hi", job=(job := chat.store.job("j")), **ANN)
        await job.delete()
    assert await history(chat) == answered("Hello") * 2


@pytest.mark.parametrize("after", [False, True])
async def test_a_crash_at_any_write_leaves_one_turn(after):
    async def converse(chat):
        job = chat.store.job("j")
        while True:
            try:
                return await chat.invoke("Refund", job=job, **ANN)
            except Paused:
                await answer_all(job, True)

    for at in range(100):
        chat, _, _ = refunding_chat(MemoryStore())
        with crashing(chat.store, at, after) as writes, suppress(Crash):
            await converse(chat)
        await converse(chat)
        assert (await history(chat), await statuses(chat)) == (REFUNDED, ["finished"])
        if not writes.has_crashed:
            break
    assert 10 < at < 99


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("wrap", [lambda pipe: pipe, Pipeline])
async def test_repeating_an_unfinished_turn_never_pays_twice(wrap, idempotent):
    paid = []

    @tool(idempotent=idempotent)
    async def pay():
        paid.append(5)

    def script(request):
        return "It is paid." if request.messages[-1].role == "tool" else [ToolCall("1", "pay", {})]

    chat = Chat(wrap(Pipe(Scripted(script), tools=[pay])))
    async with chat.stream("Pay", turn="a", **ANN) as reader:
        await reader.receive()
    with nullcontext() if idempotent else pytest.raises(Diverged, match="may have run a tool"):
        await chat.invoke("Pay", turn="a", **ANN)
    assert paid == [5] * (1 + idempotent)


async def test_a_turn_that_called_no_tool_can_be_repeated():
    chat, _ = chat_of("First try", "Second try", tools=[tool(lambda: None, name="pay")])
    async with chat.stream("Hi", turn="a", **ANN) as reader:
        await reader.receive()
    assert await chat.invoke("Hi", turn="a", **ANN) == "Second try"


async def test_a_turn_inside_an_unread_stream_says_why_it_cannot_start(autojump_clock):
    chat, _ = chat_of("One two three")
    async with chat.stream("Hi", **ANN) as reader:
        await reader.receive()
        with trio.fail_after(61), pytest.raises(JobBusy, match="not being read"):
            await chat.invoke("Again", **ANN)
        assert await reader.concat() == "two three"


async def test_a_turn_waits_for_a_slow_reader(autojump_clock, nursery):
    chat, _ = chat_of("word " * 9)
    async with chat.stream("Hi", **ANN) as reader:
        await reader.receive()
        nursery.start_soon(lambda: chat.invoke("Again", **ANN))
        async for _ in reader:
            await trio.sleep(20)
    await trio.sleep(1)
    assert await statuses(chat) == ["finished"] * 2


def test_a_turn_learns_how_far_a_slow_sync_reader_has_got(monkeypatch):
    now, has_written = [0], threading.Event()
    monkeypatch.setattr("hosepipe.runs.sync.monotonic", lambda: now[0])

    async def words(_):
        for word in ("one ", "two ", "three"):
            yield word
        has_written.set()

    chat = Chat(node(stream=words))
    with chat.stream_sync("Count.", context="ann") as reader:
        has_written.wait()
        for _ in range(3):
            next(reader)
            now[0] += 2
        assert chat.invoke_sync("Again.", context="ann") == "one two three"
