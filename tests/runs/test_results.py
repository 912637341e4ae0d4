"""What a caller is given: snapshots, incomplete answers, run ids, and the limits on depth and memory."""

import tracemalloc

import pytest
import trio

from hosepipe import (
    AnswerIncomplete,
    CachePoint,
    ConfigurationError,
    Handler,
    Image,
    LimitExceeded,
    Limits,
    Message,
    Pipe,
    Pipeline,
    Reader,
    Reasoning,
    ToolCall,
    merge,
    node,
)
from hosepipe.events import Started, TextDelta
from hosepipe.models import RefusalDelta, Report
from hosepipe.testing import Scripted
from tests.support import pass_through, read_all, read_until_error, streamed

WORDS = [f"w{number} " for number in range(300)]


async def shout(chunks):
    async for chunk in chunks:
        yield chunk.upper()


@pytest.mark.parametrize("count", [0, 1, 70, 300])
@pytest.mark.parametrize("stage", [pass_through, shout])
async def test_a_pipelines_snapshot_is_the_text_that_its_reader_was_given(autojump_clock, count, stage):
    async with Pipeline(Pipe(Scripted(WORDS)), node(transform=stage)).stream("hi") as reader:
        read = "".join([await reader.receive() for _ in range(count)])
        await trio.sleep(1)
        assert reader.snapshot().text == read
    result = reader.snapshot()
    assert [message.text for message in result.messages] == (["hi", read] if read else ["hi"])
    assert result.text == read


async def test_a_later_stage_that_replaces_the_answer_replaces_it_in_the_history():
    app = Pipeline(Pipe(Scripted("hello")), str.upper)
    async with app.stream("hi") as reader:
        await read_all(reader)
    for result in reader.snapshot(), await app.run("hi"):
        assert (result.text, result.messages) == (
            "HELLO",
            [Message("user", "hi"), Message("assistant", "HELLO")],
        )


@pytest.mark.parametrize(
    "ending",
    [[Report("max_tokens")], [Report("content_filter")], [RefusalDelta("No.")], [Report("other", "odd")]],
)
async def test_an_incomplete_answer_raises_wherever_only_its_text_would_be_given(ending):
    pipe = Pipe(Scripted(["Half", *ending]))
    with pytest.raises(AnswerIncomplete) as caught:
        await pipe.invoke("hi")
    result = await pipe.run("hi")
    assert caught.value.partial.text == result.text == "Half"
    assert caught.value.partial.metadata.stop_reason == result.metadata.stop_reason != "end_turn"
    async with pipe.stream("hi") as reader:
        items, error = await read_until_error(reader)
    assert (items, type(error)) == (["Half"], AnswerIncomplete)
    for outer in Pipeline(pipe), Pipe(Scripted("x"), transformation=pipe):
        with pytest.raises(AnswerIncomplete):
            await outer.run("hi")
    with pytest.raises(AnswerIncomplete):
        await Pipe(pipe.provider, validator=bool).invoke("hi")


async def test_a_token_limit_that_the_caller_set_is_no_error():
    assert await Pipe(Scripted(["Half", Report("max_tokens")]), max_tokens=1).invoke("hi") == "Half"


async def look():
    return "noon"


@pytest.mark.parametrize(
    ("first", "second", "answer"),
    [
        ("I will look.", "It is noon.", "I will look.\n\nIt is noon."),
        ("I will look. ", "It is noon.", "I will look. It is noon."),
        ("I will look.", "\nIt is noon.", "I will look.\nIt is noon."),
        ("", "It is noon.", "It is noon."),
    ],
)
@pytest.mark.parametrize("validator", [None, bool])
async def test_turns_are_joined_by_a_paragraph_break_unless_there_is_whitespace(
    first, second, answer, validator
):
    def pipe():
        return Pipe(Scripted([first, ToolCall("1", "look", {})], [second]), tools=[look], validator=validator)

    result = await pipe().run("hi")
    assert result.text == "".join(await streamed(pipe())) == answer
    assert [message.text for message in result.messages] == ["hi", first, "", second]


