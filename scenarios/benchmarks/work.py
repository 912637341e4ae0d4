"""The work that every contender is given, and the check that it was done."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import lru_cache
from itertools import cycle, islice

from attrs import Factory, define, frozen

ADDRESS, REDACTED = "kim@example.org", "[REDACTED_EMAIL]"

_PROSE = "The tide turned at four, and the boats came in one by one. Nobody on the quay said much about it."
_WORDS = [f" {word}" for word in _PROSE.split()]
TEXTS = {
    "words": _WORDS,
    "letters": list(_PROSE),
    "long": ["".join(_WORDS) * 40],
    "unicode": ["潮が", "変わり、", " прилив", " 🌊", " المدّ", " marée", "。"],
    "private": [*_WORDS * 2, " Write", " to", " kim", "@exa", "mple", ".org", " today."],
    "json": ['"', "high", " tide", '",'],
}


@frozen
class Load:
    """`streams` answers at once, each of `chunks` chunks that are `gap` seconds apart."""

    #: "scripted", or the wire format that the loopback server speaks.
    model: str = "scripted"
    chunks: int = 2000
    streams: int = 1
    gap: float = 0.0
    text: str = "words"
    #: How many callbacks, handlers, copies or arms hear the whole answer.
    taps: int = 3
    stages: int = 0
    #: How many model calls, each of `chunks` chunks, go into one answer.
    calls: int = 1
    #: How many messages of history come before the prompt.
    turns: int = 0
    redacted: bool = False
    traced: bool = False
    #: Whether the server holds back the text until all the streams are open.
    together: bool = False
    #: Whether to connect to the port that never answers a TLS handshake.
    stalls_handshake: bool = False

    @property
    def prompt(self):
        return f"say {self.chunks} {self.text} {self.gap} {self.streams if self.together else 1}."


@frozen
class Ports:
    """Where the loopback server listens."""

    #: The provider, over TLS.
    provider: int
    #: Plain TCP, for watching connections and for a handshake that is never answered.
    control: int


@lru_cache(maxsize=8)
def script(count, text):
    chunks = list(islice(cycle(TEXTS[text]), count))
    return ['{"notes":[', *chunks[: count - 4], '"', "end", '"]}'] if text == "json" else chunks


@define
class Tap:
    """What one callback or handler has heard. Empty chunks, which some peers add, do not count."""

    chunks: int = 0
    characters: int = 0

    def hear(self, text):
        if text:
            self.chunks += 1
            self.characters += len(text)

    async def hear_async(self, text):
        self.hear(text)

    async def read(self, chunks):
        """Hear a whole stream, and give its text."""
        return await joined(tapped(chunks, [self]))


async def joined(chunks):
    return "".join([chunk async for chunk in chunks])


@define
class Rig:
    """What a job is built from. Whatever it puts on `stack` is closed after the measurement."""

    load: Load
    ports: Ports
    taps: list[Tap] = Factory(lambda self: [Tap() for _ in range(self.load.taps)], takes_self=True)
    stack: AsyncExitStack = Factory(AsyncExitStack)
    #: The consumer of the answer's chunks.
    consume: Callable = joined
    #: Idle connections, for a contender that has no pool of its own.
    idle: list = Factory(list)

    @property
    def url(self):
        port = self.ports.control if self.load.stalls_handshake else self.ports.provider
        return f"https://127.0.0.1:{port}"

    def script(self):
        return script(self.load.chunks, self.load.text)

    def with_history(self, call, user, assistant):
        """Have `call` get a list of messages, made by `user` and `assistant`, if the load has a history."""
        history = [make(_PROSE * 4) for make in islice(cycle((user, assistant)), self.load.turns)]
        return (lambda prompt: call([*history, user(prompt)])) if history else call

    async def play(self, sleep=None):
        """The scripted source."""
        gap = self.load.gap
        for chunk in self.script():
            if gap:
                await sleep(gap)
            yield chunk

    def by_hand(self, chunks):
        """Callbacks, stages and the consumer, for a contender that has none of its own."""
        if self.taps:
            chunks = tapped(chunks, self.taps)
        for _ in range(self.load.stages):
            chunks = passing(chunks)
        return self.consume(chunks)

    def verify(self, answers):
        """Check every answer, and all that the taps have heard since the last check."""
        load, text = self.load, "".join(self.script())
        if load.redacted:
            text = text.replace(ADDRESS, REDACTED)
        for answer in answers:
            if answer != text:
                raise AssertionError(f"wrong answer: {answer!r:.80} is not {text!r:.80}")
        calls = len(answers) * load.calls
        for tap in self.taps:
            # A guard cuts the text anew, so only its length is known.
            expected = Tap(tap.chunks if load.redacted else load.chunks * calls, len(text) * calls)
            if tap != expected:
                raise AssertionError(f"a callback heard {tap}, not {expected}")
            tap.chunks = tap.characters = 0


async def passing(chunks):
    """The pass-through stage."""
    async for chunk in chunks:
        yield chunk


async def tapped(chunks, taps):
    async for chunk in chunks:
        for tap in taps:
            tap.hear(chunk)
        yield chunk


async def same(value):
    return value


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def sorted_out(items, taps):
    """Give each value of a stream of dicts to the tap that its key numbers, and the text of tap 0."""
    first = []
    async for item in items:
        for key, chunk in item.items():
            taps[int(key)].hear(chunk)
            if key == "0":
                first.append(chunk)
    return "".join(first)


async def last_of_many(previews):
    count = 0
    async for preview in previews:
        count, last = count + 1, preview
    if count < 3:
        raise AssertionError(f"only {count} previews")
    return last
