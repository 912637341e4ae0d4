"""A pipe's answer and thinking, over all of its model's turns, on their way to the router."""

from __future__ import annotations

from itertools import pairwise

from ..events import Role
from ..guards import Boundary
from ..runs import Router, RunContext
from ..streams import Collector, Fanout, Meter, Sink


def separator(before: str, after: str) -> str:
    """Return what goes between the texts of two turns: a paragraph break, unless there is whitespace."""
    return "\n\n" if before and after and not (before[-1].isspace() or after[0].isspace()) else ""


class ModelText:
    """One text, which a model writes in stretches. Guards read it as a whole, across all the stretches.

    Args:
        run: The pipe's run.
        output: Gets the text as the pipe's guards release it.
        meter: Counts what `output` gets.
        role: The role of its chunks, if not the run's.
        hold: Whether to keep the real text in `draft`, for a validator or a transformation.

    Attributes:
        released: What the pipe's guards have released. It exists only if there are guards.
    """

    def __init__(
        self,
        run: RunContext,
        output: Sink[str] | None = None,
        meter: Meter | None = None,
        role: Role | None = None,
        hold: bool = False,
    ) -> None:
        self._is_guarded = bool(run.all_guards)
        if hold:
            self.draft: Collector[str] = Collector(run.limits)
        if run.guards:
            self.released: Collector[str] = Collector(run.limits)
            output = self.released if output is None else Fanout([self.released, output])
        self.route = Router(run).open_text(output, meter, role)
        self.sink: Sink[str] = Fanout([self.draft, self.route.sink]) if hold else self.route.sink
        self._has_begun = False

    def begin_stretch(self, separator: str = "") -> Sink[str]:
        """Mark the end of the previous stretch, if there was one, and return the sink for the next."""
        if self._has_begun and (self._is_guarded or separator):
            self.sink.put(Boundary(separator) if self._is_guarded else separator)
        self._has_begun = True
        return self.sink

    def released_stretches(self) -> list[str]:
        """Return the released text, cut where each stretch begins."""
        text = self.released.value("")
        cuts = [0, *self.route.guarded[0].stream.boundaries, len(text)]
        return [text[start:end] for start, end in pairwise(cuts)]
