"""Every case, by the table that it belongs to."""

from attrs import evolve

from .goals import Case, Cheaper, Times, Within
from .meters import close_on_cancel, cpu_per_run, first_text, stalled_growth
from .server import SILENCE
from .startup import process_cpu
from .work import TEXTS, Load

LANGCHAIN, LANGGRAPH, AGENT, DIRECT = "langchain", "langgraph", "pydantic_ai", "pydantic_direct"
SDK, LOOP, TASKS = "sdk", "trio_loop", "trio_tasks"
PROVIDERS = {"chat": "OpenAI Chat", "responses": "OpenAI Responses", "converse": "Bedrock Converse"}

BURST = Load()
PACED = Load(chunks=100, streams=50, gap=0.02)
ONE = Load(chunks=1)
CROWD = Load(chunks=20, streams=1000, gap=0.1, together=True)
LONG = Load(chunks=200, text="long")
UNICODE = Load(text="unicode")
BARE = Load(taps=0)
STAGED = Load(taps=0, stages=3)
GUARDED = Load(taps=0, text="private", redacted=True)
JSON = Load(chunks=400, text="json")

TWICE = Cheaper(2)
# Ten times the work. Quadratic growth would give 100; the margin over 10 is for noise and caches.
LINEAR = Times(15)


def _engine(name, title, load, *goals, peers=(LANGCHAIN, AGENT), floors=(DIRECT, LOOP, TASKS), **options):
    load = evolve(load, stages=3, together=False)
    return Case(f"engine-{name}", title, "answer", load, peers, floors, goals, **options)


def _socket(
    model, name, title, load, *goals, peers=(LANGCHAIN, AGENT, DIRECT), floors=(SDK, LOOP), **options
):
    title, load = f"{PROVIDERS.get(model, 'Bedrock Invoke')}, {title}", evolve(load, model=model)
    return Case(f"{model}-{name}", title, "answer", load, peers, floors, goals, **options)


def _burst_and_paced(model, burst_goals, paced_factor):
    paced_goals = Cheaper(paced_factor, LANGCHAIN), Cheaper(3)
    return [
        _socket(model, "burst", "a burst", BURST, *burst_goals),
        _socket(
            model,
            "paced",
            "50 paced streams",
            PACED,
            *paced_goals,
            peers=(LANGCHAIN, DIRECT),
            floors=(SDK, LOOP, TASKS),
        ),
    ]


def _after_history(model):
    title, load = "a whole one-chunk call after 100 messages", evolve(ONE, turns=100)
    return _socket(
        model, "history", title, load, TWICE, peers=(LANGCHAIN, DIRECT), floors=(), meter=cpu_per_run
    )


def _feature(job, title, load, *peers, name=None, floors=(LOOP,), **options):
    return Case(name or job, title, job, load, peers or (LANGCHAIN,), floors, (TWICE,), **options)


def _overhead(name, title, load, **change):
    load = evolve(load, model="chat")
    return Case(
        name, title, "answer", evolve(load, **change), goals=(Times(1.25),), baseline=("without", load)
    )


def _growth(name, title, job, load, field="chunks"):
    count = getattr(load, field)
    larger, baseline = evolve(load, **{field: count * 10}), ("a tenth of that:", load)
    title = title.format(f"{count * 10:,}")
    return Case(f"grow-{name}", title, job, larger, goals=(LINEAR,), meter=cpu_per_run, baseline=baseline)


def _bound(name, title, model, load, meter):
    title, load = f"{PROVIDERS[model]}, {title}", evolve(load, model=model)
    return Case(f"{name}-{model}", title, "answer", load, goals=(Within(10),), meter=meter)


def _start(name, title, job, peers=(), floors=(), *goals):
    return Case(name, title, job, Load("chat", chunks=20), peers, floors, goals, process_cpu)


