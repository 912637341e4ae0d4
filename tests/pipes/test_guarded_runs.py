import logging
import traceback

import pytest
import trio

from hosepipe import (
    CARD_NUMBER,
    EMAIL,
    Citation,
    GuardRejected,
    Handler,
    Pipe,
    Pipeline,
    ProviderError,
    Reasoning,
    Reject,
    ToolCall,
    moderate,
    node,
    redact,
    stop_on,
)
from hosepipe.models import CitationDelta, RefusalDelta
from hosepipe.testing import Scripted
from tests.support import read_all, read_until_error, streamed

ADDRESS = "kim@example.org"


class Everything(Handler):
    model_calls = True

    def __init__(self):
        self.seen = []

    def on_start(self, info, value):
        self.seen.append(value)

    on_end = on_error = on_start

    async def on_end_stream(self, info, reader):
        self.seen.append("".join(map(str, await read_all(reader))))


async def observe(pipe, caplog):
    """Everything that any observer of one call can see, as text."""
    caplog.set_level(logging.DEBUG)
    handler, heard, answer, events = Everything(), [], [], []
    pipe.streaming_callbacks(heard.append)
    try:
        async with pipe.events("hi", handlers=[handler], callbacks=[answer.append]) as reader:
            async for event in reader:
                events.append(event)
    except Exception as error:
        events += [*traceback.format_exception(error), vars(error)]
    return repr(
        [
            handler.seen,
            "".join(heard),
            "".join(answer),
            events,
            reader.snapshot(),
            pipe.last_call_metadata,
            caplog.text,
        ]
    )


@pytest.mark.parametrize("cut", range(1, len(ADDRESS)))
async def test_the_address_appears_nowhere_however_it_is_split(caplog, cut):
    secret = ["To ", ADDRESS[:cut], ADDRESS[cut:], " now"]
    verdicts = iter([Reject(f"quotes {ADDRESS}"), True])

    def rewrite(text):
        yield from [text, *secret]

    pipe = Pipe(
        Scripted(
            [*map(Reasoning, secret), *secret, CitationDelta(0, Citation(ADDRESS)), RefusalDelta(ADDRESS)]
        ),
        guards=[redact(EMAIL)],
        reasoning=Pipeline(Pipe(Scripted(secret))),
        validator=lambda _: next(verdicts),
        branch=Pipe(Scripted(secret)),
        transformation=node(stream=rewrite),
    )
    seen = await observe(pipe, caplog)
    assert "To [redacted] nowTo [redacted] now" in seen
    assert "kim@" not in seen and "example" not in seen


async def test_tools_get_the_real_text_and_observers_do_not(caplog):
    received = []

    async def send(to: str):
        received.append(to)
        if len(received) == 2:
            raise ValueError(f"cannot reach {to}")
        return f"sent to {to}"

    call = ToolCall("1", "send", {"to": ADDRESS})
    model = Scripted(["Writing to kim@exa", call], ["mple.org again", call], ["Done"])
    seen = await observe(Pipe(model, tools=[send], guards=[redact(EMAIL)]), caplog)
    assert received == [ADDRESS] * 2
    assert model.requests[1].messages[-1].parts[0].content == f"sent to {ADDRESS}"
    assert "Writing to [redacted] againDone" in seen and "cannot reach [redacted]" in seen
    assert "kim@" not in seen


async def test_each_turn_of_a_guarded_history_keeps_its_own_last_word():
    async def look():
        return "sunny"

    model = Scripted([f"I ask {ADDRESS} and check", ToolCall("1", "look", {})], ["\nIt is sunny"])
    result = await Pipe(model, tools=[look], guards=[redact(EMAIL)]).run("hi")
    assert [message.text for message in result.messages] == [
        "hi",
        "I ask [redacted] and check",
        "",
        "\nIt is sunny",
    ]


