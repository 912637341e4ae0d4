"""The provider protocol: a request goes in, and deltas come out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Self

from attrs import evolve, field, frozen

from ..events import Message, Part, Reasoning, ToolCall
from .deltas import Delta

if TYPE_CHECKING:
    from .call import ModelCall


@frozen
class ToolDefinition:
    """A tool as the model sees it. `parameters` is the JSON Schema of its arguments."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = field(factory=lambda: {"type": "object", "properties": {}})


@frozen
class OutputSchema:
    """The JSON Schema of the answer. `strict` means that every object is closed and every field required."""

    name: str
    schema: dict[str, Any]
    strict: bool = False


@frozen
class Request:
    """One model call. System turns are already folded into `system`."""

    messages: tuple[Message, ...]
    system: str | None = None
    tools: tuple[ToolDefinition, ...] = ()
    output: OutputSchema | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    max_frame_bytes: int = 16 * 2**20

    def schemas_revision(self) -> str | None:
        """A short digest that changes whenever the tool or output schemas do."""
        if not (self.tools or self.output):
            return None
        return sha256(repr((self.tools, self.output)).encode()).hexdigest()[:16]

    def for_origin(self, origin: str) -> Request:
        """This request without the reasoning and opaque fields that another provider made."""

        def foreign(part: Part) -> bool:
            return isinstance(part, (Reasoning, ToolCall)) and part.origin not in (None, origin)

        def own(message: Message) -> list[Part]:
            return [
                evolve(part, extra=None) if isinstance(part, ToolCall) and foreign(part) else part
                for part in message.parts
                if not (isinstance(part, Reasoning) and foreign(part))
            ]

        if not any(foreign(part) for message in self.messages for part in message.parts):
            return self
        turns = (Message(message.role, own(message)) for message in self.messages)
        return evolve(self, messages=tuple(turn for turn in turns if turn.parts))


class Model(ABC):
    """What a pipe calls: a `Provider`, or a `Fallback` or `Limited` around providers.

    `async with` keeps connections open between calls. A model works without it too.
    """

    @abstractmethod
    async def attempt(self, call: ModelCall) -> None:
        """Try once to answer `call`."""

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

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        """Send `request` once and yield its deltas, or raise `ProviderError`.

        One task drives the generator. When the call is stopped, the reason (`trio.Cancelled`, for one) is
        raised at the `yield`, so `async with` and `finally` close the response.
        """

    async def attempt(self, call: ModelCall) -> None:
        await call.read(self)
