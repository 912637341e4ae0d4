"""Pydantic AI's model layer alone, with no agent around it."""

from pydantic_ai import ModelRequest
from pydantic_ai.direct import model_request_stream

from .loops import run as run
from .pydantic_ai import model, texts


async def answer(rig):
    chosen = await model(rig)

    async def call(prompt):
        async with model_request_stream(chosen, [ModelRequest.user_text_prompt(prompt)]) as events:
            return await rig.by_hand(texts(events))

    return call
