"""Pydantic AI's model layer alone, with no agent around it."""

from pydantic_ai import ModelRequest, ModelResponse, TextPart
from pydantic_ai.direct import model_request_stream

from .loops import run as run
from .pydantic_ai import model, texts


async def answer(rig):
    chosen, user = await model(rig), ModelRequest.user_text_prompt

    async def call(prompt):
        async with model_request_stream(chosen, prompt if rig.load.turns else [user(prompt)]) as events:
            return await rig.by_hand(texts(events))

    return rig.with_history(call, user, lambda text: ModelResponse([TextPart(text)]))
