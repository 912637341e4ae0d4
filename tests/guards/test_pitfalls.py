"""Cases in which a guard could easily leak a secret or damage other data, each through a whole pipe."""

import html
import json
from collections import deque
from dataclasses import dataclass
from urllib.parse import quote, quote_plus

import pytest

from hosepipe import (
    API_KEY,
    CARD_NUMBER,
    EMAIL,
    GuardRejected,
    LimitExceeded,
    Pipe,
    Pipeline,
    ProviderError,
    ToolCall,
    node,
    redact,
)
from hosepipe.models import ReasoningDelta
from hosepipe.testing import Scripted
from tests.guards.routes import Observer

ADDRESS = "kim@example.org"
KEY = "sk-" + "a1B2" * 10


async def answer(text, *patterns):
    """The guarded answer, which is the same whole and a character at a time."""
    guards = [redact(pattern) for pattern in patterns]
    whole, cut = [await Pipe(Scripted(chunks), guards=guards).invoke("Hi") for chunks in ([text], list(text))]
    assert whole == cut
    return whole


def calling(work, *guards):
    return Pipe(Scripted([ToolCall("1", work.__name__, {})], "Done."), tools=[work], guards=guards)


async def returned(value):
    return await Pipe(Scripted("Hi"), transformation=lambda _: value, guards=[redact(EMAIL)]).invoke("Hi")


async def test_a_node_that_a_tool_calls_takes_and_gives_real_data():
    lookup = node(invoke=lambda address: {ADDRESS: f"Kim, {address}"}[address])

    async def find() -> str:
        return await lookup.invoke(ADDRESS)

    pipe = calling(find, redact(EMAIL))
    result = await pipe.run("Hi")
    assert pipe.provider.requests[1].messages[-1].parts[0].content == f"Kim, {ADDRESS}"
    assert result.messages[2].parts[0].content == "Kim, [redacted]"


async def test_a_float_is_no_card():
    @dataclass
    class Share:
        share: float

    pipe = Pipe(Scripted(list('{"share": 0.3333333333333333}')), output=Share, guards=[redact(CARD_NUMBER)])
    assert await pipe.invoke("Hi") == Share(1 / 3)


@pytest.mark.parametrize("key", ["xai-" + "aB3x" * 20, "sk-proj-" + "aB3_" * 500], ids=["xai", "long"])
async def test_a_key_is_hidden_whole(key):
    assert await answer(f"Use {key}.", API_KEY) == "Use [redacted]."


@pytest.mark.parametrize("write", [str, lambda value: f"{json.dumps(value)}\n{json.dumps(value)}"])
async def test_a_key_after_an_escaped_line_break(write):
    def read() -> str:
        return write({"file": "keys:\n" + KEY})

    result = await calling(read, redact(API_KEY)).run("Hi")
    assert result.messages[2].parts[0].content == write({"file": "keys:\n[redacted]"})


async def test_keys_that_become_equal_both_stay():
    assert await returned({"a@x.org": 1, "b@x.org": 2}) == {"[redacted]": 1, "[redacted] (2)": 2}


async def test_a_value_is_read_or_refused():
    assert await returned(deque([ADDRESS])) == deque(["[redacted]"])
    with pytest.raises(GuardRejected, match="cannot read"):
        await returned(object())


async def test_a_tools_error_is_guarded_in_the_log(caplog):
    def send() -> str:
        raise LimitExceeded(f"too much mail for {ADDRESS}")

    await calling(send, redact(EMAIL)).invoke("Hi")
    assert "too much mail for [redacted]" in caplog.text
    assert ADDRESS not in caplog.text


@pytest.mark.parametrize("prefix", ["sk", "SK"])
async def test_a_key_across_two_stretches_of_thinking(prefix):
    model = Scripted(
        [ReasoningDelta(0, f"Use {prefix}{KEY[2:30]}"), ReasoningDelta(1, f"{KEY[30:]} now"), "Hi"]
    )
    result = await Pipe(model, guards=[redact("SK", "sk"), redact(API_KEY)]).run("Hi")
    assert result.reasoning == "Use [redacted] now"


@pytest.mark.parametrize(
    ("pattern", "text"),
    [(r"\S+@\S+", "https://example.org/" + "a" * 300), (r"\w+@\w+", "没有空格" * 75)],
    ids=len,
)
async def test_long_harmless_text_passes(pattern, text):
    assert await answer(text, pattern) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (r"It's CORP\tom@x.org", r"It's CORP\[redacted]"),
        (r'{"user": "CORP\\tom@x.org"}', r'{"user": "CORP\\[redacted]"}'),
        (r'{"user": "To:\tom@x.org"}', r'{"user": "To:\t[redacted]"}'),
        (r"It's {'a': 'To:\nora@x.org'}", r"It's {'a': 'To:\n[redacted]'}"),
        ("?to=kim.lee@x.org&cc=tom&ann@x.org", "?to=[redacted]&cc=[redacted]"),
        ("From bounce-kim=example.com@lists.org", "From [redacted]"),
    ],
)
async def test_where_an_address_begins(text, shown):
    assert await answer(text, EMAIL) == shown


def two_turns(first, second, **options):
    def wait() -> str:
        return "done"

    return Pipe(Scripted([first, ToolCall("1", "wait", {})], second), tools=[wait], **options)


async def test_a_sentence_after_an_address_that_ends_a_turn_is_kept():
    pipe = two_turns(ADDRESS, "It is noon.", guards=[redact(EMAIL)])
    assert await pipe.invoke("Hi") == "[redacted]\n\nIt is noon."


