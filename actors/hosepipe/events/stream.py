"""The typed events of `Runnable.events`. Each has the path of the run that it came from."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from attrs import frozen

from .messages import ToolCall, ToolResult
from .results import CallMetadata, Outcome, Result

Path: TypeAlias = tuple[str, ...]
Role: TypeAlias = Literal["model", "reasoning", "validator", "transformation", "branch"]


@frozen
class Started:
    """A pipe, graph, node or tool began."""

    path: Path
    kind: str


@frozen
class TextDelta:
    """A piece of text from a model or a child. It may belong to a draft."""

    path: Path
    role: Role
    text: str

    @property
    def nbytes(self) -> int:
        return len(self.text)


@frozen
class ModelFinished:
    """One model call ended."""

    path: Path
    metadata: CallMetadata


@frozen
class ToolCalled:
    """The model asked for a tool."""

    path: Path
    call: ToolCall


@frozen
class ToolReturned:
    """A tool call was answered."""

    path: Path
    result: ToolResult


@frozen
class DraftDiscarded:
    """The answer so far, from the pipe at `path` or from its branch, was rejected."""

    path: Path
    reason: str


@frozen
class Output:
    """An item of the final answer, when the runnable that was called is not a pipe."""

    path: Path
    item: Any


@frozen
class Finished:
    """A pipe, graph, node or tool ended. A pipe that finished gives its `result`."""

    path: Path
    outcome: Outcome
    result: Result | None = None


Event: TypeAlias = (
    Started | TextDelta | ModelFinished | ToolCalled | ToolReturned | DraftDiscarded | Output | Finished
)
