"""Pipes, with their tools, children and guards, on real providers."""

import json
import re

import pytest
import trio
from attrs import frozen

from hosepipe import (
    AnswerIncomplete,
    Budget,
    CachePoint,
    Fallback,
    Limited,
    Message,
    Pipe,
    ProviderError,
    ValidationFailed,
)
from hosepipe.guards import EMAIL, redact
from hosepipe.testing import Scripted
from tests.support import cyclic_garbage

from . import wire
from .apis import ANTHROPIC, APIS, CHAT, CONVERSE, INVOKE, RESPONSES
from .server import Reply

GUARDRAIL = {"guardrailIdentifier": "g", "guardrailVersion": "1"}


def incomplete(reason):
    return wire.response(
        "incomplete", response={"status": "incomplete", "incomplete_details": {"reason": reason}}
    )


#: For each API, the ending at a token limit, the ending by a filter, and the provider's own way to set a limit.
ENDINGS = {
    CHAT: (
        wire.chunk("length") + wire.DONE,
        wire.chunk("content_filter") + wire.DONE,
        {"extra_body": {"max_tokens": 9}},
    ),
    RESPONSES: (
        incomplete("max_output_tokens"),
        incomplete("content_filter"),
        {"extra_body": {"max_output_tokens": 99}},
    ),
    CONVERSE: (
        wire.stop("max_tokens"),
        wire.stop("content_filtered"),
        {"extra_parameters": {"inferenceConfig": {"maxTokens": 9}}},
    ),
    INVOKE: (
        wire.claude_stop("max_tokens"),
        wire.claude_stop("refusal"),
        {"model_fields": {"max_tokens": 9}},
    ),
    ANTHROPIC: (
        wire.claude_ending("max_tokens"),
        wire.claude_ending("refusal"),
        {"extra_body": {"max_tokens": 9}},
    ),
}


@frozen
class City:
    name: str


def look() -> str:
    """Looks."""
    return "noon, says bob@example.com"


async def test_only_a_limit_that_the_caller_set_gives_half_an_answer(server, api):
    at_limit, filtered, own_limit = ENDINGS[api]
    server.replies([api.opening, api.text("Half"), at_limit])
    pipe = Pipe(Fallback(Scripted([ProviderError("down")]), api.provider(server.url)))
    with pytest.raises(AnswerIncomplete, match="token limit") as caught:
        await pipe.invoke("Hi")
    assert caught.value.partial.text == (await pipe.run("Hi")).text == "Half"
    assert await Pipe(api.provider(server.url), max_tokens=99).invoke("Hi") == "Half"
    assert await Pipe(api.provider(server.url, **own_limit)).invoke("Hi") == "Half"

    server.replies([api.opening, filtered])
    with pytest.raises(AnswerIncomplete, match=r"filter|refused"):
        await Pipe(api.provider(server.url), max_tokens=99).invoke("Hi")


@pytest.mark.parametrize(
    ("api", "ending"),
    [
        (CONVERSE, wire.stop("guardrail_intervened")),
        (INVOKE, wire.wrapped(type="message_stop", **{"amazon-bedrock-guardrailAction": "INTERVENED"})),
    ],
    ids=["converse", "invoke"],
)
async def test_the_callers_own_guardrail_is_no_error(server, api, ending):
    server.replies([api.opening, api.text("Blocked."), ending])
    assert await Pipe(api.provider(server.url, guardrail=GUARDRAIL)).invoke("Hi") == "Blocked."
    with pytest.raises(AnswerIncomplete):
        await Pipe(api.provider(server.url)).invoke("Hi")


@pytest.mark.parametrize("answer", ['{"response": 12', '{"response": 1.5e'])
async def test_half_a_wrapped_number_is_not_a_value(server, api, answer):
    server.replies([api.opening, *map(api.text, answer), ENDINGS[api][0]])
    with pytest.raises(ValidationFailed, match="max_tokens"):
        await Pipe(api.provider(server.url), output=float, max_tokens=99).invoke("Hi")


@pytest.mark.parametrize(
    ("answer", "kind", "value"),
    [
        ('Here: {"response": [{"name": "Oslo"}]} Enjoy!', list[City], [City("Oslo")]),
        ('Here: [\n{"response": "a"}]', list[dict[str, str]], [{"response": "a"}]),
        ('{"response": -1.5e3 }', float, -1500),
        ('{"response": "4"}', int, 4),
    ],
)
async def test_a_wrapper_is_found_after_prose_and_never_inside_the_value(server, answer, kind, value):
    server.replies(CHAT.answer(*answer))
    assert await Pipe(CHAT.provider(server.url, model="local"), output=kind).invoke("Hi") == value


async def test_previews_and_a_branch_see_the_declared_type(server, api):
    server.replies(
        api.answer('{"response": [{"na', 'me": []}]}'), api.answer('{"response": [{"name": "Os', 'lo"}]}')
    )
    provider = api.provider(server.url)
    pipe = Pipe(provider, output=list[City], branch=Pipe(provider, output=list[City]))
    async with pipe.previews("Hi") as previews:
        seen = [preview async for preview in previews]
    assert seen[-4:] == [[{"name": []}], [{"name": "Os"}], [{"name": "Oslo"}], [City("Oslo")]]
    assert "response" not in json.dumps(
        server.requests[1].json.get("messages") or server.requests[1].json["input"]
    )


def phases(*texts):
    """A Responses answer: commentary, and last the final answer."""
    for index, text in enumerate(texts):
        item = {
            "type": "message",
            "id": f"m{index}",
            "phase": "commentary" if index + 1 < len(texts) else "final_answer",
        }
        yield wire.response("output_item.added", output_index=index, item=item)
        yield from (wire.response("output_text.delta", output_index=index, delta=char) for char in text)
        yield wire.response("output_item.done", output_index=index, item=item)
    yield wire.completed()


