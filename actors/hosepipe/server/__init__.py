"""Serving runnables over WebSocket, and calling them from afar."""

from .access import Credentials
from .failures import RemoteError
from .job import as_delivered
from .limits import ServerLimits
from .logs import MemoryLog, RedisLog
from .remote import Remote
from .server import Server, serve

__all__ = [
    "Credentials",
    "MemoryLog",
    "RedisLog",
    "Remote",
    "RemoteError",
    "Server",
    "ServerLimits",
    "as_delivered",
    "serve",
]
