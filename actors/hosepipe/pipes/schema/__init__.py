"""Python types as JSON Schemas, and a model's JSON as values of those types."""

from .mismatch import Mismatch
from .shape import Shape

__all__ = ["Mismatch", "Shape"]
