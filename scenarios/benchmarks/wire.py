"""The events of each provider, with the fields and sizes that the real services send."""

import json
import struct
from base64 import b64encode
from zlib import crc32


def _json(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


class Chat:
    path, content_type = b"/chat/completions", b"text/event-stream"

    def _event(self, choices, usage=None):
        fixed = {"id": "chatcmpl-" + "a" * 29, "object": "chat.completion.chunk", "created": 1750000000}
        fixed |= {"model": "bench", "system_fingerprint": "fp_0123456789"}
        return b"data: %s\n\n" % _json(fixed | {"choices": choices, "usage": usage})

    def _delta(self, delta, reason=None):
        return self._event([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}])

    def opening(self):
        return [self._delta({"role": "assistant", "content": ""})]

    def text(self, text):
        return self._delta({"content": text})

    def tool_call(self):
        function = {"name": "add", "arguments": '{"a":20,"b":22}'}
        return self._delta(
            {"tool_calls": [{"index": 0, "id": "c1", "type": "function", "function": function}]}
        )

    def closing(self, whole, reason="stop"):
        usage = {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}
        return [self._delta({}, reason), self._event([], usage), b"data: [DONE]\n\n"]


class Responses:
    path, content_type = b"/responses", b"text/event-stream"
    _ID = "msg_" + "a" * 48

    def _event(self, kind, **fields):
        event = {"type": f"response.{kind}", "sequence_number": 1, **fields}
        return b"event: response.%s\ndata: %s\n\n" % (kind.encode(), _json(event))

    def _of_part(self, kind, **fields):
        return self._event(kind, item_id=self._ID, output_index=0, content_index=0, **fields)

    def _response(self, status, output, usage=None):
        fixed = {"id": "resp_1", "object": "response", "created_at": 1750000000, "model": "bench"}
        fixed |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return fixed | {"status": status, "output": output, "usage": usage}

    def _item(self, status, content):
        return {"id": self._ID, "type": "message", "role": "assistant", "status": status, "content": content}

    def _part(self, text):
        return {"type": "output_text", "text": text, "annotations": []}

    def opening(self):
        return [
            self._event("created", response=self._response("in_progress", [])),
            self._event("output_item.added", output_index=0, item=self._item("in_progress", [])),
            self._of_part("content_part.added", part=self._part("")),
        ]

    def text(self, text):
        return self._of_part("output_text.delta", delta=text, logprobs=[])

    def closing(self, whole):
        item = self._item("completed", [self._part(whole)])
        usage = {"input_tokens": 9, "output_tokens": 9, "total_tokens": 18}
        usage |= {
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        return [
            self._of_part("output_text.done", text=whole, logprobs=[]),
            self._of_part("content_part.done", part=self._part(whole)),
            self._event("output_item.done", output_index=0, item=item),
            self._event("completed", response=self._response("completed", [item], usage)),
        ]


def _frame(kind, **payload):
    headers = {
        b":event-type": kind.encode(),
        b":content-type": b"application/json",
        b":message-type": b"event",
    }
    head = b"".join(b"%c%s\x07%s%s" % (len(k), k, len(v).to_bytes(2), v) for k, v in headers.items())
    body = _json(payload | {"p": "abcdefghijklmnopqrstuvwxyz"})
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message = prelude + crc32(prelude).to_bytes(4) + head + body
    return message + crc32(message).to_bytes(4)


class Converse:
    path, content_type = b"/converse-stream", b"application/vnd.amazon.eventstream"

    def opening(self):
        return [_frame("messageStart", role="assistant")]

    def text(self, text):
        return _frame("contentBlockDelta", contentBlockIndex=0, delta={"text": text})

    def closing(self, whole):
        usage = {"inputTokens": 9, "outputTokens": 9, "totalTokens": 18}
        return [
            _frame("contentBlockStop", contentBlockIndex=0),
            _frame("messageStop", stopReason="end_turn"),
            _frame("metadata", usage=usage, metrics={"latencyMs": 9}),
        ]


class Invoke:
    """InvokeModelWithResponseStream, for an Anthropic model."""

    path, content_type = b"/invoke-with-response-stream", Converse.content_type

    def _event(self, kind, **fields):
        return _frame("chunk", bytes=b64encode(_json({"type": kind, **fields})).decode())

    def opening(self):
        message = {"id": "msg_1", "role": "assistant", "model": "bench", "usage": {"input_tokens": 9}}
        return [
            self._event("message_start", message=message),
            self._event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        ]

    def text(self, text):
        return self._event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})

    def closing(self, whole):
        end = {"stop_reason": "end_turn", "stop_sequence": None}
        return [
            self._event("content_block_stop", index=0),
            self._event("message_delta", delta=end, usage={"output_tokens": 9}),
            self._event("message_stop"),
        ]


FORMATS = {"chat": Chat(), "responses": Responses(), "converse": Converse(), "invoke": Invoke()}
BEDROCK_MODEL = "anthropic.claude-3-5-sonnet-20241022-v2:0"
