"""What one server allows."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from attrs import Attribute, field, frozen

from ..streams import check_positive

#: What the owner may allow beyond "text in, the final answer out".
Permission: TypeAlias = Literal["json", "messages", "events", "tree", "requests", "errors"]

_MIB = 2**20


def _count(_: object, attribute: Attribute[int], value: int) -> None:
    check_positive(attribute.name, value, whole=True)


def _seconds(_: object, attribute: Attribute[Any], value: float) -> None:
    check_positive(attribute.name, value)


@frozen(kw_only=True)
class ServerLimits:
    """The limits of one server. Sizes are bytes, where a character counts as one, and times are seconds.

    Attributes:
        frame_bytes: The size of one message, or HTTP request body, from a client.
        nesting: How deep a client's JSON may be nested.
        runs_per_identity: How many runs one identity may have running.
        connections: How many WebSocket connections may be open.
        lag: How far the event loop may fall behind, for more than a moment, before new runs are refused.
        replay_bytes: How much of one run's output is kept for resuming.
        replay_bytes_per_identity: How much is kept for one identity, where `authenticate` tells clients apart.
        total_replay_bytes: How much is kept for all runs.
        stored_bytes_per_identity: How much one identity's jobs may hold in the store, where `authenticate` tells
            clients apart.
        handshake_timeout: How long a connection may take to open, TLS and `authenticate` included. Over
            HTTP, how long a request may take to arrive.
        ping_interval: The time between pings.
        ping_timeout: How long a client may take to answer a ping.
        keep_alive: The longest silence in an HTTP event stream, which comments break.
        grace: How long a run goes on with no client, and how long an HTTP client may take to accept one write.
        retention: How long a run that has ended can be resumed, once it has no client.
        stored_retention: How long the store keeps a run that nobody carries on, such as a paused one.

    Raises:
        ConfigurationError: If a limit is not a number above 0, or a size or count is not whole.
    """

    frame_bytes: int = field(default=_MIB, validator=_count)
    nesting: int = field(default=64, validator=_count)
    runs_per_identity: int = field(default=5_000, validator=_count)
    connections: int = field(default=10_000, validator=_count)
    lag: float = field(default=0.12, validator=_seconds)
    replay_bytes: int = field(default=16 * _MIB, validator=_count)
    replay_bytes_per_identity: int = field(default=128 * _MIB, validator=_count)
    total_replay_bytes: int = field(default=512 * _MIB, validator=_count)
    stored_bytes_per_identity: int = field(default=32 * _MIB, validator=_count)
    handshake_timeout: float = field(default=10, validator=_seconds)
    ping_interval: float = field(default=20, validator=_seconds)
    ping_timeout: float = field(default=20, validator=_seconds)
    keep_alive: float = field(default=15, validator=_seconds)
    grace: float = field(default=60, validator=_seconds)
    retention: float = field(default=300, validator=_seconds)
    stored_retention: float = field(default=90 * 24 * 3600, validator=_seconds)
