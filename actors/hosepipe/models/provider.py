"""The provider protocol: a request goes in, and deltas come out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Coroutine, Mapping
from typing import Any, Self

from ..events import CallMetadata
from .call import ModelCall
from .deltas import Delta
from .request import Request


class Model(ABC):
    """What a pipe calls: a `Provider`, or a `Fallback` or `Limited` around providers.

    `async with` keeps connections open between calls. A model works without it too.
    """

    @abstractmethod
    async def attempt(self, call: ModelCall) -> None:
        """Make one attempt at `call`, writing to its output. Raises `ProviderError` if that fails."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        return None


class Provider(Model):
    """Turns a request into deltas. The engine adds assembly, retries, deadlines and guards."""

    #: Who serves the model, as traces name it: "openai", "aws.bedrock".
    vendor: str = "custom"
    #: The model that requests ask for.
    model: str = "unknown"

    @property
    def origin(self) -> str:
        """Providers with the same origin accept each other's reasoning signatures."""
        return f"{type(self).__name__}:{self.model}"

    @property
    def facts(self) -> Mapping[str, Any]:
        """Added to the `facts` of each model call. Traces export "guardrail_id". It must hold no secret."""
        return {}

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        """Send `request` once and yield its deltas, or raise `ProviderError`.

        One task drives the generator. When the call is stopped, the reason (`trio.Cancelled`, for one) is
        raised at the `yield`, so `async with` and `finally` close the response.
        """

    def stopped_as_asked(self, request: Request, metadata: CallMetadata) -> bool:
        """Whether an answer that ended early was stopped by a limit or guardrail that the caller set."""
        return metadata.stop_reason == "max_tokens" and request.max_tokens is not None

    def attempt(self, call: ModelCall) -> Coroutine[Any, Any, None]:
        return call.read(self)  # Awaiting it here would add a frame to the path of every chunk.
