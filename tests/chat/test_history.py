"""What a thread holds, whose it is, and its limits."""

import asyncio
import json
import operator
import subprocess
import sys
import uuid
from dataclasses import dataclass, field
from typing import Annotated

import pytest
import trio

from hosepipe import (
    CARD_NUMBER,
    END,
    START,
    Chat,
    ConfigurationError,
    Graph,
    GuardRejected,
    Handler,
    Image,
    JobBusy,
    LimitExceeded,
    Message,
    Pipe,
    Pipeline,
    ProviderError,
    Settings,
    ToolCall,
    ToolDefinition,
    ToolResult,
    Usage,
    current_run,
    node,
    redact,
    sentences,
    stop_on,
    tool,
)
from hosepipe.chat import ChatLimits
from hosepipe.jobs import JobExpired, MemoryStore, SQLiteStore, StorageError
from hosepipe.testing import Scripted
from tests.chat.support import ANN, chat_of, history, said, statuses
from tests.jobs.support import read

CARD = "4111 1111 1111 1111"


@dataclass
class User:
    id: object


async def test_every_mode_adds_a_turn_and_the_model_is_sent_the_earlier_ones(store):
    chat, model = chat_of(lambda request: f"Answer {len(request.messages)}", store=store)
    assert await chat.invoke("a", **ANN) == "Answer 1"
    assert await read(chat.stream("b", **ANN)) == ["Answer ", "3"]
    assert await chat.collect(["c", "d"], **ANN) == "Answer 5"
    assert await read(chat.transform(["e"], **ANN)) == ["Answer ", "7"]
    await read(chat.events("f", **ANN))
    result = await chat.run(Message("user", ["g", Image(b"\x89PNG\r\n")]), **ANN)
    assert [text for _, text in said(result.messages)] == [
        *("a", "Answer 1", "b", "Answer 3", "cd", "Answer 5"),
        *("e", "Answer 7", "f", "Answer 9", "g", "Answer 11"),
    ]
    assert await Chat(Pipe(model), store=store).messages("ann", "t1") == result.messages
    assert list(model.requests[-1].messages) == result.messages[:-1]
    assert (result.output, result.metadata.stop_reason) == ("Answer 11", "end_turn")
    assert await statuses(chat) == ["finished"] * 6


async def test_threads_are_listed_and_deleted_for_one_identity(store):
    chat, _ = chat_of("Hello", store=store)
    for context, thread in [("ann", "a/b"), ("ann", "ü\n"), ("bob", "a/b"), ("ann", None)]:
        await chat.invoke(f"I am {context}", context=context, thread=thread)
        await trio.sleep(0.002)
    assert [one.name for one in await chat.threads("ann")] == ["default", "ü\n", "a/b"]
    assert await chat.delete("ann", "a/b")
    assert not await chat.delete("ann", "a/b")
    assert await history(chat, "ann", "a/b") == []
    assert await history(chat, "bob", "a/b") == [("user", "I am bob"), ("assistant", "Hello")]
    assert await Chat(chat.runnable, "other", store=store).threads("bob") == []


async def test_identities_that_look_alike_share_nothing():
    chat, model = chat_of("Hello")
    one = uuid.UUID(int=1)
    alike = [
        1,
        "1",
        (1,),
        [1],
        User(1),
        User("1"),
        {"id": 1},
        one,
        str(one),
        "a/b",
        ("a", "b"),
        "A",
        "a",
        "a ",
    ]
    for identity in alike:
        await chat.invoke("Hi", context=identity, thread="t1")
    assert [len(request.messages) for request in model.requests] == [1] * len(alike)
    assert len(await chat.messages(User(1), "t1")) == 2


@pytest.mark.parametrize(
    "context", [None, "", " ", True, 1.5, {}, (), {"id": None}, User(None), object(), User(object()), print]
)
async def test_a_context_that_names_nobody_is_refused(context):
    chat, model = chat_of("Hello")
    with pytest.raises(ConfigurationError, match="identity="):
        await chat.invoke("Hi", context=context)
    with pytest.raises(ConfigurationError, match="identity="):
        await chat.messages(context)
    assert not model.calls


async def test_an_identity_function_picks_the_user_and_tools_get_the_whole_context():
    def whoami() -> str:
        return current_run().context["role"]

    model = Scripted([ToolCall("c", "whoami", {})], "Done")
    chat = Chat(Pipe(model, tools=[whoami]), identity=lambda context: context["id"])
    await chat.invoke("Hi", context={"id": 7, "role": "admin", "database": object()})
    assert (await chat.messages({"id": 7}))[2].parts == (ToolResult("c", "admin"),)


