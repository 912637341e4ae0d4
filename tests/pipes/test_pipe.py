from itertools import repeat

import pytest
import trio

from hosepipe import (
    ConfigurationError,
    LimitExceeded,
    Limits,
    Message,
    Pipe,
    Pipeline,
    Reasoning,
    StreamTruncated,
    ToolCall,
    Usage,
    sentences,
    stop_on,
)
from hosepipe.events import Finished, ModelFinished, Started, TextDelta
from hosepipe.models import TextBlock
from hosepipe.testing import Scripted
from tests.support import read_all, read_until_error, streamed


async def test_run_gives_the_whole_result():
    model = Scripted([Reasoning("hm"), "Hel", "lo"], usage=Usage(3, 2))
    pipe = Pipe(model, system="Be brief.", max_tokens=5, temperature=0.5)
    result = await pipe.run("hi")
    assert (result.text, result.reasoning, result.total_usage) == ("Hello", "hm", Usage(3, 2))
    assert [(message.role, message.text) for message in result.messages] == [
        ("user", "hi"),
        ("assistant", "Hello"),
    ]
    assert (result.metadata.stop_reason, pipe.last_call_metadata) == ("end_turn", result.metadata)
    request = model.requests[0]
    assert (request.system, request.max_tokens, request.temperature) == ("Be brief.", 5, 0.5)


async def test_a_history_with_system_turns_and_dicts():
    async def system(run):
        return f"You talk to {run.context}."

    model = Scripted("ok")
    history = [{"role": "system", "content": "Be brief."}, "hi", Message("assistant", "hello"), "more"]
    result = await Pipe(model, system=system).run(history, context="Kim")
    assert model.requests[0].system == "You talk to Kim.\n\nBe brief."
    assert [message.text for message in model.requests[0].messages] == ["hi", "hello", "more"]
    assert [message.role for message in result.messages] == [
        "system",
        "user",
        "assistant",
        "user",
        "assistant",
    ]


@pytest.mark.parametrize("prompt", [None, 3, [], [3], {"role": "user"}, [{"role": "robot", "content": "x"}]])
async def test_a_bad_prompt_is_refused_before_any_call(prompt):
    model = Scripted("ok")
    with pytest.raises(ConfigurationError):
        await Pipe(model).invoke(prompt)
    assert model.calls == 0