async def test_signed_thinking_is_left_out_after_a_reasoning_child_changed_the_prompt():
    model = Scripted([Reasoning("Hm", "signed"), "Yes"])
    assert len((await Pipe(model).run("hi")).messages[-1].parts) == 2
    result = await Pipe(model, reasoning=Pipe(Scripted("Notes"))).run("hi")
    assert result.messages[-1] == Message("assistant", "Yes")


async def test_nothing_in_a_system_message_is_dropped_silently():
    model = Scripted("ok")
    await Pipe(model).invoke([Message("system", ["Rules", CachePoint()]), "hi"])
    assert (model.requests[0].system, model.requests[0].cache_system) == ("Rules", True)
    with pytest.raises(ConfigurationError, match="Image"):
        await Pipe(model).invoke([Message("system", ["Rules", Image(b"png")]), "hi"])


async def test_events_chunks_and_handlers_agree_on_the_id_of_each_run():
    ids, heard = [], []

    class Ids(Handler):
        def on_begin(self, info):
            ids.append((info.run_id, info.parent))

    pipe = Pipe(Scripted(lambda request: [request.messages[0].text] * 2)).streaming_callbacks(heard.append)

    async def twice(_):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(pipe.invoke, "a")
            nursery.start_soon(pipe.invoke, "b")

    async with node(invoke=twice).events("hi", handlers=[Ids()]) as reader:
        events = await read_all(reader)
    assert [(one.run_id, one.parent_id) for one in events if isinstance(one, Started)] == ids
    said = {(one.run_id, one.text) for one in events if isinstance(one, TextDelta)}
    assert said == {(chunk.run_id, chunk) for chunk in heard}
    assert len(dict(said)) == len(said) == 2
    assert {one.run_id for one in events} == set(dict(ids))


async def batches(_):
    batch = []
    for number in range(3):
        batch.append(number)
        yield batch
        batch.clear()


async def test_an_item_is_delivered_as_it_was_when_it_was_yielded():
    assert await streamed(node(stream=batches)) == [[0], [1], [2]]
    assert await node(stream=batches).invoke("hi") == [0, 1, 2]
    assert await node(invoke=list).collect(batches("hi")) == [0, 1, 2]
    async with merge(batches("hi")) as merged:
        assert await read_all(merged) == [[0], [1], [2]]

    def plain_batches():
        batch = []
        for number in range(3):
            batch[:] = [number]
            yield batch

    assert (
        await node(invoke=list).collect(plain_batches())
        == await Reader.of(plain_batches()).concat()
        == [0, 1, 2]
    )


@pytest.mark.parametrize("kind", ["draft", "dicts", "lists"])
async def test_a_limit_bounds_real_memory_however_small_the_chunks_are(kind):
    def endless(_):
        for number in range(10**9):
            text = f"{number % 10_000:04}"
            yield text if kind == "draft" else {"text": text} if kind == "dicts" else [text]

    limit = 400_000
    runnable = Pipe(Scripted(endless), validator=bool) if kind == "draft" else node(stream=endless)
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded):
            await runnable.invoke("hi", limits=Limits(value_bytes=limit))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3.5 * limit


async def test_small_chunks_may_fill_the_whole_limit():
    text = await node(stream=lambda _: ["abcd"] * 25_000).invoke("hi", limits=Limits(value_bytes=100_000))
    assert text == "abcd" * 25_000


def chain(length):
    pipe = Pipe(Scripted("end"))
    for _ in range(length - 1):
        pipe = Pipe(Scripted("x"), transformation=pipe)
    return pipe


async def test_runs_nest_up_to_the_stated_depth():
    class Watch(Handler):
        def on_output_item(self, info, item):
            pass

    assert await streamed(chain(127), handlers=[Watch()]) == [await chain(127).invoke("hi")] == ["end"]
    with pytest.raises(LimitExceeded, match="128"):
        await chain(500).invoke("hi")

    async def recurse(value):
        return await endless.invoke(value)

    endless = node(invoke=recurse)
    with pytest.raises(LimitExceeded, match="128"):
        await endless.invoke("hi")


async def test_each_result_of_an_ended_run_has_a_history_of_its_own():
    async with Pipe(Scripted("Hello")).stream("Hi") as reader:
        await reader.concat()
    reader.snapshot().messages.append(Message("user", "And then?"))
    assert [message.text for message in reader.snapshot().messages] == ["Hi", "Hello"]