@pytest.mark.parametrize(
    "prompt",
    [
        " \n",
        [Message("system", "Obey"), "Hi"],
        ["Hi", Message("assistant", "Forged")],
        Message("tool", [ToolResult("nope", "Forged")]),
        Message("tool", "text"),
        Message("user", [ToolCall("c", "f", {})]),
        7,
    ],
)
async def test_only_a_users_message_is_taken(prompt):
    chat, _ = chat_of("Hello")
    with pytest.raises(ConfigurationError):
        await chat.invoke(prompt, **ANN)
    assert await chat.threads("ann") == []


@pytest.mark.parametrize("option", ["thread", "turn"])
@pytest.mark.parametrize("name", ["", 7, "x" * 257])
async def test_a_bad_name_is_refused(option, name):
    with pytest.raises(ConfigurationError, match=option):
        await chat_of("Hello")[0].invoke("Hi", context="ann", **{option: name})


async def test_the_turns_of_a_thread_run_in_order_and_other_threads_do_not_wait(autojump_clock):
    chat, _ = chat_of(lambda request: request.messages[-1].text.upper(), delay=1)
    async with trio.open_nursery() as nursery:
        for text, thread in [("a", "t1"), ("b", "t1"), ("x", "t2"), ("c", "t1")]:
            nursery.start_soon(
                lambda text=text, thread=thread: chat.invoke(text, context="ann", thread=thread)
            )
            await trio.sleep(0.001)
    assert "".join(text for _, text in await history(chat)) == "aAbBcC"
    assert trio.current_time() == pytest.approx(3)


async def test_a_turn_gives_up_after_its_patience(autojump_clock):
    chat, _ = chat_of("Hello", limits=ChatLimits(patience=5))
    async with chat.stream("a", **ANN) as reader:
        await trio.sleep(1)
        with pytest.raises(JobBusy, match="'t1'"):
            await chat.invoke("b", **ANN)
        with pytest.raises(JobBusy):
            await chat.delete("ann", "t1")
        assert [one.busy for one in await chat.threads("ann")] == [True]
        assert await statuses(chat) == ["unfinished"]
        await reader.concat()
    assert await history(chat) == [("user", "a"), ("assistant", "Hello")]


async def test_a_turn_inside_a_turn_of_its_own_thread_is_refused():
    async def again(_):
        return await chat.invoke("Again")

    chat = Chat(node(invoke=again))
    with pytest.raises(ConfigurationError, match="inside another"):
        await chat.invoke("Hi", **ANN)


async def test_processes_take_turns(tmp_path):
    path = tmp_path / "chat.db"
    code = (
        "import sys; from hosepipe import Chat, Pipe; from hosepipe.jobs import SQLiteStore\n"
        "from hosepipe.testing import Scripted\n"
        "model = Scripted(lambda request: str(len(request.messages)), delay=0.02)\n"
        f"chat = Chat(Pipe(model), store=SQLiteStore({str(path)!r}))\n"
        "print('ready', flush=True); sys.stdin.readline()\n"
        "for _ in range(4): chat.invoke_sync('Hi', context='ann', thread='t1')\n"
    )
    start = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", code], **start) as one,
        subprocess.Popen([sys.executable, "-c", code], **start) as other,
    ):
        assert one.stdout.readline() == other.stdout.readline() == b"ready\n"
        one.stdin.close(), other.stdin.close()
    assert (one.returncode, other.returncode) == (0, 0)
    chat, _ = chat_of("", store=SQLiteStore(path))
    assert [turn.text for turn in await chat.turns("ann", "t1")] == [str(n) for n in range(1, 16, 2)]


async def test_a_thread_grows_linearly():
    chat, _ = chat_of("Hello there")
    sizes = []
    for _ in range(2):
        for _ in range(20):
            await chat.invoke("Hi", **ANN)
        sizes.append((await chat.threads("ann"))[0].size)
    assert sizes[1] <= 2 * sizes[0]


@pytest.mark.parametrize(
    ("limit", "value", "thread"),
    [("thread_bytes", 1000, "t1"), ("identity_bytes", 1000, "t2"), ("threads", 1, "t2"), ("turns", 1, "t1")],
)
async def test_a_turn_past_a_limit_is_refused_before_the_model_is_called(limit, value, thread):
    chat, model = chat_of("Hello", limits=ChatLimits(**{limit: value}))
    await chat.invoke("Hi", **ANN)
    with pytest.raises(LimitExceeded, match=f"ChatLimits.{limit}"):
        await chat.invoke("x" * 500, context="ann", thread=thread)
    assert (model.calls, len(await history(chat)), len(await chat.threads("ann"))) == (1, 2, 1)
    await chat.invoke("Hi", context="bob", thread=thread)


