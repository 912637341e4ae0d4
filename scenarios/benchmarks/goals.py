"""What a case is, and how its figures are judged."""

from collections.abc import Callable

from attrs import frozen

from . import meters
from .startup import process_cpu
from .work import Load

NAMES = {
    "hosepipe": "Hosepipe",
    "langchain": "LangChain",
    "langgraph": "LangGraph",
    "pydantic_ai": "Pydantic AI",
    "pydantic_direct": "Pydantic AI direct",
    "sdk": "bare SDK",
    "trio_loop": "trio loop",
    "trio_tasks": "trio tasks",
}
_UNITS = {
    meters.stalled_growth: "MB",
    meters.first_text: "ms",
    meters.close_on_cancel: "ms",
    process_cpu: "ms",
}


@frozen
class Case:
    """One row. Each contender does `job` under `load`, and `meter` gives a figure where less is better."""

    name: str
    title: str
    job: str
    load: Load
    peers: tuple[str, ...] = ()
    floors: tuple[str, ...] = ()
    goals: tuple = ()
    meter: Callable = meters.cpu_per_chunk
    #: The label and the load of a second Hosepipe figure to compare with.
    baseline: tuple[str, Load] | None = None

    @property
    def unit(self):
        return _UNITS.get(self.meter, "µs")

    def entries(self):
        """The contender, job and load behind each figure."""
        entries = {name: (name, self.job, self.load) for name in ("hosepipe", *self.peers, *self.floors)}
        if self.baseline:
            entries["baseline"] = ("hosepipe", self.job, self.baseline[1])
        return entries

    def fastest_peer(self, figures):
        return min(self.peers, key=figures.get, default=None)


@frozen
class Cheaper:
    """Hosepipe costs at most 1/`factor` of what a contender does: by default, the fastest peer."""

    factor: float
    than: str | None = None

    def judge(self, case, figures):
        ratio = figures[self.than or case.fastest_peer(figures)] / figures["hosepipe"]
        detail = f" {NAMES[self.than]} ({ratio:.2f}x)" if self.than else ""
        return f"{self.factor:g}x{detail}", ratio >= self.factor


@frozen
class Within:
    """Hosepipe's figure is at most `limit`, or at most that much above another contender's."""

    limit: float
    above: str | None = None

    def judge(self, case, figures):
        excess = figures["hosepipe"] - (figures[self.above] if self.above else 0)
        detail = f" more than the floor ({excess:+.0f})" if self.above else ""
        return f"at most {self.limit:g} {case.unit}{detail}", excess <= self.limit


@frozen
class Times:
    """Hosepipe's figure is at most `factor` times the baseline."""

    factor: float

    def judge(self, case, figures):
        ratio = figures["hosepipe"] / figures["baseline"]
        return f"at most {self.factor:g} times ({ratio:.2f})", ratio <= self.factor
