import pytest

from hosepipe import (
    CachePoint,
    ConfigurationError,
    Document,
    Image,
    Message,
    Reasoning,
    ToolCall,
    ToolResult,
    dump_messages,
    load_messages,
)

HISTORY = [
    Message(
        "user",
        [
            "Ünï\u2028",
            Image(b"\x89"),
            Image(url="https://example.org/a.png"),
            Document(b"%", citations=True),
            CachePoint(),
        ],
    ),
    Message(
        "assistant",
        [Reasoning("hm", "sig", b"\0", {"k": [1]}, "origin"), ToolCall("1", "f", {"n": 1.5, "s": None})],
    ),
    Message("tool", [ToolResult("1", "", is_error=True)]),
]

FORMAT_1 = """{"version": 1, "messages": [
  {"role": "user", "parts": [{"type": "text", "text": "Ünï\\u2028"},
    {"type": "image", "data": "iQ==", "media_type": "image/png", "url": null},
    {"type": "image", "data": null, "media_type": "image/png", "url": "https://example.org/a.png"},
    {"type": "document", "data": "JQ==", "media_type": "application/pdf", "name": "document", "citations": true},
    {"type": "cache_point"}]},
  {"role": "assistant", "parts": [
    {"type": "reasoning", "text": "hm", "signature": "sig", "redacted": "AA==",
     "extra": {"k": [1]}, "origin": "origin"},
    {"type": "tool_call", "id": "1", "name": "f", "input": {"n": 1.5, "s": null}}]},
  {"role": "tool", "parts": [{"type": "tool_result", "call_id": "1", "content": "", "is_error": true}]}]}"""


def test_a_history_survives():
    assert load_messages(dump_messages(HISTORY)) == HISTORY


@pytest.mark.parametrize(
    "saved", [FORMAT_1, "\ufeff" + FORMAT_1, FORMAT_1.encode("utf-8-sig"), FORMAT_1.encode("utf-16")]
)
def test_format_1_opens_however_it_was_saved(saved):
    assert load_messages(saved) == HISTORY


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("{", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "JSON object"),
        ('{"version": 2, "messages": []}', "format 2"),
        ('{"version": 1, "messages": [{"role": "user"}]}', "parts"),
        ('{"version": 1, "messages": [{"role": "robot", "parts": []}]}', "role"),
        ('{"version": 1, "messages": [{"role": "user", "parts": [{"type": "video"}]}]}', "video"),
        ('{"version": 1, "messages": [{"role": "user", "parts": [{"type": "text", "text": null}]}]}', "text"),
    ],
    ids=range(8),
)
def test_bad_input_names_its_cause(saved, cause):
    with pytest.raises(ConfigurationError, match=cause):
        load_messages(saved)
