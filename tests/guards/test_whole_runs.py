"""Seeded properties of whole runs: no secret leaves by any route, and clean data comes through equal."""

import math
import random
import re
import uuid
from functools import partial

import pytest
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from hosepipe import API_KEY, CARD_NUMBER, EMAIL, moderate, redact
from hosepipe.server import Remote, serve
from hosepipe.tracing import OpenTelemetry
from tests.guards.routes import ROUTES, Observer, Routes
from tests.guards.support import Words, prose
from tests.support import slow

SECRETS = [
    "qzvkx.wjq@xqzvj.qvzx",
    "4929 7350 8816 4422",
    "sk-proj-" + "Zq7_-xW2" * 9,
    "xai-" + "Qz8xV3jK" * 10,
]
METHODS = ["invoke", "run", "stream", "events", "previews"]
ROUNDS = [4, slow(15)]


def random_guards(rng):
    guards = [redact(EMAIL), redact(CARD_NUMBER), redact(API_KEY)]
    guards += rng.sample([Words, moderate(passes), moderate(bool, "sentence")], rng.randint(0, 1))
    return rng.sample(guards, len(guards))


async def passes(text):
    return True


def as_text(items):
    """One stream as a text, without what differs from one run to the next."""
    text = "".join(item if isinstance(item, str) else repr(item) for item in items)
    return re.sub(r"Metrics\(.*?\)(?=, \w+=|\)[\])]*)|_id='[0-9a-f]{32}'|latency_ms=[\d.e-]+", "", text)


def plant(rng):
    """Return a secret, a text that holds it, and the routes for that text."""
    secret, before = rng.choice(SECRETS), prose(rng) + rng.choice(" \n(")
    text = f"{before}{secret} {prose(rng)}"
    return secret, text, Routes(rng, text, len(before) + rng.randrange(1, len(secret)), random_guards(rng))


def assert_absent(secret, observer):
    parts = "|".join(re.escape(secret[at : at + 6]) for at in range(len(secret) - 5))
    for where, items in observer.seen.items():
        leak = re.search(parts, shown := as_text(items))
        assert not leak, (where, shown[max(leak.start() - 400, 0) : leak.end() + 100])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("rounds", ROUNDS)
async def test_a_secret_never_appears(route, rounds, autojump_clock):
    rng, was_replaced = random.Random(route), False
    spans, traces = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    traces.add_span_processor(SimpleSpanProcessor(spans))
    tracing = OpenTelemetry(tracer_provider=traces, capture_payloads=True, redactor=str)
    for _ in range(rounds):
        secret, text, routes = plant(rng)
        observer, seconds = Observer(), rng.choice([math.inf, math.inf, rng.randrange(20) + 0.5])
        await observer.watch(getattr(routes, route)(), rng.choice(METHODS), seconds, [tracing])
        observer.note("traces", [span.to_json() for span in spans.get_finished_spans()])
        spans.clear()
        assert_absent(secret, observer)
        assert set(routes.received) <= {text}
        was_replaced |= "[redacted]" in str(observer.seen)
    assert was_replaced


async def test_a_secret_never_reaches_a_client_of_the_server():
    rng = random.Random(1)
    planted = {f"{route}-{method}": plant(rng) for route in ROUTES for method in ("invoke", "events")}
    for *_, routes in planted.values():
        routes.delay = 0
    pipes = {name: getattr(routes, name.split("-")[0])() for name, (*_, routes) in planted.items()}
    async with trio.open_nursery() as nursery:
        server = await nursery.start(partial(serve, pipes, port=0, allow=["events", "errors"]))
        seen = []
        for name, (secret, *_) in planted.items():
            observer = Observer()
            await observer.watch(Remote(server.url, name), name.split("-")[1], math.inf)
            assert_absent(secret, observer)
            seen.append(observer.seen)
        assert "[redacted]" in str(seen)
        await server.drain()


# In the route that is left out, a model fails in mid-answer, and so the guards discard what they hold.
@pytest.mark.parametrize("route", [route for route in ROUTES if route != "error_that_carries_a_result"])
@pytest.mark.parametrize("rounds", ROUNDS)
async def test_data_with_no_secret_comes_through_equal(route, rounds, autojump_clock):
    rng = random.Random(route)
    for _ in range(rounds):
        data = [rng.random(), uuid.UUID(int=rng.getrandbits(128)), int(rng.uniform(1e15, 2e15))]
        text = " ".join([prose(rng), *map(str, data), "https://example.org/" + "a%20b/" * 50, prose(rng)])
        # A turn does not end inside a number, since half of one may be a valid card number.
        places = [at for at in range(1, len(text)) if not text[at].isdigit()]
        middle, method, seed = rng.choice(places), rng.choice(METHODS[:-1]), rng.random()
        seen = []
        for guards in ([], random_guards(rng)):
            observer = Observer()
            pipe = getattr(Routes(random.Random(seed), text, middle, guards), route)()
            await observer.watch(pipe, method, math.inf)
            seen.append(comparable(observer.seen))
        assert seen[0].keys() == seen[1].keys()
        for where in seen[0]:
            if "turns" in route and where[0] in ("start", "end") and where[1][-1] == "model":
                # Until the next turn is known, "…" stands for the end of a turn that the guards are holding.
                for guarded, real in zip(seen[1][where], seen[0][where], strict=True):
                    assert re.fullmatch(re.escape(guarded).replace("…", ".*"), real), where
            else:
                assert seen[1][where] == seen[0][where], where


def comparable(seen):
    streams = {}
    for where, items in seen.items():
        if where[0] != "finish":
            streams.setdefault((where[0], where[2]) if where[0] == "callback" else where, []).append(
                as_text(items)
            )
    return {where: sorted(texts) for where, texts in streams.items()}
