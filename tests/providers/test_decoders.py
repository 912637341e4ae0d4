"""What holds for every decoder, on any input."""

import copy
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hosepipe import LimitExceeded, Pipe
from hosepipe.models import Delta
from hosepipe_providers import OpenAIChat

from . import wire
from .apis import ANTHROPIC, APIS, CHAT, CONVERSE, INVOKE, RESPONSES, decode

URL = "http://127.0.0.1:9"
ODD_VALUES = [None, True, -1, 1.5, float("inf"), "", "x", [], [None], ["x"], [[]], {}, {"x": 1}]
USAGE = {
    "prompt_tokens": 1,
    "prompt_tokens_details": {"cached_tokens": 1},
    "inputTokens": 1,
    "input_tokens": 1,
}
CHAT_DELTA = {
    "content": [{"type": "thinking", "thinking": [{"text": "a"}]}, {"type": "text", "text": "a"}],
    "reasoning": "a",
    "refusal": "a",
    "reasoning_details": [{"type": "reasoning.text", "text": "a", "index": 0}],
    "annotations": [{"url_citation": {"url": "a", "title": "a"}}],
    "tool_calls": [{"index": 0, "id": "a", "function": {"name": "a", "arguments": "{}"}}],
}
ITEMS = [
    {
        "type": "message",
        "id": "a",
        "content": [{"text": "a", "refusal": "a", "annotations": [{"file_id": "a"}]}],
    },
    {"type": "reasoning", "id": "b", "summary": [{"text": "a"}], "encrypted_content": "a"},
    {"type": "function_call", "call_id": "a", "name": "a", "arguments": "{}"},
]
BLOCK = {
    "text": "a",
    "toolUse": {"input": "a"},
    "reasoningContent": {"text": "a", "signature": "a", "redactedContent": "YQ=="},
    "citation": {"title": "a", "location": {"web": {"url": "a"}}, "sourceContent": [{"text": "a"}]},
}
TRACE = {"guardrail": {"outputAssessments": {"g": [{"wordPolicy": {"customWords": [{"match": "a"}]}}]}}}
EVENTS = [
    (
        CHAT,
        wire.sse,
        {"model": "a", "choices": [{"delta": CHAT_DELTA, "finish_reason": "stop"}], "usage": USAGE},
    ),
    (
        CHAT,
        wire.sse,
        {
            "choices": [{"finish_reason": "stop", "native_finish_reason": "a", "usage": USAGE}],
            "usage": USAGE | {"total_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 1}},
            "citations": ["a"],
            "search_results": [{"url": "a", "title": "a"}],
        },
    ),
    (CHAT, wire.sse, {"error": {"metadata": {"raw": {"message": "a"}}}}),
    (CHAT, wire.sse, {"error": {"message": "a", "code": 429, "type": "a"}}),
    (
        RESPONSES,
        wire.sse,
        {"type": "response.output_text.delta", "output_index": 0, "item_id": "a", "delta": "a"},
    ),
    (
        RESPONSES,
        wire.sse,
        {"type": "response.completed", "response": {"output": ITEMS, "usage": USAGE, "status": "a"}},
    ),
    (
        CONVERSE,
        lambda event: wire.frame("contentBlockDelta", **event),
        {"contentBlockIndex": 0, "delta": BLOCK},
    ),
    (CONVERSE, lambda event: wire.frame("metadata", **event), {"usage": USAGE, "trace": TRACE}),
    (
        INVOKE,
        lambda event: wire.wrapped(**event),
        {"type": "message_delta", "delta": {"stop_reason": "a"}, "usage": USAGE},
    ),
]


def mutations(value):
    """`value` with each of its members replaced in turn, at any depth."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        for replacement in [*ODD_VALUES, *mutations(value[key])]:
            mutated = copy.copy(value)
            mutated[key] = replacement
            yield mutated


@pytest.mark.parametrize(("api", "encode", "event"), EVENTS)
def test_a_wrong_type_anywhere_gives_sound_deltas_or_a_typed_error(api, encode, event):
    for mutated in mutations(event):
        for delta in decode(api.provider(URL), [encode(mutated)]):
            assert isinstance(delta, Delta | tuple)
            assert isinstance(getattr(delta, "index", 0), int) or isinstance(delta, str | tuple)
            for name in ("text", "arguments", "signature", "id", "name", "model", "raw_stop_reason"):
                assert isinstance(getattr(delta, name, None), str | None)


@pytest.mark.parametrize("name", APIS)
@given(data=st.data())
def test_damaged_bytes_decode_the_same_wherever_they_are_cut(name, data):
    api = APIS[name]
    body = b"".join([api.keep_alive, *api.answer("a", "é😀" * 9)])
    start, end, cut = (data.draw(st.integers(0, len(body))) for _ in range(3))
    body = body[:start] + data.draw(st.binary(max_size=3) | st.sampled_from([b"\r", b"\r\n"])) + body[end:]
    provider, limit = api.provider(URL), data.draw(st.sampled_from([200, 2**24]))
    assert decode(provider, [body[:cut], body[cut:]], limit) == decode(provider, [body], limit)


def test_keep_alives_and_openings_give_no_delta(api):
    assert decode(api.provider(URL), [api.opening, api.keep_alive]) == []


@pytest.mark.parametrize("piece", [b"data: xxxx", b"data: x\n", b"{x\n"])
def test_an_event_that_never_ends_meets_the_limit(piece):
    ((error, _),) = decode(CHAT.provider(URL), [piece] * 1000, max_frame_bytes=500)
    assert error is LimitExceeded


async def test_characters_split_between_reads_and_between_deltas(api, run):
    body = b"".join(api.answer("é", "\ud83d", "\ude00", "\ud83d"))
    if api in (CHAT, RESPONSES, ANTHROPIC):
        body = body.replace(b"\\u00e9", "é".encode())
    assert (await run(*(bytes([byte]) for byte in body))).text == "é😀\ufffd"


@pytest.mark.parametrize("api", [CHAT, CONVERSE], ids=["chat", "converse"])
async def test_long_tool_arguments_one_character_at_a_time(api, run):
    text = "".join(random.Random(0).choices('a"\\{}', k=50_000))
    arguments = json.dumps({"text": text})
    if api is CHAT:
        opening, pieces = (
            wire.tool_chunk("", "f", id="a"),
            {char: wire.tool_chunk(char) for char in set(arguments)},
        )
    else:
        opening, pieces = (
            wire.tool_start(0, "a", "f"),
            {char: wire.block(0, toolUse={"input": char}) for char in set(arguments)},
        )
    result = await run(opening, b"".join(map(pieces.get, arguments)), api.ending)
    assert result.metadata.tool_use[0].input == {"text": text}


BLOCKS = {
    "converse": (
        lambda index, text: wire.block(index, text=text),
        lambda index: wire.frame("contentBlockStop", contentBlockIndex=index),
    ),
    "invoke": (
        lambda index, text: wire.claude_delta(index, "text_delta", text=text),
        lambda index: wire.wrapped(type="content_block_stop", index=index),
    ),
    "anthropic": (
        lambda index, text: wire.claude_event(
            "content_block_delta", index=index, delta={"type": "text_delta", "text": text}
        ),
        lambda index: wire.claude_event("content_block_stop", index=index),
    ),
    "responses": (
        lambda index, text: wire.response("output_text.delta", output_index=index, delta=text),
        lambda index: wire.response("output_item.done", output_index=index, item={"type": "message"}),
    ),
}


@pytest.mark.parametrize("name", BLOCKS)
async def test_interleaved_text_blocks_have_one_order_everywhere(server, name):
    api, (text, _) = APIS[name], BLOCKS[name]
    server.replies([text(0, "a"), text(2, "!"), text(1, "X"), text(0, "b"), api.ending])
    async with Pipe(api.provider(server.url)).stream("Hi") as reader:
        chunks = [chunk async for chunk in reader]
    result = reader.snapshot()
    assert "".join(chunks) == result.text == result.messages[-1].text == "abX!"


@pytest.mark.parametrize("name", BLOCKS)
def test_a_text_block_waits_only_until_the_one_before_it_ends(name):
    text, end = BLOCKS[name]
    decoder = APIS[name].provider(URL).decoder(2**24)
    events = [text(0, "a"), text(1, "b"), end(1), text(2, "c"), end(0), text(2, "d"), end(2), text(3, "e")]
    shown = ["".join(delta for delta in decoder.feed(event) if isinstance(delta, str)) for event in events]
    assert shown == ["a", "", "", "", "bc", "d", "", "e"]


def test_text_that_waits_for_another_block_meets_the_limit():
    events = [wire.block(0, text="a"), *[wire.block(1, text="b")] * 500]
    assert decode(CONVERSE.provider(URL), events, max_frame_bytes=500)[-1][0] is LimitExceeded


@pytest.mark.parametrize("space", [b" ", b"\t", b"\x0b", b"\x0c"])
@pytest.mark.parametrize("size", [1, 1000])
def test_white_space_after_an_events_data_is_ignored_wherever_it_is_cut(space, size):
    body = b'data: {"choices": [{"delta": {"content": "Hi"}}]}' + space + b"\n\n"
    decoder = OpenAIChat("m").decoder(1000)
    deltas = [delta for at in range(0, len(body), size) for delta in decoder.feed(body[at : at + size])]
    assert [delta for delta in deltas if isinstance(delta, str)] == ["Hi"]
