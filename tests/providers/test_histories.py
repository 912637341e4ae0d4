"""Any history that pipes produce becomes a request that the service accepts, with all that the user wrote."""

import base64
import itertools
import json
import random
import re

import pytest
from attrs import evolve

from hosepipe import (
    CachePoint,
    ConfigurationError,
    Document,
    HosepipeError,
    Image,
    Message,
    Pipe,
    ProviderError,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from hosepipe.events import dump_messages, load_messages
from hosepipe.models import ReasoningDelta, Report
from hosepipe.testing import Scripted
from hosepipe_providers import OpenAIChat
from tests.support import slow

from . import service_rules as rules
from .apis import ANTHROPIC, CHAT, CONVERSE, INVOKE, RESPONSES
from .sending import LLAMA, LOOK, NOVA, PIXTRAL, PNG, R1, sent, sent_to_host
from .service_rules import kinds
from .wire import CLAUDE, response

THINKING = {"thinking": {"type": "enabled", "budget_tokens": 2048}}
TARGETS = {
    "gpt on chat": (CHAT, "gpt-4o", {}, rules.openai_chat),
    "mistral on chat": (CHAT, "mistral-large-latest", {}, rules.mistral_chat),
    "gemini on chat": (CHAT, "gemini-3-flash", {}, rules.gemini_chat),
    "deepseek on chat": (CHAT, "deepseek-reasoner", {}, rules.deepseek_chat),
    "gpt on responses": (RESPONSES, "gpt-5", {}, rules.openai_responses),
    "claude on converse": (CONVERSE, CLAUDE, {}, rules.converse_claude),
    "thinking claude on converse": (CONVERSE, CLAUDE, {"model_fields": THINKING}, rules.converse_claude),
    "nova on converse": (CONVERSE, NOVA, {}, rules.converse_nova),
    "llama on converse": (CONVERSE, LLAMA, {}, rules.converse_llama),
    "pixtral on converse": (CONVERSE, PIXTRAL, {}, rules.converse_pixtral),
    "r1 on converse": (CONVERSE, R1, {}, rules.converse_r1),
    "claude on invoke": (INVOKE, CLAUDE, {}, rules.invoke_claude),
    "thinking claude": (ANTHROPIC, "claude-sonnet-4-5", {"extra_body": THINKING}, rules.claude_messages),
    "newest claude": (ANTHROPIC, "claude-opus-5-5", {}, rules.newest_claude),
}


def add(x: int = 0) -> str:
    """Adds one."""
    if x < 0:
        raise ValueError("negative")
    return str(x + 1) if x else ""


class Speaker(Scripted):
    """A scripted model that passes for another provider, so that its reasoning is sent there."""

    origin = "elsewhere"


class Conversation:
    """Plays a random conversation through real pipes. Everything that the user writes holds a numbered mark."""

    def __init__(self, seed, origin):
        self.random = random.Random(seed)
        self.origin = origin
        self.numbers = itertools.count()

    def mark(self):
        return f"mark{next(self.numbers):05}"

    def file(self):
        mark = self.mark().encode()
        return self.random.choice(
            [
                Image(PNG + mark),
                Document(b"%PDF" + mark),
                Document(mark, "text/csv", citations=self.random.random() < 0.5),
            ]
        )

    def user_turn(self):
        makers = [self.mark, self.mark, self.file, CachePoint, lambda: " "]
        return Message("user", [self.random.choice(makers)() for _ in range(self.random.randint(1, 4))])

    def script(self, request):
        pick, steps = self.random.choice, []
        if self.random.random() < 0.6:
            extra = {"id": "rs_1", "field": "reasoning_content"}
            steps += [ReasoningDelta(0, "hm", extra=extra), ReasoningDelta(0, signature="c2ln")]
        steps += pick([[], ["\n"], ["Let ", "me ", "see. "], ["Fine."]])
        for _ in range(pick([0, 0, 1, 2])):
            call_id = pick(["call_0", "call_0", "a.b:c|d", "x" * 70, f"id{next(self.numbers):07}"])
            arguments = pick([{"x": 1}, {"x": 0}, {"x": -1}, None])
            name = pick(["add", "add", "look", "no such.tool"])
            steps.append(ToolCall(call_id, name, arguments, None if arguments else '{"x'))
        if self.random.random() < 0.25:
            ending = pick([ProviderError("lost"), Report("max_tokens"), Report("content_filter")])
            steps = [*steps[: self.random.randint(0, len(steps))], ending]
        return steps

    async def answered(self, history):
        model = Speaker(self.script)
        model.origin = self.random.choice([self.origin, self.origin, "elsewhere"])
        pipe = Pipe(model, tools=[add, LOOK], retries=0, max_tool_rounds=3)
        try:
            async with pipe.stream(history) as reader:
                wanted = self.random.choice([1, 2, 99, 99, 99])
                async for _ in reader:
                    if not (wanted := wanted - 1):
                        break
        except HosepipeError:
            pass
        result = reader.snapshot()
        if self.random.random() < 0.2:
            result = result.cut(self.random.randint(0, len(result.text)))
        history = list(result.messages)
        calls = [part for turn in history[-2:] for part in turn.parts if isinstance(part, ToolCall)]
        for call in calls:
            if call.name == "look" and self.random.random() < 0.8:
                files = [self.file() for _ in range(self.random.randint(0, 2))]
                history.append(
                    Message("tool", ToolResult(call.id, "seen", self.random.random() < 0.2, files))
                )
        return history

    async def history(self):
        history = [Message("assistant", "Welcome!")] if self.random.random() < 0.2 else []
        for _ in range(self.random.randint(1, 4)):
            history = await self.answered([*history, self.user_turn()])
        history += [self.user_turn() for _ in range(self.random.choice([0, 1, 1, 2]))]
        start = self.random.choice([0, self.random.randrange(len(history))])
        return load_messages(dump_messages(history[start:]))


def marks_written(history):
    parts = [part for turn in history if turn.role == "user" for part in turn.parts]
    contents = (getattr(part, "text", None) or repr(getattr(part, "data", "")) for part in parts)
    return re.findall(r"mark\d{5}", " ".join(contents))


def marks_sent(value):
    """The marks in a body, in order, also those inside base64."""
    if isinstance(value, dict | list):
        return [
            mark
            for item in (value.values() if isinstance(value, dict) else value)
            for mark in marks_sent(item)
        ]
    text = str(value)
    if re.fullmatch(r"([A-Za-z0-9+/=]{4})+", encoded := text.rpartition("base64,")[2]):
        text += repr(base64.b64decode(encoded))
    return re.findall(r"mark\d{5}", text)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("histories", [15, slow(40)])
async def test_any_history_is_accepted_and_keeps_what_the_user_wrote(server, target, histories):
    api, model, options, check = TARGETS[target]
    server.replies(api.answer("OK"))
    async with api.provider(server.url, model=model, **options) as provider:
        for number in range(histories):
            conversation = Conversation(f"{target} {number}", provider.origin)
            history = await conversation.history()
            pick = conversation.random.choice
            pipe = Pipe(provider, system=pick([None, "Be brief"]), tools=pick([[], [add], [add]]), retries=0)
            try:
                assert await pipe.invoke(history) == "OK"
            except ConfigurationError as error:
                assert "blank" in str(error)
                assert not marks_written(history)
                continue
            body = server.requests[-1].json
            try:
                check(body)
                written = marks_written(history)
                assert [mark for mark in marks_sent(body) if mark in written] == written
            except AssertionError as error:
                error.add_note(f"history {number}: {history}\nbody: {json.dumps(body)}")
                raise
    assert len(server.requests) > histories * 0.8


@pytest.mark.parametrize(
    ("target", "capabilities"),
    [
        ("mistral on chat", {"tool_ids": ".+"}),
        ("mistral on chat", {"repeated_roles": True}),
        ("gemini on chat", {"tool_call_fields": {"extra_content": {"google": {"thought_signature": ""}}}}),
        ("claude on converse", {"no_cache_point_after": ()}),
        ("claude on converse", {"document_needs_text": False}),
        ("llama on converse", {"after_tool_result": ("text",)}),
        ("r1 on converse", {"reasoning": "all"}),
        ("newest claude", {"ends_with_assistant": "prefill", "thinks": "never"}),
    ],
)
async def test_the_histories_and_rules_catch_a_wrong_table(server, monkeypatch, target, capabilities):
    api, model, options, check = TARGETS[target]
    monkeypatch.setitem(TARGETS, target, (api, model, options | {"capabilities": capabilities}, check))
    with pytest.raises(AssertionError):
        await test_any_history_is_accepted_and_keeps_what_the_user_wrote(server, target, histories=40)


def used_tool(*after, result=None):
    calls = Message("assistant", ["I will look.", ToolCall("toolu_01", "look", {})])
    return [Message("user", "Hi"), calls, Message("tool", result or ToolResult("toolu_01", "seen")), *after]


async def test_a_greeting_is_kept_behind_an_opening_turn(server):
    body = await sent(
        server, CONVERSE, NOVA, [Message("assistant", "Welcome!"), Message("user", Document(b"%PDF"))]
    )
    assert [(turn["role"], kinds(turn)) for turn in body["messages"]] == [
        ("user", ["text"]),
        ("assistant", ["text"]),
        ("user", ["document", "text"]),
    ]


@pytest.mark.parametrize("api", [CHAT, RESPONSES, CONVERSE, INVOKE, ANTHROPIC])
async def test_a_result_whose_call_was_trimmed_away_is_left_out(run, server):
    await run(prompt=used_tool(Message("assistant", "Done"), Message("user", "Thanks"))[-3:], tools=[add])
    body = server.requests[0].body
    assert (b"seen" in body, b"Done" in body, b"Thanks" in body) == (False, True, True)


async def test_an_unknown_model_gets_the_plainest_history(server):
    history = used_tool(
        Message("user", ["One", CachePoint()]), Message("user", Document(b"Two", "text/plain"))
    )
    chat = await sent(server, CHAT, "unheard-of", history, tools=(LOOK,))
    assert [(turn["role"], turn["content"]) for turn in chat["messages"]][2:] == [
        ("tool", "seen"),
        ("assistant", "OK."),
        ("user", "One\n\ndocument:\nTwo"),
    ]
    converse = await sent(server, CONVERSE, "unheard-of", history, tools=(LOOK,))
    assert [kinds(turn) for turn in converse["messages"]][2:] == [["toolResult"], ["text"], ["text", "text"]]


async def test_new_tool_ids_do_not_change_as_the_history_grows(server):
    short = await sent(server, CHAT, "mistral-small", used_tool(), tools=(LOOK,))
    longer = await sent(server, CHAT, "mistral-small", used_tool() * 2, tools=(LOOK,))
    assert longer["messages"][:3] == short["messages"]
    assert longer["messages"][-1]["tool_call_id"] != short["messages"][-1]["tool_call_id"]


async def test_a_prefill_is_sent_only_to_a_model_that_continues_it(server):
    history = [Message("user", "Count"), Message("assistant", "One, ")]
    old, new = [
        await sent(server, ANTHROPIC, model, history) for model in ("claude-haiku-4-5", "claude-opus-4-6")
    ]
    assert [turn["content"][0]["text"] for turn in old["messages"]] == ["Count", "One,"]
    assert [turn["content"][0]["text"] for turn in new["messages"]] == ["Count", "One, ", "Continue."]


async def test_a_model_with_no_system_prompt_gets_it_in_the_first_turn(server):
    body = await sent(server, CONVERSE, "mistral.mixtral-8x7b-instruct-v0:1", system="Be brief")
    assert (body.get("system"), body["messages"][0]["content"]) == (
        None,
        [{"text": "Be brief"}, {"text": "Hi"}],
    )


async def test_phases_go_back_to_responses(server):
    said = [
        Text("Let me ", phase="commentary"),
        Text("see.", phase="commentary"),
        Text("4", phase="final_answer"),
    ]
    body = await sent(server, RESPONSES, "gpt-5.4", [Message("user", "Hi"), Message("assistant", said)])
    assert [(item["content"], item["phase"]) for item in body["input"][1:]] == [
        ("Let me see.", "commentary"),
        ("4", "final_answer"),
    ]


@pytest.mark.parametrize(
    ("data", "media_type"),
    [
        ("café".encode("utf-8-sig"), "text/plain"),
        ("café".encode("utf-16"), "Text/CSV"),
        ("café".encode("cp1252"), "text/plain"),
        ("café".encode("cp850"), "text/plain; charset=cp850"),
        ("café".encode(), "application/xml; charset=nonsense"),
    ],
)
async def test_a_text_file_is_read_as_it_was_saved(server, data, media_type):
    history = [Message("user", Document(data, media_type, "menu"))]
    assert (await sent(server, CHAT, "gpt", history))["messages"][0]["content"] == "menu:\ncafé"
    block = (await sent(server, CONVERSE, NOVA, history))["messages"][0]["content"][0]
    assert base64.b64decode(block["document"]["source"]["bytes"]).decode() == "café"


FILES = used_tool(result=ToolResult("toolu_01", "seen", attachments=[Image(PNG), Document(b"%PDF")]))


async def test_a_tools_files_stay_in_its_result_where_they_may(server):
    claude = await sent(server, ANTHROPIC, "claude-sonnet-4-5", FILES, tools=(LOOK,))
    assert kinds(claude["messages"][-1]["content"][0]) == ["text", "image", "document"]
    converse = await sent(server, CONVERSE, CLAUDE, FILES, tools=(LOOK,))
    assert kinds(converse["messages"][-1]["content"][0]["toolResult"]) == ["text", "image", "document"]
    responses = await sent(server, RESPONSES, "gpt-5", FILES, tools=(LOOK,))
    assert [part["type"] for part in responses["input"][-1]["output"]] == [
        "input_text",
        "input_image",
        "input_file",
    ]


async def test_a_tools_files_follow_its_result_elsewhere(server):
    *_, result, files = (await sent(server, CHAT, "gpt-4o", FILES, tools=(LOOK,)))["messages"]
    assert (result["role"], files["role"], kinds(files)) == ("tool", "user", ["text", "image_url", "file"])
    turn = (await sent(server, CONVERSE, NOVA, FILES, tools=(LOOK,)))["messages"][-1]
    assert kinds(turn) == ["toolResult", "text", "document"]
    assert kinds(turn["content"][0]["toolResult"]) == ["text", "image"]


async def test_the_latest_four_cache_points_stay(server):
    parts = [part for number in range(6) for part in (str(number), CachePoint())]
    body = await sent(server, CONVERSE, CLAUDE, [Message("user", parts)], system="S", cache_system=True)
    assert body["system"] == [{"text": "S"}, {"cachePoint": {"type": "default"}}]
    assert "".join(block.get("text", "|") for block in body["messages"][0]["content"]) == "0123|4|5|"


async def test_a_text_document_is_still_cached(server):
    history = [Message("user", [Document(b"long", "text/plain"), CachePoint(), "Sum it up"])]
    body = await sent(server, CONVERSE, CLAUDE, history)
    assert kinds(body["messages"][0]) == ["document", "text", "cachePoint", "text"]


@pytest.mark.parametrize(("model", "blocks"), [(CLAUDE, ["toolSpec", "cachePoint"]), (NOVA, ["toolSpec"])])
async def test_only_claude_takes_a_cache_point_among_its_tools(server, model, blocks):
    body = await sent(server, CONVERSE, model, [Message("user", [CachePoint(), "Hi"])], tools=(LOOK,))
    assert [next(iter(block)) for block in body["toolConfig"]["tools"]] == blocks


async def test_claude_is_cached_through_openrouter():
    url, model = "https://openrouter.ai/api/v1", "anthropic/claude-sonnet-4.5"
    body = await sent_to_host(OpenAIChat, url, model, used_tool(), system="S", tools=(LOOK,), cache=True)
    assert ["cache_control" in str(turn) for turn in body["messages"]] == [True, False, False, True]


async def test_a_tool_loop_that_began_without_thinking_ends_without_it(server):
    user, calls, results = used_tool()
    thought = evolve(calls, parts=[Reasoning("hm", "c2ln"), *calls.parts])
    for history, thinks in [([user, calls, results], False), ([user, thought, results], True)]:
        body = await sent(server, ANTHROPIC, "claude-sonnet-4-5", history, tools=(LOOK,), thinking="low")
        assert ("thinking" in body) == thinks


async def test_a_pipe_keeps_the_phase_for_its_next_turn(server):
    item = {"type": "message", "phase": "commentary"}
    added = response("output_item.added", output_index=9, item=item)
    server.replies([added, RESPONSES.text("Let me see."), RESPONSES.ending])
    pipe = Pipe(RESPONSES.provider(server.url))
    await pipe.run([*(await pipe.run("Hi")).messages, "Go on"])
    assert server.requests[1].json["input"][1]["phase"] == "commentary"
