"""The store for several machines, in Redis."""

from __future__ import annotations

import ssl

from .durable import DEFAULT_LEASE, DurableStorage
from .redis_address import RedisAddress


class RedisStorage(DurableStorage):
    """Keeps jobs in Redis, which processes on several machines can share.

    Jobs survive a restart of Redis itself only if it has `appendonly yes` and `appendfsync always`.

    Args:
        url: Such as `redis://:PASSWORD@HOST:6379/0` or `unix:///PATH`. With `rediss://`, the server's
            certificate and host name are verified before the password is sent.
        prefix: The first part of every key. Stores with the same prefix share their jobs.
        retention: How many seconds a job that nobody runs is kept after its last change, or None for ever.
        lease: How many seconds an owner may be silent before its job is free. It is also the longest wait for
            a Redis that does not answer.
        ssl_context: For `rediss://`, the TLS settings to use in place of the default ones.

    Raises:
        ConfigurationError: If an argument is malformed, or coredis is not installed.
    """

    def __init__(
        self,
        url: str,
        *,
        prefix: str = "hosepipe",
        retention: float | None = None,
        lease: float = DEFAULT_LEASE,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        address = RedisAddress(url, ssl_context)
        from .redis_client import RedisClient  # It imports coredis, which is optional and slow to import.

        super().__init__(RedisClient(address, f"{prefix}:jobs:"), retention=retention, lease=lease)