_OPENAI_BURST = Cheaper(6, LANGCHAIN), Cheaper(1.5, SDK), Cheaper(10)
_GIGABYTE = Load(chunks=10**9 // len(TEXTS["long"][0]) + 1, text="long")
_PHASES = {
    "connecting": ("cancelled in the TLS handshake", Load(stalls_handshake=True)),
    "headers": ("cancelled before the headers", Load(chunks=0)),
    "stream": ("cancelled in mid-stream", Load(gap=SILENCE)),
}

TABLES = {
    "engine": [
        _engine("burst", "A burst", BURST, Cheaper(10)),
        _engine("paced", "50 paced streams", PACED),
        _engine("one", "A whole one-chunk run", ONE, Cheaper(3, LANGCHAIN), meter=cpu_per_run),
        _engine("long", "Chunks of 4 kB", LONG, TWICE),
        _engine("unicode", "Non-ASCII chunks", UNICODE, TWICE),
        _engine("1000", "1,000 paced streams", CROWD, peers=(LANGCHAIN,), floors=(LOOP, TASKS)),
    ],
    "sockets": [
        *_burst_and_paced("chat", _OPENAI_BURST, 2),
        *_burst_and_paced("responses", _OPENAI_BURST, 2),
        *_burst_and_paced("converse", [Cheaper(10, LANGCHAIN), Cheaper(10, AGENT), Cheaper(10)], 2.3),
        _socket("invoke", "burst", "a burst", BURST, Cheaper(10), peers=(LANGCHAIN,)),
        _socket("chat", "one", "a whole one-chunk call", ONE, TWICE, meter=cpu_per_run),
        _socket("converse", "one", "a whole one-chunk call", ONE, TWICE, meter=cpu_per_run),
        *(_after_history(model) for model in PROVIDERS),
        _socket("chat", "long", "chunks of 4 kB", LONG, TWICE),
        _socket("chat", "unicode", "non-ASCII chunks", UNICODE, TWICE),
        _socket("chat", "1000", "1,000 streams open at once", CROWD, TWICE, peers=(LANGCHAIN,), floors=()),
        _socket("converse", "1000", "1,000 streams open at once", CROWD, peers=(), floors=()),
    ],
    "features": [
        _feature(
            "invoke",
            "`invoke` through three nodes, a whole run",
            evolve(STAGED, chunks=1),
            LANGCHAIN,
            LANGGRAPH,
            floors=(),
            meter=cpu_per_run,
        ),
        _feature("stream", "`stream` from one node", BARE, LANGCHAIN, LANGGRAPH),
        _feature("collect", "`collect` through three nodes", STAGED),
        _feature("transform", "`transform` through three nodes", STAGED),
        _feature("transform", "A graph 50 nodes deep", evolve(STAGED, chunks=500, stages=50), name="deep"),
        _feature("wide", "A graph 50 nodes wide", Load(chunks=100, taps=50)),
        _feature("events", "`events` of a model call", BARE, LANGCHAIN, AGENT),
        _feature("copies", "Three copies of a stream", BURST),
        _feature("merged", "Three streams merged, per three chunks", BURST, LANGCHAIN, LANGGRAPH, floors=()),
        _feature("concurrent", "Three concurrent callbacks", BURST),
        _feature("handlers", "Three stream handlers", BURST),
        _feature("tree", "A tree of three pipes", Load(chunks=500, calls=3), floors=()),
        _feature("guarded", "Redaction of email addresses", GUARDED, floors=()),
        _feature(
            "tools",
            "A tool call and a 20-chunk answer from a socket, a whole run",
            Load("chat", chunks=20),
            LANGCHAIN,
            AGENT,
            floors=(),
            meter=cpu_per_run,
        ),
        _feature("structured", "Structured output", JSON, LANGCHAIN, AGENT, floors=()),
        _feature(
            "previews", "Previews of structured output", evolve(JSON, taps=0), LANGCHAIN, AGENT, floors=()
        ),
    ],
    "safety": [
        _overhead(
            "redaction", "50 paced streams with redaction", evolve(PACED, text="private"), redacted=True
        ),
        _overhead("tracing", "50 paced streams with default tracing", PACED, traced=True),
        Case(
            "first-safe-byte",
            "First safe byte of a paced 600-character answer",
            "guarded",
            evolve(GUARDED, model="chat", chunks=129, gap=0.02),
            (LANGCHAIN,),
            meter=first_text,
        ),
    ],
    "growth": [
        _growth("chunks", "{} chunks through three stages", "answer", Load(chunks=10_000, stages=3)),
        _growth("socket", "{} chunks from a socket", "answer", Load("chat", chunks=5000)),
        _growth("nodes", "{} nodes in a row", "transform", Load(chunks=200, taps=0, stages=30), "stages"),
        _growth("arms", "{} nodes side by side", "wide", Load(chunks=200, taps=30), "taps"),
        _growth("copies", "{} copies", "copies", Load(chunks=200, taps=30), "taps"),
        _growth("handlers", "{} handlers", "handlers", Load(chunks=200, taps=30), "taps"),
        _growth("redaction", "{} chunks, redacted", "answer", evolve(GUARDED, chunks=5000)),
        _growth("tracing", "{} chunks, traced", "answer", Load(chunks=5000, traced=True)),
        _growth("previews", "{} chunks, previewed", "previews", evolve(JSON, chunks=2000, taps=0)),
        _growth(
            "arguments",
            "{} one-character tool deltas",
            "arguments",
            Load(chunks=100_000, text="letters", taps=0),
        ),
    ],
    "bounds": [
        *(
            _bound("stall", "a stalled consumer of 1 GB", m, _GIGABYTE, stalled_growth)
            for m in ("chat", "converse")
        ),
        *(
            _bound(f"cancel-{phase}", title, model, load, close_on_cancel)
            for model in PROVIDERS
            for phase, (title, load) in _PHASES.items()
        ),
    ],
    "startup": [
        _start(
            "import", "Importing the library", "import", (LANGCHAIN, AGENT), (LOOP,), Within(50, LOOP), TWICE
        ),
        _start("cli-help", "`hosepipe --help`", "help"),
        _start("cli-run", "`hosepipe run`, a 20-chunk answer", "answer", (LANGCHAIN,), (SDK,), TWICE),
    ],
}
