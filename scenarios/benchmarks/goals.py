"""What a case is, and how its figures are judged."""

from collections.abc import Callable

from attrs import frozen

from .meters import cpu_per_chunk
from .work import Load

NAMES = {
    "hosepipe": "Hosepipe",
    "langchain": "LangChain",
    "langgraph": "LangGraph",
    "pydantic_ai": "Pydantic AI",
    "pydantic_direct": "Pydantic AI direct",
    "sdk": "bare SDK",
    "trio_loop": "trio loop",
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
    meter: Callable = cpu_per_chunk
    unit: str = "µs"
    #: The label, job and load of a second Hosepipe figure to compare with.
    baseline: tuple[str, str, Load] | None = None

    def entries(self):
        """The contender, job and load behind each figure."""
        entries = {name: (name, self.job, self.load) for name in ("hosepipe", *self.peers, *self.floors)}
        if self.baseline:
            entries["baseline"] = ("hosepipe", *self.baseline[1:])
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
