"""What must hold for a job's journal, whatever its records: reading it and carrying it on give only clear errors.

Each line of an input is a record. A replay may also raise an error that a record says a step raised.
"""

import json
import operator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from hosepipe import END, START, Graph, HosepipeError, Paused, Pipe, ToolCall, ask, current_run, step, tool
from hosepipe.jobs import MemoryStore
from hosepipe.jobs.declared import full_name
from hosepipe.testing import Scripted
from hosepipe_scenarios.harness import Harness

PACKAGES = ["hosepipe.jobs"]


@dataclass
class Till:
    """The state of the job's graph, and the result of its step."""

    amounts: Annotated[list[Decimal], operator.add]


async def _charge(amount: int) -> Till:
    if amount > 5:
        raise ValueError("declined")
    return Till([Decimal(amount)] * 4)


async def _take(text):
    with suppress(ValueError):
        await step(_charge, 6)
    till = await step(_charge, 5)
    if isinstance(till, Till):  # A replay returns whatever value the record holds.
        current_run().update(amounts=till.amounts)
    yield "Taken."


def _reply(request):
    return "Done." if len(request.messages) > 1 else ["Wait. ", ToolCall("1", "_charge", {"amount": 1})]


_GRAPH = Graph("shop", state=Till).add_node("take", _take)
_GRAPH.add_node("clerk", Pipe(Scripted(_reply), tools=[tool(_charge, approve=ask)]))
for _name in ("take", "clerk"):
    _GRAPH.add_edge(START, _name).add_edge(_name, END)
_SHOP = _GRAPH.compile()


async def _carry_on(job):
    async with _SHOP.transform(["Hi"], job=job) as items:
        async for _ in items:
            pass


async def _use(records):
    store = MemoryStore()
    async with store.own("job") as lease:
        await lease.append(records, "paused")
    job = store.job("job")
    with suppress(HosepipeError):
        await job.state()
    with suppress(HosepipeError):
        for question in await job.questions(_SHOP):
            await job.answer(question.id, True)
    try:
        with suppress(HosepipeError):
            await _carry_on(job)
    except Exception as error:
        if not any(_is_record_of(error, record) for record in records):
            raise


def _is_record_of(error, record):
    """Return whether `record` holds an error of this class, with these arguments."""
    with suppress(ValueError, LookupError, TypeError):
        saved = json.loads(record)["error"]
        is_same_class = saved["class"] == full_name(type(error))
        return is_same_class and tuple(saved.get("args", [saved["message"]])) == error.args
    return False


def check(data):
    harness = Harness(0)
    harness.run(lambda: _use(data.decode(errors="replace").split("\n")), [])
    assert harness.stuck is None, harness.stuck


def seeds():
    async def journals():
        store = MemoryStore()
        job = store.job("job")
        with suppress(Paused):
            await _carry_on(job)
        paused = await store.read("job")
        await job.answer((await job.questions())[0].id, True)
        await _carry_on(job)
        made.extend([paused[:6], paused, await store.read("job")])

    made = []
    Harness(0).run(journals, [])
    return ["\n".join(records).encode() for records in made]
