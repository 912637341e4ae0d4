"""Builds each model family's own request body. The chat families start from the Converse form."""

from __future__ import annotations

import json
import re

from hosepipe import CachePoint, ConfigurationError, Reasoning, Text
from hosepipe.models import Request

from ..bodies import Json, base64_text, present
from .converse_request import converse_parameters, with_schema_in_prompt

# Anthropic requires a limit. This is the largest that all its models accept.
_ANTHROPIC_MAX_TOKENS = 4096


def nova_body(model: str, request: Request) -> Json:
    return {"schemaVersion": "messages-v1", **converse_parameters(with_schema_in_prompt(request))}


def anthropic_body(model: str, request: Request) -> Json:
    converse = converse_parameters(request)
    native_output = request.output if "outputConfig" in converse else None
    return present(
        anthropic_version="bedrock-2023-05-31",
        system=_anthropic_blocks(converse.get("system", [])),
        messages=[turn | {"content": _anthropic_blocks(turn["content"])} for turn in converse["messages"]],
        tools=_anthropic_blocks(converse.get("toolConfig", {}).get("tools", [])),
        output_config=native_output and {"format": {"type": "json_schema", "schema": native_output.schema}},
        max_tokens=request.max_tokens or _ANTHROPIC_MAX_TOKENS,
        temperature=request.temperature,
    )


def _anthropic_blocks(blocks: list[Json]) -> list[Json]:
    converted: list[Json] = []
    for block in blocks:
        if "cachePoint" in block:
            converted[-1]["cache_control"] = {"type": "ephemeral"}
        else:
            converted.append(_anthropic_block(block))
    return converted


def _anthropic_block(block: Json) -> Json:
    match block:
        case {"text": text}:
            return {"type": "text", "text": text}
        case {"image": {"format": kind, "source": {"bytes": data}}}:
            return {"type": "image", "source": _base64_source(f"image/{kind}", data)}
        case {"document": {"format": "pdf" | "txt" | "md" | "csv" | "html"} as document}:
            fields = present(title=document["name"], citations=document.get("citations"))
            return {"type": "document", "source": _document_source(document), **fields}
        case {"reasoningContent": {"redactedContent": data}}:
            return {"type": "redacted_thinking", "data": data.decode()}
        case {"reasoningContent": {"reasoningText": thought}}:
            return {
                "type": "thinking",
                "thinking": thought["text"],
                "signature": thought.get("signature", ""),
            }
        case {"toolSpec": tool}:
            schema = tool["inputSchema"]["json"]
            return present(name=tool["name"], description=tool.get("description"), input_schema=schema)
        case {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}:
            return {"type": "tool_use", "id": _anthropic_id(call_id), "name": name, "input": arguments}
        case {"toolResult": result}:
            return {
                "type": "tool_result",
                "tool_use_id": _anthropic_id(result["toolUseId"]),
                "content": result["content"][0]["text"],
                "is_error": "status" in result,
            }
    raise ConfigurationError(
        "BedrockInvoke sends Claude no Office documents or S3 images; use BedrockConverse"
    )


def _anthropic_id(call_id: str) -> str:
    return re.sub("[.:]", "_", call_id)


def _base64_source(media_type: str, data: bytes) -> Json:
    return {"type": "base64", "media_type": media_type, "data": base64_text(data)}


def _document_source(document: Json) -> Json:
    source = document["source"]
    if document["format"] == "pdf":
        return _base64_source("application/pdf", source["bytes"])
    text = source["text"] if "text" in source else source["bytes"].decode(errors="replace")
    return {"type": "text", "media_type": "text/plain", "data": text}


def _text_turns(request: Request, markup: str) -> list[tuple[str, str]]:
    """Roles and texts for a model that takes one string. A space breaks up `markup`, so no turn is forged."""
    parts = (part for message in request.messages for part in message.parts)
    if request.tools or not all(isinstance(part, Text | Reasoning | CachePoint) for part in parts):
        raise ConfigurationError(
            "BedrockInvoke sends this model only text; use BedrockConverse for tools and files"
        )
    system = with_schema_in_prompt(request).system
    turns = [("system", system)] if system else []
    turns += [(message.role, message.text) for message in request.messages]
    return [(role, re.sub(markup, r"\g<0> ", text)) for role, text in turns]


def llama_body(model: str, request: Request) -> Json:
    prompt = _llama2_prompt(request) if "llama2" in model else _llama_prompt(request, "llama4" in model)
    return present(prompt=prompt, max_gen_len=request.max_tokens, temperature=request.temperature)


def _llama_prompt(request: Request, is_llama4: bool) -> str:
    if is_llama4:
        header, end = "<|header_start|>{}<|header_end|>\n\n", "<|eot|>"
    else:
        header, end = "<|start_header_id|>{}<|end_header_id|>\n\n", "<|eot_id|>"
    turns = (header.format(role) + text + end for role, text in _text_turns(request, r"<(?=\|\w+\|>)"))
    return f"<|begin_of_text|>{''.join(turns)}{header.format('assistant')}"


def _llama2_prompt(request: Request) -> str:
    forms = {"system": "<<SYS>>\n{}\n<</SYS>>\n\n", "assistant": " [/INST] {} </s><s>[INST] "}
    turns = _text_turns(request, r"\[(?=/?INST\])|<(?=/?(s|SYS)>)")
    return f"<s>[INST] {''.join(forms.get(role, '{}').format(text) for role, text in turns)} [/INST]"


def titan_body(model: str, request: Request) -> Json:
    speakers = {"system": "", "assistant": "Bot: "}
    turns = (
        f"{speakers.get(role, 'User: ')}{text}\n" for role, text in _text_turns(request, r"\n(User|Bot)(?=:)")
    )
    settings = present(maxTokenCount=request.max_tokens, temperature=request.temperature)
    return present(inputText="".join(turns) + "Bot:", textGenerationConfig=settings)


def encode(body: Json) -> bytes:
    try:
        return json.dumps(body, default=base64_text, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"the request is not JSON: {error}") from error
