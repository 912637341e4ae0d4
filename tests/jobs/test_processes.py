"""Whole jobs in real processes, which race, freeze, fill their disk and lose their Redis."""

import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
import trio

from hosepipe.jobs import open_store
from tests.jobs.store_support import redis_server

#: Pays three times, and waits for a line of input inside the second payment. It prints what it does.
PROGRAM = """
import atexit, gc, resource, signal, sys
from hosepipe import HosepipeError, Pipeline, step
from hosepipe.jobs import RedisStore, SQLiteStore

atexit.register(gc.freeze)  # Or a quarter of its time goes on collecting modules as it exits.
address, most_bytes = sys.argv[1], int(sys.argv[2])
if most_bytes:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

def pay(key):
    print("paid", key)
    if key == "b":
        sys.stdin.readline()
        return list(range(most_bytes))

pipeline = Pipeline(lambda _: step(pay, "a"), lambda _: step(pay, "b"), lambda _: step(pay, "c"))
store = (RedisStore if "://" in address else SQLiteStore)(address, lease=1)
print("ready")
sys.stdin.readline()
try:
    pipeline.invoke_sync("go", job=store.job("order"))
    print("finished")
except HosepipeError as error:
    print(type(error).__name__)
"""


@pytest.fixture(params=["sqlite", "redis"])
def address(request, tmp_path):
    if request.param == "sqlite":
        yield str(tmp_path / "jobs.db")
    else:
        with redis_server() as server:
            yield server.url


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(address, most_bytes=0):
            command = [sys.executable, "-u", "-c", PROGRAM, address, str(most_bytes)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 1, "text": True}
            process = stack.enter_context(subprocess.Popen(command, **pipes))
            stack.callback(process.kill)
            assert process.stdout.readline() == "ready\n"
            return process

        yield start


def run_to_second_payment(process):
    process.stdin.write("\n")
    assert [process.stdout.readline() for _ in range(2)] == ["paid a\n", "paid b\n"]
    return process


def finish(process):
    process.stdin.close()
    return process.stdout.read().splitlines()


async def carry_on(start, address):
    """Wait for the job to be free, say that the second payment was made, and return what is done after that."""
    store = open_store(address)
    with trio.fail_after(30):
        while (await store.list())[0].owned:
            await trio.sleep(0.05)
    assert finish(start(address)) == ["Paused"]
    (question,) = await store.job("order").questions()
    assert (question.kind, question.value.input) == ("interrupted", {"0": "b"})
    await store.job("order").answer(question.id, {"result": None})
    return finish(start(address))


def test_of_two_processes_that_race_for_a_job_one_pays(start, address):
    racers = [start(address), start(address)]
    for process in racers:
        process.stdin.write("\n")
    said = [[process.stdout.readline().strip()] for process in racers]
    said = [lines + finish(process) for lines, process in zip(said, racers, strict=True)]
    assert sorted(said) == [["JobBusy"], ["paid a", "paid b", "paid c", "finished"]]


async def test_an_owner_that_wakes_past_its_lease_starts_no_effect(start, address):
    frozen = run_to_second_payment(start(address))
    frozen.send_signal(signal.SIGSTOP)
    assert await carry_on(start, address) == ["paid c", "finished"]
    journal = await open_store(address).read("order")
    frozen.send_signal(signal.SIGCONT)
    assert finish(frozen) == ["LeaseLost"]
    assert await open_store(address).read("order") == journal


async def test_a_job_that_fills_its_disk_starts_no_effect_and_can_be_carried_on(start, tmp_path):
    address = str(tmp_path / "jobs.db")
    assert finish(start(address, 200_000)) == ["paid a", "paid b", "StorageError"]
    assert await carry_on(start, address) == ["paid c", "finished"]


async def test_a_job_that_loses_its_redis_starts_no_effect_and_can_be_carried_on(start):
    durable = ("--appendonly", "yes", "--appendfsync", "always")
    with redis_server(*durable) as server:
        process = run_to_second_payment(start(server.url))
        server.stop()
        assert finish(process) in (["StorageError"], ["LeaseLost"])
        server.start(*durable)
        assert await carry_on(start, server.url) == ["paid c", "finished"]
