"""Every case, by the table that it belongs to."""


from .goals import Case, Cheaper
from .meters import cpu_per_run
from .work import Load

BURST = Load()
PACED = Load(chunks=50, streams=50, gap=0.02)
ONE = Load(chunks=1)


def _chain(name, title, load, *goals, **options):
    peers, floors = ("langchain", "pydantic_ai"), ("pydantic_direct", "trio_loop")
    return Case(f"engine-{name}", title, "chain", load, peers, floors, goals, **options)


TABLES = {
    "engine": [
        _chain("burst", "A burst", BURST, Cheaper(20), Cheaper(30)),
        _chain("paced", "50 paced streams", PACED, Cheaper(2, "langchain")),
        _chain("one", "A whole one-chunk run", ONE, Cheaper(3, "langchain"), meter=cpu_per_run),
    ],
}
