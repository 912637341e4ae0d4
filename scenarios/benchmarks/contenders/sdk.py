"""A floor: the providers' own SDKs. OpenAI's typed stream on asyncio, and boto3 in a thread for each stream."""

import asyncio
import json

from ..wire import BEDROCK_MODEL
from .loops import bedrock_client
from .loops import run as run


async def _chat(client, prompt):
    messages = [{"role": "user", "content": prompt}]
    async for event in await client.chat.completions.create(model="bench", messages=messages, stream=True):
        if event.choices and (text := event.choices[0].delta.content):
            yield text


async def _responses(client, prompt):
    async for event in await client.responses.create(model="bench", input=prompt, stream=True):
        if event.type == "response.output_text.delta":
            yield event.delta


def _converse(client, prompt):
    messages = [{"role": "user", "content": [{"text": prompt}]}]
    for event in client.converse_stream(modelId=BEDROCK_MODEL, messages=messages)["stream"]:
        if "contentBlockDelta" in event:
            yield event["contentBlockDelta"]["delta"]["text"]


def _invoke(client, prompt):
    body = json.dumps({"messages": [{"role": "user", "content": prompt}]})
    for frame in client.invoke_model_with_response_stream(modelId=BEDROCK_MODEL, body=body)["body"]:
        event = json.loads(frame["chunk"]["bytes"])
        if event["type"] == "content_block_delta":
            yield event["delta"]["text"]


async def answer(rig):
    if ask := {"chat": _chat, "responses": _responses}.get(rig.load.model):
        from openai import AsyncOpenAI

        client = await rig.stack.enter_async_context(AsyncOpenAI(base_url=rig.url))
        return lambda prompt: rig.by_hand(ask(client, prompt))
    client, ask = bedrock_client(rig), _converse if rig.load.model == "converse" else _invoke

    def read(prompt):
        chunks = []
        for chunk in ask(client, prompt):
            chunks.append(chunk)
            for tap in rig.taps:
                tap.hear(chunk)
        return "".join(chunks)

    return lambda prompt: asyncio.to_thread(read, prompt)