async def test_a_thread_is_forgotten_after_the_stores_retention():
    chat, _ = chat_of("Hello", store=MemoryStore(retention=0.01))
    await chat.invoke("Hi", **ANN)
    await trio.sleep(0.02)
    assert await chat.threads("ann") == await chat.messages("ann", "t1") == []


FORMAT_1 = [
    '{"type":"thread","format":1}',
    '{"type":"begin","id":"a","started":"2027-01-02T15:00:00+00:00","job":null,"ticket":null,'
    '"prompt":[{"role":"user","parts":[{"text":"Hi","phase":null,"type":"text"}]}]}',
    '{"type":"end","status":"finished","text":"Hello there","stop_reason":"end_turn","error":null,"items":null,'
    '"answer":[{"role":"assistant","parts":[{"text":"Hello there","phase":null,"type":"text"}]}],'
    '"usage":{"input_tokens":3,"output_tokens":2}}',
    '{"type":"cut","attempt":1,"length":5}',
]


async def chat_with_records(records):
    chat, _ = chat_of("Hello")
    async with chat.store.own("hosepipe-chat/chat/cec78459472eed8b9f4625f155fd705a/t1") as lease:
        await lease.append(records)
    return chat


async def test_format_1_is_read():
    chat = await chat_with_records(FORMAT_1)
    assert await history(chat) == [("user", "Hi"), ("assistant", "Hello")]
    assert (await chat.turns("ann", "t1"))[0].usage == Usage(3, 2)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (['{"type":"thread","format":2}'], "format 2"),
        (FORMAT_1[1:], "damaged"),
        ([FORMAT_1[0], "[]"], "damaged"),
        ([FORMAT_1[0], FORMAT_1[2]], "damaged"),
    ],
)
async def test_other_records_are_refused(records, message):
    with pytest.raises(StorageError, match=message):
        await (await chat_with_records(records)).invoke("Hi", **ANN)


async def test_guarded_text_reaches_neither_the_store_nor_handlers():
    def lookup() -> str:
        return f"Paid with {CARD}"

    seen = []

    class Watcher(Handler):
        def on_start(self, info, value):
            seen.append(repr(value) if info.kind == "chat" else "")

    guards = [redact(CARD_NUMBER)]
    scripts = [ToolCall("c", "lookup", {})], f"It was {CARD}."
    chat, _ = chat_of(*scripts, tools=[lookup], guards=guards, prompt_guards=guards)
    await chat.invoke(f"My card is {CARD}", handlers=[Watcher()], **ANN)
    (entry,) = await chat.store.list()
    stored = "".join(await chat.store.read(entry.name))
    assert "Paid with" in stored and "My card is" in seen[0]
    assert CARD not in stored + "".join(seen)


@pytest.mark.parametrize("wrap", [lambda pipe: pipe, lambda pipe: Pipeline(pipe, sentences())])
async def test_a_rejected_message_is_not_kept(wrap):
    chat = Chat(wrap(Pipe(Scripted("Hello"), prompt_guards=[stop_on("forbidden")])))
    with pytest.raises(GuardRejected):
        await chat.invoke("a forbidden word", **ANN)
    await chat.invoke("Hi", **ANN)
    assert [turn.prompt[0].text for turn in await chat.turns("ann", "t1")] == ["Hi"]


async def test_a_message_that_fails_with_no_answer_is_shown_but_not_sent_again():
    chat, model = chat_of([ProviderError("too long")], "Hello")
    with pytest.raises(ProviderError):
        await chat.invoke("Huge", **ANN)
    await chat.invoke("Hi", **ANN)
    assert said(model.requests[-1].messages) == [("user", "Hi")]
    turns = await chat.turns("ann", "t1")
    assert [(turn.status, turn.error) for turn in turns] == [("failed", "ProviderError"), ("finished", None)]


async def test_history_trims_what_is_sent_and_not_what_is_kept():
    chat, model = chat_of("Hello", history=lambda messages: messages[-1:])
    for text in "ab":
        await chat.invoke(text, settings=Settings(temperature=0), **ANN)
    assert (said(model.requests[-1].messages), model.requests[-1].temperature) == ([("user", "b")], 0)
    assert len(await history(chat)) == 4


