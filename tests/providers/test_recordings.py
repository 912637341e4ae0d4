"""Real response bodies, which are kept outside the project."""

import json
import random
from pathlib import Path

import pytest

from hosepipe import Pipe, ProviderError, Reasoning

from .apis import CHAT, CONVERSE, INVOKE, RESPONSES, decode

RECORDINGS = Path(__file__).parents[3] / "shared" / "recordings"
FILES = sorted(path for path in RECORDINGS.glob("*/*") if path.suffix in (".sse", ".eventstream"))
APIS = {
    "openai-chat": CHAT,
    "openai-responses": RESPONSES,
    "bedrock-converse": CONVERSE,
    "bedrock-invoke": INVOKE,
}
MODELS = {
    "meta-llama": "meta.llama3-8b-instruct-v1:0",
    "nova-guardrail": "amazon.nova-lite-v1:0",
    "titan": "amazon.titan-text-express-v1",
}
absent = pytest.param(None, marks=pytest.mark.skip(reason="../shared/recordings is absent"))
pytestmark = pytest.mark.parametrize(
    "path", FILES or [absent], ids=lambda path: path and f"{path.parent.name}/{path.stem}"
)


def provider_for(path, url):
    return APIS[path.parent.name].provider(
        url, **({"model": MODELS[path.stem]} if path.stem in MODELS else {})
    )


def cut_at_random(body, seed):
    cuts = sorted(random.Random(seed).sample(range(len(body)), 40))
    return [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def calls(tool_calls):
    return [
        {"id": call.id, "name": call.name, "arguments": call.input}
        | ({} if call.complete else {"raw_arguments": call.raw_input})
        for call in tool_calls
    ]


async def test_gives_the_expected_result(server, path):
    expected = json.loads(path.with_suffix(".expected.json").read_bytes())
    server.replies(cut_at_random(path.read_bytes(), 0))
    pipe = Pipe(provider_for(path, server.url), retries=0)
    if expected["error"]:
        with pytest.raises(ProviderError) as caught:
            await pipe.run("Hi")
        assert expected["error"] in str(caught.value)
        assert not caught.value.retryable
        result = caught.value.partial
    else:
        result = await pipe.run("Hi")
        cached = expected.get("cache_read_tokens", 0) + expected.get("cache_write_tokens", 0)
        assert result.metadata.usage.input_tokens == expected["input_tokens"] + cached
        assert result.metadata.usage.output_tokens == expected["output_tokens"]

    metadata = result.metadata
    assert (result.text, result.reasoning) == (expected["text"], expected["reasoning"])
    assert metadata.raw_stop_reason == expected["stop_reason"]
    assert metadata.stop_reason != "other"
    assert metadata.refusal == expected.get("refusal")
    assert calls(metadata.tool_use) == expected["tool_calls"]
    assert [
        (cited.title, cited.text, cited.location.start, cited.location.end) for cited in metadata.citations
    ] == [
        (cited["title"], cited["sourceContent"][0]["text"], place["start"], place["end"])
        for cited in expected.get("citations", [])
        for place in cited["location"].values()
    ]
    thoughts = [part for turn in result.messages for part in turn.parts if isinstance(part, Reasoning)]
    assert sum(bool(thought.redacted) for thought in thoughts) == expected.get("redacted_reasoning_blocks", 0)
    extras = {
        "server_tool_calls": calls(metadata.server_tool_use),
        "reasoning_signature": thoughts and thoughts[0].signature,
        "cache_write_tokens": metadata.usage.cache_write_input_tokens,
        "guardrail_trace": metadata.guard_assessments and metadata.guard_assessments[0].trace,
        "incomplete_reason": metadata.stop_reason == "max_tokens" and "max_output_tokens",
    }
    for name in extras.keys() & expected.keys():
        assert extras[name] == expected[name]


def test_gives_the_same_deltas_wherever_it_is_cut(path):
    provider, body = provider_for(path, "http://127.0.0.1:9"), path.read_bytes()
    whole = decode(provider, [body])
    assert decode(provider, [body[at : at + 1] for at in range(len(body))]) == whole
    for seed in range(20):
        assert decode(provider, cut_at_random(body, seed)) == whole
