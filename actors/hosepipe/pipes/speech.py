"""A model's text or thinking on its way out: through the guards, and then to everyone who listens."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..runs import Guarded, GuardSpec, Voice
from ..streams import Collector, Fanout, Sink, errand


class Speech:
    """Write to `sink`. Guards see all that comes between two calls of `finish` as one text.

    What the guards of `follows` are holding is released before any of this.
    """

    def __init__(self, voice: Voice, guards: Sequence[GuardSpec], follows: Speech | None = None) -> None:
        self._voice, self._guards, self._follows = voice, guards, follows
        self._released: Collector[str] = Collector(voice.run.limits)
        self._guarded: Guarded | None = None
        self._waiting = ""
        self.sink: Sink[str] = self if guards else voice

    def released(self) -> str:
        return "".join(self._released.items)

    def mark(self) -> Callable[[], None] | None:
        """A way to come back to this point, unless guards are in the middle of a text."""
        count = len(self._released.items)

        def come_back() -> None:
            self._guarded = None
            self._released.truncate(count)

        return None if self._guarded else come_back

    @property
    def heard(self) -> bool:
        return bool(self._voice.lanes or self._voice.run.event_queues)

    def put(self, text: str) -> bool:
        if self._follows and self._follows._guarded:
            self._waiting = text
            return True
        if self._guarded is None:
            self._guarded = Guarded(
                self._guards, Fanout([self._released, self._voice]), self._voice.run.limits
            )
        return self._guarded.put(text)

    async def pause(self) -> None:
        if self._waiting and self._follows:
            text, self._waiting = self._waiting, ""
            await errand(self._follows.finish)
            if not self.put(text):
                return
        if self._guarded:
            await self._guarded.pause()

    async def finish(self) -> None:
        guarded, self._guarded = self._guarded, None
        if guarded:
            await guarded.finish()