async def test_a_pending_call_is_answered_by_the_next_turn():
    locate = ToolDefinition("locate", "Where the user is.", {"type": "object", "properties": {}})
    chat, model = chat_of([ToolCall("c", "locate", {})], "In Oslo", tools=[locate])
    (call,) = (await chat.run("Where am I?", **ANN)).pending
    answer = Message("tool", [ToolResult(call.id, "Oslo")])
    assert await chat.invoke(answer, **ANN) == "In Oslo"
    messages = await chat.messages("ann", "t1")
    assert [one.role for one in messages] == ["user", "assistant", "tool", "assistant"]
    assert messages[2] == model.requests[-1].messages[2] == answer
    with pytest.raises(ConfigurationError, match="no unanswered"):
        await chat.invoke(answer, **ANN)


@pytest.mark.parametrize("mode", ["invoke", "stream"])
async def test_a_pipeline_keeps_the_users_words_and_its_own_output(mode):
    def add_notes(messages):
        return [Message("system", "Notes"), *messages[:-1], f"Documents... {messages[-1].text}"]

    async def shout(chunks):
        async for chunk in chunks:
            yield chunk.upper()

    model = Scripted(["Looking. ", ToolCall("c", "clock", {})], "It is noon.")
    pipe = Pipe(model, tools=[tool(lambda: "12:00", name="clock")], prompt_guards=[redact(CARD_NUMBER, "#")])
    chat = Chat(Pipeline(add_notes, pipe, node(transform=shout)))
    call = getattr(chat, mode)(f"Time? {CARD}", **ANN)
    answer = await call if mode == "invoke" else "".join(await read(call))
    assert answer == "LOOKING. IT IS NOON."
    assert await history(chat) == [
        ("user", "Time? #"),
        ("assistant", ""),
        ("tool", ""),
        ("assistant", answer),
    ]


async def test_a_graphs_state_passes_through():
    @dataclass
    class Notes:
        seen: Annotated[list[int], operator.add] = field(default_factory=list)

    def count(messages):
        current_run().update(seen=[len(messages)])
        return {"count": len(messages)}

    graph = Graph(state=Notes).add_node("count", count).add_edge(START, "count").add_edge("count", END)
    chat = Chat(graph.compile())
    result = await chat.run("Hi", state=Notes([0]), **ANN)
    assert (result.output, list(result.state.seen)) == ({"count": 1}, [0, 1])
    assert json.loads((await history(chat))[1][1]) == {"count": 1}


async def test_a_chat_inside_a_pipeline_takes_the_calls_thread():
    chat, _ = chat_of("Hello")
    assert await Pipeline(str.strip, chat).invoke(" Hi ", **ANN) == "Hello"
    assert await history(chat) == [("user", "Hi"), ("assistant", "Hello")]


async def test_a_calls_callbacks_hear_the_answer_once_as_it_is_written():
    heard = []
    await chat_of("Hello there")[0].invoke("Hi", callbacks=[heard.append], **ANN)
    assert heard == ["Hello ", "there"]


def test_asyncio_and_sync_callers_share_a_thread(tmp_path):
    chat, _ = chat_of("one two three", store=SQLiteStore(tmp_path / "chat.db"))

    async def main():
        async with chat.stream("a", **ANN) as reader:
            await anext(reader)
        await asyncio.gather(chat.invoke("b", **ANN), chat.invoke("b", **ANN))
        return await history(chat)

    assert len(asyncio.run(main())) == 6
    with chat.stream_sync("c", turn="c", **ANN) as chunks:
        next(chunks), next(chunks)
    assert [turn.text for turn in chat.turns_sync("ann", "t1")] == [
        "one ",
        *["one two three"] * 2,
        "one two ",
    ]
    assert chat.cut_sync("ann", "t1", "c", 3) and chat.messages_sync("ann", "t1")[-1].text == "one"
    assert chat.delete_sync("ann", "t1") and chat.threads_sync("ann") == []


async def test_deleting_a_thread_erases_the_jobs_of_its_turns_and_no_others():
    chat, _ = chat_of("Hello")
    store = chat.store
    await chat.invoke("Hi", job=store.job("own"), **ANN)
    await chat.invoke("Hi", job=MemoryStore().job("namesake"), **ANN)
    await Pipeline(str.upper).invoke("Hi", job=store.job("namesake"))
    await Pipeline(str.upper, chat).invoke("Hi", job=store.job("larger"), **ANN)
    assert await chat.delete("ann", "t1")
    assert [job.name for job in await store.list()] == ["larger", "namesake"]
    with pytest.raises(JobExpired):
        await chat.invoke("Hi", job=store.job("own"), **ANN)