async def test_guards_on_the_prompt_on_tool_input_and_on_tool_results(caplog):
    async def echo(text: str):
        return f"{text} from {ADDRESS}"

    model, handler = Scripted([ToolCall("1", "echo", {"text": ADDRESS})], ["ok"]), Everything()
    pipe = Pipe(
        model,
        tools=[echo],
        prompt_guards=[redact(EMAIL, "<prompt>")],
        tool_input_guards=[redact(EMAIL, "<input>")],
        tool_result_guards=[redact(EMAIL, "<result>")],
    )
    result = await pipe.run([f"I am {ADDRESS}"], handlers=[handler])
    assert model.requests[1].messages[0].text == "I am <prompt>"
    assert model.requests[1].messages[-1].parts[0].content == "<input> from <result>"
    assert ADDRESS not in repr([result, handler.seen])


async def test_half_a_card_number_is_never_released(autojump_clock, caplog):
    half = ["Pay ", "4111 ", "1111 "]
    error = ProviderError(f"could not parse {ADDRESS}")
    error.__cause__ = ValueError("4111 1111")
    failing = Pipe(Scripted([*half, error]), guards=[redact(CARD_NUMBER), redact(EMAIL)])
    seen = await observe(failing, caplog)
    assert "Pay " in seen and "could not parse [redacted]" in seen
    assert "4111" not in seen

    heard = []
    with trio.move_on_after(3.5):
        pipe = Pipe(Scripted([*half, "1111 1111"], delay=1), guards=[redact(CARD_NUMBER)])
        async with pipe.stream("hi", callbacks=[heard.append]) as reader:
            await read_all(reader)
    assert "".join(heard) == reader.snapshot().text == reader.snapshot().messages[-1].text == "Pay "


async def test_a_whole_text_guard_judges_exactly_the_text(autojump_clock):
    judged = []

    async def check(text):
        judged.append(text)
        await trio.sleep(1000)
        return True

    pipe = Pipe(Scripted(["cl", "ass", "ic"]), guards=[moderate(check), redact("ic")])
    assert "".join(await streamed(pipe)) == "class[redacted]"
    assert judged == ["classic"]


async def test_a_match_stops_the_provider(autojump_clock):
    model = Scripted(["Fine. ", "bad", "word ", *["more "] * 100], delay=1)
    async with Pipe(model, guards=[stop_on("badword")]).stream("hi") as reader:
        items, error = await read_until_error(reader)
    assert ("".join(items), type(error), model.produced, model.open) == ("Fine. ", GuardRejected, 3, 0)


async def test_a_users_guard_is_made_anew_and_releases_nothing_when_it_raises():
    class Numbering:
        def __init__(self):
            self.fed = []

        def feed(self, text):
            self.fed.append(text)
            return str(len(self.fed))

        def finish(self):
            if len(self.fed) > 2:
                raise RuntimeError
            return "."

    for guard in (Numbering, Numbering(), lambda: Numbering()):
        pipe = Pipe(Scripted(["a", "b"]), guards=[guard])
        assert [await pipe.invoke("hi"), await pipe.invoke("hi")] == ["12.", "12."]
    async with Pipe(Scripted(["a"] * 3), guards=[Numbering, moderate(bool)]).stream("hi") as reader:
        items, error = await read_until_error(reader)
    assert (items, type(error)) == ([], RuntimeError)


async def test_a_moderator_may_be_a_pipe_which_nobody_overhears(caplog):
    judge = Pipe(Scripted(["unsafe"]))

    async def check(text):
        return await judge.invoke(text) == "safe"

    seen = await observe(Pipe(Scripted([ADDRESS]), guards=[moderate(check)]), caplog)
    assert "GuardRejected" in seen and judge.provider.calls == 1
    assert ADDRESS not in seen and "unsafe" not in seen


async def test_a_generators_own_timeout_does_not_interrupt_a_moderator(autojump_clock):
    async def check(text):
        await trio.sleep(2)
        return True

    async def rewrite(text):
        for piece in ("One. ", "Two. ", "Three."):
            with trio.move_on_after(1):
                yield piece

    pipe = Pipe(Scripted([]), guards=[moderate(check, by="sentence")], transformation=rewrite)
    assert await pipe.invoke("hi") == "".join(await streamed(pipe)) == "One. Two. Three."
    started = trio.current_time()
    with trio.move_on_after(0.5):
        await pipe.invoke("hi")
    assert trio.current_time() == started + 0.5