@pytest.mark.parametrize(
    "options", [{"retries": -1}, {"idle_timeout": 0}, {"max_tokens": 1.5}, {"system": 3}, {"validator": 3}]
)
def test_a_bad_option_names_itself(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Pipe(Scripted("ok"), **options)


async def test_events():
    async with Pipe(Scripted([Reasoning("hm"), "a"]), name="p").events("hi") as reader:
        started, thought, text, model, finished = await read_all(reader)
    assert [started, thought, text] == [
        Started(("p",), "pipe"),
        TextDelta(("p",), "reasoning", "hm"),
        TextDelta(("p",), "model", "a"),
    ]
    assert (type(model), type(finished), finished.result.text) == (ModelFinished, Finished, "a")


async def test_a_snapshot_holds_what_was_read():
    async with Pipe(Scripted(["a", "b", "c"])).stream("hi") as reader:
        assert reader.snapshot().text == ""
        await reader.receive()
        assert reader.snapshot().text == "a"
        await reader.receive()
    assert [message.text for message in reader.snapshot().messages] == ["hi", "ab"]

    async with Pipe(Scripted(["a", ValueError()])).stream("hi") as reader:
        await read_until_error(reader)
    assert reader.snapshot().text == "a"


async def test_a_pipelines_snapshot_can_be_cut_to_what_was_heard():
    async with Pipeline(Pipe(Scripted("One. Two. Three.")), sentences()).stream("hi") as reader:
        heard = await reader.receive()
    assert [message.text for message in reader.snapshot().cut(len(heard)).messages] == ["hi", "One. "]
    assert [message.role for message in reader.snapshot().cut(0).messages] == ["user"]


async def test_a_stalled_consumer_stalls_the_provider(autojump_clock):
    model = Scripted(repeat("x" * 1000))
    async with Pipe(model).stream("hi") as reader:
        await trio.sleep(10_000)
        assert (model.produced, await reader.receive()) == (64, "x" * 1000)
    assert model.open == 0


async def test_an_answer_past_the_value_limit_can_be_streamed_but_not_kept():
    pipe, limits = Pipe(Scripted(["abc"] * 10)), Limits(value_bytes=10)
    with pytest.raises(LimitExceeded):
        await pipe.invoke("hi", limits=limits)
    async with pipe.stream("hi", limits=limits) as reader:
        assert await read_all(reader) == ["abc"] * 10
    with pytest.raises(LimitExceeded):
        reader.snapshot()


async def test_an_endless_burst_can_be_cancelled():
    with trio.move_on_after(0.01) as scope:
        await Pipe(Scripted(repeat("a"))).invoke("hi")
    assert scope.cancelled_caught


@pytest.mark.parametrize(
    ("chunks", "text"),
    [
        (["a\ud83d", "\ude00b"], "a😀b"),
        (["\ud83d", "", "\ude00"], "😀"),
        (["a\ud83d"], "a�"),
        (["\ud83d", "b", "\ude00"], "�b�"),
    ],
)
async def test_split_characters_are_mended(chunks, text):
    delivered = await streamed(Pipe(Scripted(chunks)))
    assert (
        b"".join(chunk.encode() for chunk in delivered).decode()
        == text
        == await Pipe(Scripted(chunks)).invoke("hi")
    )


async def test_a_blank_block_stays_in_the_history_as_part_of_its_neighbour():
    result = await Pipe(Scripted([TextBlock(0), "One.", TextBlock(1), "\n\n", TextBlock(2), "Two."])).run(
        "hi"
    )
    assert result.messages[-1] == Message("assistant", "One.\n\nTwo.")


async def test_a_stop_or_a_rejected_prompt_never_erases_the_history():
    history = [Message("user", "hi"), Message("assistant", "hello"), Message("user", "bad")]
    with trio.move_on_after(0):
        async with Pipeline(Pipe(Scripted("x")), sentences()).stream(history) as reader:
            await reader.receive()
    assert reader.snapshot().messages == history
    async with Pipe(Scripted("x"), prompt_guards=[stop_on("bad")]).stream(history) as reader:
        await read_until_error(reader)
    assert reader.snapshot().messages == history[:2]


async def test_half_a_character_in_a_prompt_is_replaced():
    assert (await Pipe(Scripted("ok")).run("hi \ud800")).messages[0].text == "hi �"


async def test_a_cut_answer_is_not_retried_even_if_nobody_is_listening():
    model = Scripted(["The total is", StreamTruncated()], ["whole"])
    with pytest.raises(StreamTruncated) as caught:
        await Pipe(model).invoke("hi")
    assert (caught.value.partial.text, model.calls) == ("The total is", 1)


async def test_a_negative_cut_is_refused_but_a_snapshot_never_makes_one(autojump_clock):
    async with Pipe(Scripted("x"), transformation=lambda _: [1]).stream("hi") as reader:
        await trio.sleep(1)
        assert reader.snapshot().text == ""
    with pytest.raises(ConfigurationError, match="0 or more"):
        reader.snapshot().cut(-1)


@pytest.mark.parametrize(
    ("turns", "length", "kept"),
    [
        (["\n\n"], 0, []),
        (["\n", "Yes. "], 3, ["Ye"]),
        (["One ", " \n", "two"], 2, ["On"]),
        (["One", "\n"], 3, ["One"]),
    ],
)
async def test_a_cut_allows_for_blank_turns_and_never_reaches_an_earlier_answer(turns, length, kept):
    async def look():
        return "sunny"

    scripts = [[text, ToolCall(str(number), "look", {})] for number, text in enumerate(turns[:-1])]
    history = ["Refund?", Message("assistant", "It is 1250"), "Sure?"]
    result = await Pipe(Scripted(*scripts, [turns[-1]]), tools=[look]).run(history)
    said = [message.text for message in result.cut(length).messages if message.role == "assistant"]
    assert list(filter(None, said)) == ["It is 1250", *kept]
