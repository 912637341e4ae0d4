"""A model's text or thinking on its way out: through the guards, and then to everyone who listens."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..runs import Guarded, GuardSpec, Voice
from ..streams import Collector, Fanout, Sink, errand
from .guards.seams import Stretch


class Speech:
    """Write to `sink`. Guards see all that comes between two calls of `finish` as one text.

    What the guards of `follows` are holding is released before any of this.
    """

    def __init__(self, voice: Voice, guards: Sequence[GuardSpec], follows: Speech | None = None) -> None:
        self._voice, self._guards, self._follows = voice, guards, follows
        self._released: Collector[str] = Collector(voice.run.limits)
        self._guarded: Guarded | None = None
        self._stretch: Stretch | None = None
        self._before = self._waiting = ""
        self.sink: Sink[str] = self if guards else voice

    def released(self) -> str:
        return "".join(self._released.items)

    def mark(self) -> Callable[[], None] | None:
        """A way to come back to this point, unless guards are in the middle of a text."""
        count, before = len(self._released.items), self._before

        def come_back() -> None:
            self._guarded = self._stretch = None
            self._before = before
            self._released.truncate(count)

        return None if self._guarded else come_back

    @property
    def heard(self) -> bool:
        return bool(self._voice.lanes or self._voice.run.event_queues)

    def put(self, text: str) -> bool:
        if self._follows and self._follows._guarded:
            self._waiting = text
            return True
        joined = self._guarded is not None
        if self._guarded is None:
            self._guarded = Guarded(
                self._guards, Fanout([self._released, self._voice]), self._voice.run.limits
            )
        if self._stretch is None:
            self._stretch = Stretch(self._guarded.guards, self._before, joined)
        return self._guarded.put(self._stretch.feed(text))

    async def pause(self) -> None:
        if self._waiting and self._follows:
            text, self._waiting = self._waiting, ""
            await errand(self._follows.finish)
            if not self.put(text):
                return
        if self._guarded:
            await self._guarded.pause()

    async def end_turn(self) -> None:
        """Mark a seam in the text, over which the guards go on reading."""
        stretch, self._stretch = self._stretch, None
        if stretch and self._guarded:
            held, self._before = stretch.finish(), stretch.tail()
            if self._guarded.put(held):
                await self._guarded.pause()

    async def finish(self, *, apart: bool = False) -> None:
        """With `apart`, nobody will read what follows as part of the same text."""
        if self._stretch:
            await self.end_turn()
        if apart:
            self._before = ""
        guarded, self._guarded = self._guarded, None
        if guarded:
            await guarded.finish()
