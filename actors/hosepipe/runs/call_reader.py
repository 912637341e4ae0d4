"""The reader that a call gives to its caller."""

from __future__ import annotations

from threading import get_ident
from typing import Any

from ..errors import ConfigurationError
from ..streams import Reader, Source, Statistics


class CallReader(Reader[Any]):
    """A reader that refuses another thread's event loop, which its run could never wake."""

    @property
    def source(self) -> Source[Any]:
        if get_ident() != self._thread:
            raise ConfigurationError(
                "this stream belongs to the event loop of another thread; open it on the loop that reads it, "
                "or use stream_sync"
            )
        return self._source

    @source.setter
    def source(self, source: Source[Any]) -> None:
        self._source, self._thread = source, get_ident()

    def statistics(self) -> Statistics:
        return self._source.statistics()
