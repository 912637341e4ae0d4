"""Guards: I/O-free filters that decide which text of a stream is safe to release."""

from .matching import redact, stop_on
from .moderation import moderate
from .patterns import API_KEY, CARD_NUMBER, EMAIL

__all__ = ["API_KEY", "CARD_NUMBER", "EMAIL", "moderate", "redact", "stop_on"]
