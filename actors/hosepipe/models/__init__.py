"""The provider protocol, and all that is written once above it."""

from .deltas import CitationDelta, Delta, ReasoningDelta, RefusalDelta, Report, TextBlock, ToolDelta
from .provider import Model, OutputSchema, Provider, Request, ToolDefinition

__all__ = [
    "CitationDelta",
    "Delta",
    "Model",
    "OutputSchema",
    "Provider",
    "ReasoningDelta",
    "RefusalDelta",
    "Report",
    "Request",
    "TextBlock",
    "ToolDefinition",
    "ToolDelta",
]
