"""Trying other models when one fails."""

from __future__ import annotations

from contextlib import AsyncExitStack
from typing import Self

from ..errors import ConfigurationError, ProviderError
from ..runs import logger
from .call import ModelCall
from .provider import Model


def check_model(model: object) -> Model:
    if not isinstance(model, Model):
        raise ConfigurationError(
            f"expected a provider, such as OpenAIChat('gpt-5') or Scripted, not {model!r}"
        )
    return model


class Fallback(Model):
    """Tries each model in turn, as long as nothing has been delivered. A retry starts again from the first."""

    def __init__(self, first: Model, *others: Model) -> None:
        self.models = tuple(map(check_model, (first, *others)))
        self._entered: list[AsyncExitStack] = []

    async def attempt(self, call: ModelCall) -> None:
        for position, model in enumerate(self.models, 1):
            try:
                return await model.attempt(call)
            except ProviderError as error:
                if call.delivered or position == len(self.models):
                    raise
                logger.warning("%s: falling back after %r", call.run.label, error)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for model in self.models:
                await stack.enter_async_context(model)
            self._entered.append(stack.pop_all())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._entered.pop().aclose()