async def test_only_the_end_of_an_inner_turn_joins_paragraphs():
    inner = two_turns(f"Use {KEY}\n\nThen ask kim@exa", "mple.org now.")
    pipe = Pipe(Scripted("Hi"), transformation=inner, guards=[redact(API_KEY), redact(EMAIL)])
    assert await pipe.invoke("Hi") == "Use [redacted]\n\nThen ask [redacted]\n\n now."


def on_one_line(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "rewrite",
    [
        str.upper,
        quote,
        quote_plus,
        on_one_line,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: html.escape(text).replace("\n", "<br />"),
        lambda text: text.replace("\n", "<BR>"),
        lambda text: text.replace("\n", "\n" + " " * 8),
        lambda text: text.replace("ask ", "ask\n"),
        lambda text: json.dumps(text.replace("\n\n", "</p>\n<p>")),
    ],
)
@pytest.mark.parametrize("place", [2, 6, 10, 13])
@pytest.mark.parametrize("size", [1, 100])
async def test_a_secret_across_inner_turns_is_hidden_after_a_node_has_rewritten_it(rewrite, place, size):
    def in_chunks(text):
        text = rewrite(text)
        yield from (text[at : at + size] for at in range(0, len(text), size))

    address = "zoëqq@xxwwv.qvz"
    inner = Pipeline(two_turns(f"So, ask {address[:place]}", f"{address[place:]}, 1"), in_chunks)
    pipe = Pipe(Scripted("Hi"), transformation=inner, guards=[redact(EMAIL, "HIDDEN")])
    async with pipe.stream("Hi") as reader:
        shown = await reader.concat()
    assert shown.endswith(rewrite("HIDDEN\n\n, 1").lstrip('"'))
    assert "zo" not in shown.lower()


async def around_two_turns(first, second, pattern, rewrite=str):
    """What a parent's guard releases of two rewritten turns, which is the same whole and by character."""

    def by_character(text):
        yield from text

    answers = set()
    for cut in ([], [by_character]):
        inner = Pipeline(two_turns(first, second), lambda text: rewrite(text), *cut)
        async with Pipe(Scripted("Hi"), transformation=inner, guards=[redact(pattern)]).stream(
            "Hi"
        ) as reader:
            answers.add(await reader.concat())
    (only,) = answers
    return only


@pytest.mark.parametrize(
    ("first", "second", "rewrite", "shown"),
    [
        ("y\u0131ld\u0131z@exa", "mple.org", str.upper, "[redacted]\n\n"),
        ("kim@weiß", "ßa.org", lambda text: on_one_line(text).upper(), "[redacted] "),
        ("ki", "m@example.org", lambda text: "to" + text, "[redacted]\n\n"),
        ("kim", "%40example.org", on_one_line, "[redacted] "),
    ],
)
async def test_an_inner_turns_end_is_found_in_any_spelling(first, second, rewrite, shown):
    assert await around_two_turns(first, second, EMAIL, rewrite) == shown


@pytest.mark.parametrize(
    ("first", "second", "pattern", "shown"),
    [
        ("Sure", "First ensure @app.route is set", EMAIL, "First ensure @app.route is set"),
        ("Sure", "First make sure @app.route is set", EMAIL, "First make sure @app.route is set"),
        ("Ok.", f"Keep this book. {ADDRESS} wrote it", EMAIL, "Keep this book. [redacted] wrote it"),
        ("Step\n1", "Card 4111 1111 1111 1111, paid", CARD_NUMBER, "Card [redacted], paid"),
    ],
)
async def test_words_that_resemble_an_inner_turns_end_stay_apart(first, second, pattern, shown):
    assert await around_two_turns(first, second, pattern) == f"{first}\n\n{shown}"


async def test_a_match_that_takes_in_a_rewritten_break_is_hidden_whole():
    shown = await around_two_turns("Ask Dr Ann", "Lee now", r"Dr(?: [A-Z][a-z]+)+", on_one_line)
    assert shown == "Ask [redacted]  now"


async def test_a_child_with_its_parents_guards_does_not_show_its_prompt():
    guards, observer = [redact(EMAIL)], Observer()
    pipe = Pipe(Scripted(ADDRESS), transformation=Pipe(Scripted("Hi"), guards=guards), guards=guards)
    await observer.watch(pipe, "events", 60)
    assert observer.seen["start", ("pipe", "transformation")] == ["[redacted]"]
    assert ADDRESS not in str(observer.seen)


@pytest.mark.parametrize("step", ["Ask kim@exa", ReasoningDelta(0, "Ask kim@exa")])
async def test_a_child_that_fails_inside_a_secret_does_not_show_the_first_half(step):
    child, observer = Pipe(Scripted([step, ProviderError("it broke")])), Observer()
    await observer.watch(Pipe(Scripted("Hi"), reasoning=child, guards=[redact(EMAIL)]), "events", 60)
    assert "'Ask '" in str(observer.seen["error", ("pipe", "reasoning")])
    assert "kim" not in str(observer.seen)


async def test_a_possible_match_across_very_many_stretches_is_refused():
    model = Scripted([ReasoningDelta(index, "a" * 100) for index in range(900)])
    with pytest.raises(GuardRejected, match="too many turns"):
        await Pipe(model, guards=[redact(r"\S+@\S+")]).invoke("Hi")
