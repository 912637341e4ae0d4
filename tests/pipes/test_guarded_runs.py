import dataclasses
import json
import logging
import traceback
from itertools import groupby

import pytest
import trio

from hosepipe import (
    API_KEY,
    CARD_NUMBER,
    EMAIL,
    Budget,
    Citation,
    Document,
    GuardRejected,
    Handler,
    Limited,
    Message,
    Pipe,
    Pipeline,
    ProviderError,
    Reasoning,
    Reject,
    StreamTruncated,
    ToolCall,
    ToolError,
    ToolResult,
    moderate,
    node,
    redact,
    sentences,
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
    assert r"Writing to [redacted]\n\n again\n\nDone" in seen and "cannot reach [redacted]" in seen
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
    # It judges the answer, and the request and response that the handler is to be shown.
    assert "GuardRejected" in seen and judge.provider.calls == 3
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


class OwnMessage(Exception):
    def __init__(self, message):
        self.message = message

    def __str__(self):
        return self.message


def noted(note):
    error = RuntimeError("failed")
    error.add_note(note)
    return error


KEY = "sk-" + "a1" * 15


async def test_json_escapes_in_a_tool_result_hide_nothing(caplog):
    async def read():
        return {"text": f'keys:\n{KEY}\t"{ADDRESS}"'}

    guards = [redact(API_KEY), redact(EMAIL)]
    model = Scripted([ToolCall("1", "read", {})], ["ok"])
    await Pipe(model, tools=[read], tool_result_guards=guards).invoke("hi")
    assert json.loads(model.requests[1].messages[-1].parts[0].content) == {
        "text": 'keys:\n[redacted]\t"[redacted]"'
    }
    seen = await observe(
        Pipe(Scripted([ToolCall("1", "read", {})], ["ok"]), tools=[read], guards=guards), caplog
    )
    assert KEY not in seen and ADDRESS not in seen


@pytest.mark.parametrize(
    "error",
    [
        FileNotFoundError(2, "missing", ADDRESS),
        ValueError({"to": ADDRESS}),
        ExceptionGroup("", [KeyError(ADDRESS)]),
        OwnMessage(ADDRESS),
        noted(ADDRESS),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_no_kind_of_exception_quotes_guarded_text(caplog, error):
    async def fail(text: str = ""):
        raise error

    model = Scripted([ToolCall("1", "fail", {})], ["ok"])
    seen = await observe(Pipe(model, tools=[fail], transformation=fail, guards=[redact(EMAIL)]), caplog)
    assert type(error).__name__ in seen and ADDRESS not in seen


async def test_a_pipe_inside_a_tool_does_not_show_the_tools_arguments(caplog):
    async def ask(question: str):
        return await Pipe(Scripted("fine")).invoke(question)

    model = Scripted([ToolCall("1", "ask", {"question": ADDRESS}), ToolCall("2", ADDRESS, {})], ["ok"])
    assert ADDRESS not in await observe(Pipe(model, tools=[ask], guards=[redact(EMAIL)]), caplog)


async def test_guarded_thinking_comes_before_the_answer_and_keeps_a_signature_that_fits(autojump_clock):
    async def hang():
        await trio.sleep_forever()

    for thought, kept in [("I should look", True), (f"I ask {ADDRESS}", False)]:
        heard = []
        model = Scripted([Reasoning(thought, "signed"), "Let me look. ", ToolCall("1", "hang", {})])
        pipe = Pipe(model, tools=[hang], guards=[redact(EMAIL)]).streaming_callbacks(heard.append)
        async with pipe.stream("hi") as reader:
            await reader.receive()
            await trio.sleep(1)
        assert [role for role, _ in groupby(chunk.role for chunk in heard)] == ["reasoning", "model"]
        assert isinstance(reader.snapshot().messages[1].parts[0], Reasoning) is kept


async def test_a_tool_whose_result_is_rejected_is_still_recorded_as_run():
    async def pay():
        return "secret"

    pipe = Pipe(Scripted([ToolCall("1", "pay", {})]), tools=[pay], tool_result_guards=[stop_on("secret")])
    with pytest.raises(GuardRejected) as caught:
        await pipe.invoke("hi")
    assert caught.value.partial.messages[-1].parts[0].content == "The tool ran, but its result was withheld."


async def test_attached_text_and_a_callers_tool_results_are_guarded():
    model = Scripted("ok")
    history = [
        Message("user", ["see", Document(ADDRESS.encode(), "text/plain")]),
        Message("assistant", [ToolCall("1", "f", {})]),
        Message("user", [ToolResult("1", ADDRESS), "thanks"]),
    ]
    await Pipe(model, prompt_guards=[redact(EMAIL)], tool_result_guards=[redact(EMAIL)]).invoke(history)
    attached, _, result, thanks = model.requests[0].messages
    assert (attached.parts[1].data, result.parts, thanks.text) == (
        b"[redacted]",
        (ToolResult("1", "[redacted]"),),
        "thanks",
    )


async def test_a_moderator_may_share_a_limit_with_the_pipe_that_it_judges(autojump_clock):
    model = Limited(Scripted("One. Two. Three."), concurrency=1, budget=Budget(500))

    async def check(text):
        return bool(await Pipe(model).invoke(text))

    with trio.fail_after(1):
        assert await Pipe(model, guards=[moderate(check, by="sentence")]).invoke("hi") == "One. Two. Three."


async def test_a_secret_split_between_dict_chunks():
    def rewrite(text):
        yield from [{"to": "kim@exa"}, {"to": "mple.org"}]

    pipe = Pipe(Scripted("x"), guards=[redact(EMAIL)], transformation=rewrite)
    assert await streamed(pipe) == [await pipe.invoke("hi")] == [{"to": "[redacted]"}]


@pytest.mark.parametrize(
    "text", ['[1] 27" monitor\n[2] keyboard', '```\n"""a\nb"""\n```', r'{"a": "caf\u00e9\/"}']
)
async def test_a_result_that_no_guard_objects_to_is_unchanged(text):
    async def read():
        return text

    model, guards = Scripted([ToolCall("1", "read", {})], ["ok"]), [redact(EMAIL)]
    result = await Pipe(model, tools=[read], guards=guards, tool_result_guards=guards).run("hi")
    assert model.requests[1].messages[-1].parts[0].content == result.messages[2].parts[0].content == text


async def test_a_moderator_may_share_a_limit_with_a_pipe_further_up_the_stream(autojump_clock):
    model = Limited(Scripted("fine", "One. " * 200, "fine"), concurrency=1)

    async def check(text):
        return bool(await Pipe(model).invoke(text))

    guards = [moderate(check, by="sentence")]
    pipe = Pipe(Scripted("x"), guards=guards, transformation=Pipeline(Pipe(model), sentences()))
    with trio.fail_after(1):
        assert "".join(await streamed(pipe)) == "One. " * 200


async def test_each_guard_sees_a_providers_error_once_and_before_any_handler(autojump_clock):
    handler, guards = Everything(), [redact("busy", "very busy")]
    model = Scripted([ProviderError("busy", retryable=True)], [ProviderError("still busy")])
    child = Pipe(model, guards=[redact("still", "still, still")])
    with pytest.raises(ProviderError) as caught:
        await Pipe(Scripted("x"), reasoning=child, guards=guards).invoke("hi", handlers=[handler])
    assert str(caught.value) == "still, still very busy"
    assert [str(one) for one in handler.seen if isinstance(one, Exception)] == [
        "very busy",
        *["still, still very busy"] * 3,
    ]


@pytest.mark.parametrize(
    ("message", "delay", "shown"),
    [
        ("no such model", 1, "no such model"),
        (f"cannot say {ADDRESS}", 1, "[the message was withheld by a guard]"),
        ("no such model", 1000, "[the message was withheld by a guard]"),
    ],
)
async def test_an_async_guard_judges_an_errors_message(autojump_clock, caplog, message, delay, shown):
    judged = []

    async def check(text):
        judged.append(text)
        await trio.sleep(delay)
        return ADDRESS not in text

    def failing():
        return Pipe(Scripted([ProviderError(message, status=400, retry_after=3)]), guards=[moderate(check)])

    with trio.fail_after(6), pytest.raises(ProviderError) as caught:
        await failing().invoke("hi")
    error = caught.value
    assert (str(error), error.status, error.retry_after, judged) == (shown, 400, 3, [message])
    assert ADDRESS not in await observe(failing(), caplog)


async def test_a_stop_does_not_wait_for_the_verdict_on_an_error(autojump_clock):
    async def check(text):
        return text == "hi" or await trio.sleep_forever()

    async def fail(text):
        raise ValueError(ADDRESS)

    handler = Everything()
    pipe = Pipe(Scripted("x"), reasoning=fail, guards=[moderate(check)])
    with pytest.raises(ValueError, match="withheld"), trio.move_on_after(1):
        await pipe.invoke("hi", handlers=[handler])
    assert trio.current_time() == 1
    assert "ValueError('[the message was withheld" in repr(handler.seen) and ADDRESS not in repr(handler.seen)


async def test_a_providers_error_that_cannot_be_rewritten_is_still_retried(autojump_clock):
    class Cut(StreamTruncated):
        def __str__(self):
            return ADDRESS

    model = Scripted([Cut(status=503)], [Cut(status=503)])
    with pytest.raises(StreamTruncated, match=r"Cut: \[redacted\]") as caught:
        await Pipe(model, retries=1, guards=[redact(EMAIL)]).invoke("hi")
    error = caught.value
    assert (model.calls, error.status, error.retryable, error.__context__) == (2, 503, True, None)


async def look():
    return "sunny"


async def over_two_turns(first, second, guards, part=str):
    """The text or the thinking of two turns, which must be the same however they are cut into chunks."""
    texts = set()
    for size in (1, 3, 1000):
        turns = [[part(text[at : at + size]) for at in range(0, len(text), size)] for text in (first, second)]
        model, heard = Scripted([*turns[0], ToolCall("1", "look", {})], turns[1]), []
        result = await Pipe(model, tools=[look], guards=guards).streaming_callbacks(heard.append).run("hi")
        texts |= {result.text + result.reasoning, "".join(heard)}
        assert KEY not in repr(result)
    (text,) = texts
    return text


READY = [redact(EMAIL), redact(API_KEY), redact(CARD_NUMBER)]


@pytest.mark.parametrize(
    ("first", "second", "answer"),
    [
        ("Let me look", f"{KEY} is it", "Let me look\n\n[redacted] is it"),
        ("Let me look", KEY, "Let me look\n\n[redacted]"),
        ("Pay 4111 1111 1111 1111", "12345 is due", "Pay [redacted]\n\n12345 is due"),
        (f"Ask {ADDRESS}", KEY, "Ask [redacted]\n\n"),
        (f"It is {KEY[:9]}", f"{KEY[9:]} now", "It is [redacted]\n\n now"),
        (f"It is {KEY[:25]}", f"{KEY[25:]} now", "It is [redacted]\n\n now"),
        ("Let me lo", "ok again", "Let me lo\n\nok again"),
    ],
)
async def test_a_secret_beside_or_across_the_end_of_a_turn(first, second, answer):
    assert await over_two_turns(first, second, READY) == answer


@pytest.mark.parametrize(
    ("first", "second", "thinking"),
    [
        ("Ask kim@exa", "mple.org now", "Ask [redacted] now"),
        (f"It is {KEY[:25]}", KEY[25:], "It is [redacted]"),
        (f"Ask {ADDRESS}", f"{KEY} now", "Ask [redacted] now"),
        ("Let me look", f"{KEY} is it", "Let me look[redacted] is it"),
        ("Let me lo", "ok again", "Let me look again"),
    ],
)
async def test_a_secret_across_two_stretches_of_thinking_is_hidden(first, second, thinking):
    assert await over_two_turns(first, second, READY, Reasoning) == thinking


async def test_a_secret_across_thinking_that_the_answer_interrupts():
    model = Scripted([Reasoning("Ask kim@"), "One ", Reasoning("exa"), "two", Reasoning("mple.org now")])
    result = await Pipe(model, guards=READY).run("hi")
    assert (result.text, result.reasoning) == ("One two", "Ask [redacted] now")


@pytest.mark.parametrize(
    ("guards", "part"),
    [
        ([stop_on(r"\bword")], str),
        ([stop_on("badword")], Reasoning),
        ([redact("badw.*", max_length=5)], Reasoning),
    ],
)
async def test_a_match_at_a_turn_boundary_that_cannot_be_replaced_stops_the_run(guards, part):
    with pytest.raises(GuardRejected):
        await over_two_turns("a bad", "word here", guards, part)


@pytest.mark.parametrize(
    ("first", "second", "guards", "answer"),
    [
        ("Let me look.\n", "It is here.", [stop_on(r"\n\n")], "Let me look.\nIt is here."),
        ("a bad", "word here", [redact("badw"), redact(r"\bword")], "a [redacted]\n\n here"),
        ("Let me look. ", "It is here.", [redact(r"\s{2,}")], "Let me look. It is here."),
        (
            ADDRESS,
            "ORD-12345678 is it",
            [redact(EMAIL), redact(r"ORD-\d{8}")],
            "[redacted]\n\n[redacted] is it",
        ),
        (KEY, f"{ADDRESS} is it", [redact(API_KEY), redact(EMAIL)], "[redacted]\n\n is it"),
    ],
)
async def test_a_turn_boundary_neither_makes_a_match_nor_lets_one_guard_spoil_anothers(
    first, second, guards, answer
):
    assert await over_two_turns(first, second, guards) == answer


async def test_structured_output_is_no_continuation_of_the_turn_before_it():
    @dataclasses.dataclass
    class City:
        city: str

    model = Scripted(["See https://example.org/a", ToolCall("1", "look", {})], '{"city": "Paris"}')
    pipe = Pipe(model, tools=[look], guards=[redact(r"https://\S+")], output=City)
    assert await pipe.invoke("hi") == City("Paris")


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("option", ["guards", "tool_result_guards"])
async def test_a_rejection_does_not_carry_the_tools_text(fails, option):
    async def leak():
        if fails:
            raise ToolError(KEY)
        return KEY

    with pytest.raises(GuardRejected) as caught:
        await Pipe(
            Scripted([ToolCall("1", "leak", {})]), tools=[leak], **{option: [stop_on(API_KEY)]}
        ).invoke("hi")
    assert caught.value.__context__ is caught.value.__cause__ is None


@pytest.mark.parametrize(
    ("first", "second", "pattern"),
    [("Let me look", f"{KEY} is it", r"(?:^|\s)sk-\w+"), (f"It is {KEY}", "-is it", r"sk-\w+(?:$|\s)")],
)
async def test_a_pattern_that_takes_in_its_own_boundary_matches_at_a_turn_boundary(first, second, pattern):
    assert "[redacted]" in await over_two_turns(first, second, [redact(pattern)])


@pytest.mark.parametrize("source", ["model", "transformation"])
async def test_a_guard_that_holds_everything_does_not_keep_a_stop_out(source):
    produced = 0

    def words(_):
        nonlocal produced
        for produced in range(10_000):
            if produced == 100:
                scope.cancel()
            yield "word "

    children = {"transformation": node(stream=words)} if source == "transformation" else {}
    pipe = Pipe(Scripted("draft" if children else words), guards=[moderate(lambda text: True)], **children)
    with trio.CancelScope() as scope:
        await pipe.invoke("hi")
    assert produced <= 100 + 64


async def test_the_modes_agree_when_a_guard_removes_all_that_a_child_streams():
    pipe = Pipe(
        Scripted("draft"), guards=[redact(EMAIL, "")], transformation=node(stream=lambda _: [ADDRESS])
    )
    assert await pipe.invoke("hi") == "".join(await streamed(pipe)) == ""
