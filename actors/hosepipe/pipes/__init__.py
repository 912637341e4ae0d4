"""Pipes, with their children, tools, guards and structured output."""

from .children import Reject, Rejection
from .guards import API_KEY, CARD_NUMBER, EMAIL, moderate, redact, stop_on
from .pipe import Pipe
from .reasoning import ReasoningMethod, reasoner
from .tools import Tool, tool

__all__ = [
    "API_KEY",
    "CARD_NUMBER",
    "EMAIL",
    "Pipe",
    "ReasoningMethod",
    "Reject",
    "Rejection",
    "Tool",
    "moderate",
    "reasoner",
    "redact",
    "stop_on",
    "tool",
]
