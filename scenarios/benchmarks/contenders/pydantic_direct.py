"""Pydantic AI's model layer alone, with no agent around it."""

from pydantic_ai import ModelRequest, PartDeltaEvent, PartStartEvent
from pydantic_ai.direct import model_request_stream

from ..work import joined, staged, tapped
from .loops import run as run
from .pydantic_ai import model


async def _texts(events):
    async for event in events:
        if isinstance(event, PartDeltaEvent):
            yield event.delta.content_delta
        elif isinstance(event, PartStartEvent):
            yield event.part.content


async def chain(rig):
    chosen = model(rig)

    async def call(prompt):
        async with model_request_stream(chosen, [ModelRequest.user_text_prompt(prompt)]) as events:
            return await joined(staged(tapped(_texts(events), rig.taps), rig.load.size))

    return call