@pytest.mark.parametrize("guards", [[], [redact(EMAIL)]], ids=["plain", "guarded"])
@pytest.mark.parametrize("remark", ["Looking.", 'See [1] and {"a": 2}.', "I will ask bob@example.com"])
async def test_commentary_is_no_part_of_a_structured_answer(server, guards, remark):
    server.replies(list(phases(remark, '{"response": [{"name": "Oslo"}]}')))
    pipe = Pipe(RESPONSES.provider(server.url), output=list[City], guards=guards)
    result = await pipe.run("Hi")
    assert (result.output, result.text) == ([City("Oslo")], '[{"name": "Oslo"}]')
    await pipe.run([*result.messages, Message("user", "More")])
    shown = remark.replace("bob@example.com", "[redacted]") if guards else remark
    assert [(item["phase"], item["content"]) for item in server.requests[1].json["input"][1:-1]] == [
        ("commentary", shown),
        ("final_answer", result.text),
    ]


async def test_commentary_stays_a_paragraph_in_a_history(server):
    server.replies(list(phases("Looking.", "It is noon.")))
    result = await Pipe(RESPONSES.provider(server.url)).run("Hi")
    assert result.messages[-1].text == result.text == "Looking.\n\nIt is noon."
    for length in range(len(result.text) + 1):
        cut = result.cut(length)
        assert "".join(turn.text for turn in cut.messages[1:]) == cut.text.rstrip("\n")
    for api in APIS.values():
        server.replies(api.answer("OK"))
        await Pipe(api.provider(server.url, model="claude-haiku-4-5")).run(
            [*result.messages, Message("user", "More")]
        )
        assert b"Looking.It" not in server.requests[-1].body


@pytest.mark.parametrize("guards", [[], [redact(EMAIL)]], ids=["plain", "guarded"])
async def test_a_snapshot_after_a_tool_call_has_the_paragraph_break(server, guards):
    server.replies(
        [CHAT.text("I will look."), wire.tool_chunk("{}", "look", id="a"), CHAT.ending],
        Reply([CHAT.text("It is noon now ")], then="hang"),
    )
    shown = ""
    with trio.fail_after(20):
        async with Pipe(CHAT.provider(server.url), tools=[look], guards=guards).stream("Hi") as reader:
            while "It is" not in shown:
                shown += await anext(reader)
    assert reader.snapshot().text == shown and shown.startswith("I will look.\n\nIt is")
    cut = reader.snapshot().cut(len("I will look.\n\nIt"))
    assert [turn.text for turn in cut.messages if turn.role == "assistant"] == ["I will look.", "It"]


@pytest.mark.parametrize("api", [CONVERSE, INVOKE, ANTHROPIC], ids=["converse", "invoke", "anthropic"])
async def test_a_cache_point_in_a_system_message_is_sent(run, server, api):
    await run(prompt=[Message("system", ["Rules", CachePoint()]), Message("user", "Hi")])
    assert server.requests[0].json["system"] in (
        [{"text": "Rules"}, {"cachePoint": {"type": "default"}}],
        [{"type": "text", "text": "Rules", "cache_control": {"type": "ephemeral"}}],
    )


def signed(signature):
    return wire.block(0, reasoningContent={"text": "Hm. "}) + wire.block(
        0, reasoningContent={"signature": signature}
    )


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, ["one", "two"]),
        ({"reasoning": lambda prompt: "A plan"}, []),
        ({"guards": [redact(EMAIL)]}, ["one"]),
    ],
    ids=["plain", "reasoning child", "guard"],
)
async def test_signed_thinking_goes_back_only_while_all_before_it_is_unchanged(server, options, kept):
    call = wire.tool_start(1, "a", "look") + wire.block(1, toolUse={"input": "{}"})
    server.replies([signed("one"), call, wire.stop("tool_use")], [signed("two"), *CONVERSE.answer("Noon.")])
    pipe = Pipe(CONVERSE.provider(server.url), tools=[look], **options)
    result = await pipe.run("Hi")
    await pipe.run([*result.messages, Message("user", "More")])
    _, in_loop, later = (re.findall(r'"signature": "(\w+)"', one.body.decode()) for one in server.requests)
    assert (in_loop, later) == (["one"], kept)


async def test_a_budget_spends_reasoning_that_is_counted_apart(server):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 512}
    usage["completion_tokens_details"] = {"reasoning_tokens": 500}
    server.replies([CHAT.text("OK"), wire.chunk("stop", usage), wire.DONE])
    budget = Budget(10_000)
    await Pipe(Limited(CHAT.provider(server.url), budget=budget)).invoke("Hi")
    assert budget.spent == 512


async def test_a_tool_gets_imperfect_arguments_in_their_one_reading(server):
    got = []

    def read(row: int, code: str, note: str, limit: int = 10) -> str:
        got.append((row, code, note, limit))
        return "read"

    pieces = ['{"row": "4", "code": "0042"', ', "note": "a\nb", "limit": null}']
    call = [
        wire.tool_chunk("{}", "read", id="a", index=0),
        *(wire.tool_chunk(one, index=0) for one in pieces),
    ]
    server.replies([*call, CHAT.ending], CHAT.answer("OK"))
    await Pipe(CHAT.provider(server.url), tools=[read]).invoke("Hi")
    assert got == [(4, "0042", "a\nb", 10)]


async def test_a_finished_call_leaves_nothing_for_the_garbage_collector(server, api):
    server.replies(api.answer("OK"), api.answer("OK"))
    pipe = Pipe(api.provider(server.url))
    assert await cyclic_garbage(lambda: pipe.invoke("Hi")) == []
