"""The work that every contender is given, and the check that it was done."""

from contextlib import AsyncExitStack
from functools import lru_cache
from itertools import cycle, islice

from attrs import Factory, define, frozen

_PROSE = "The tide turned at four, and the boats came in one by one. Nobody on the quay said much about it."
_WORDS = [f" {word}" for word in _PROSE.split()]
TEXTS = {
    "words": _WORDS,
    "long": ["".join(_WORDS) * 40],
    "unicode": ["潮が", "変わり、", " прилив", " 🌊", " المدّ", " marée", "。"],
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
    callbacks: int = 3
    #: How many stages, arms, copies, sources or handlers the job has.
    size: int = 3

    @property
    def prompt(self):
        return f"say {self.chunks} {self.text} {self.gap}"


@lru_cache(maxsize=8)
def script(prompt):
    """The chunks that answer a prompt."""
    _, count, text, _ = prompt.split()
    return list(islice(cycle(TEXTS[text]), int(count)))


@define
class Tap:
    """What one callback or handler has heard. Empty chunks, which some peers add, do not count."""

    chunks: int = 0
    characters: int = 0

    def hear(self, text):
        if text:
            self.chunks += 1
            self.characters += len(text)


@define
class Rig:
    """What a job is built from. Whatever it puts on `stack` is closed after the measurement."""

    load: Load
    url: str
    taps: list[Tap] = Factory(lambda self: [Tap() for _ in range(self.load.callbacks)], takes_self=True)
    stack: AsyncExitStack = Factory(AsyncExitStack)

    def verify(self, prompt, answers):
        chunks = script(prompt)
        text = "".join(chunks)
        for answer in answers:
            if answer != text:
                raise AssertionError(f"wrong answer: {answer!r:.80} is not {text!r:.80}")
        expected = Tap(len(chunks) * len(answers), len(text) * len(answers))
        for tap in self.taps:
            if tap != expected:
                raise AssertionError(f"a callback heard {tap}, not {expected}")
            tap.chunks = tap.characters = 0


async def passing(chunks):
    """The pass-through stage."""
    async for chunk in chunks:
        yield chunk


async def joined(chunks):
    """The consumer."""
    return "".join([chunk async for chunk in chunks])


async def tapped(chunks, taps):
    """Callbacks, for a contender that has none of its own."""
    async for chunk in chunks:
        for tap in taps:
            tap.hear(chunk)
        yield chunk


async def played(prompt, gap, sleep):
    """The scripted source."""
    for chunk in script(prompt):
        if gap:
            await sleep(gap)
        yield chunk


def staged(chunks, stages):
    for _ in range(stages):
        chunks = passing(chunks)
    return chunks
