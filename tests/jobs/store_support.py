"""Real stores and real owner processes for the tests of job storage."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import trio

from hosepipe.errors import JobBusy
from tests.server.wire import Redis


@contextmanager
def redis_server(*options):
    pytest.importorskip("coredis")
    if shutil.which("redis-server") is None:
        pytest.skip("redis-server is not installed")
    # pytest's own folders can be too long for a socket's path.
    with tempfile.TemporaryDirectory() as folder:
        redis = Redis(Path(folder))
        redis.start(*options)
        try:
            yield redis
        finally:
            redis.stop()


PRELUDE = """
import atexit, gc, sys, trio
from functools import partial
from hosepipe.errors import *
from hosepipe.jobs.stores import *
atexit.register(gc.freeze)  # Or a quarter of its time goes on collecting modules as it exits.
lease = float(sys.argv[2])
storage = open_storage(
    sys.argv[1], sqlite=partial(SQLiteStorage, lease=lease), redis=partial(RedisStorage, lease=lease)
)
"""


@contextmanager
def program(source, address, lease):
    """Run the `main` of `source` in a process, in which `storage` is the store at `address`."""
    command = [sys.executable, "-u", "-c", f"{PRELUDE}{source}\ntrio.run(main)", str(address), str(lease)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


async def write(storage, name, *records, status=None):
    async with storage.own(name) as lease:
        await lease.append(records, status)


async def write_when_free(storage, name, *records):
    with trio.fail_after(10):
        while True:
            try:
                return await write(storage, name, *records)
            except JobBusy:
                await trio.sleep(0.05)
