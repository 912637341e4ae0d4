import shutil
import tempfile
from functools import partial
from pathlib import Path
from uuid import uuid4

import pytest

from hosepipe.server import RedisLog, ServerLimits, serve
from tests.server.wire import Redis


def _redis():
    pytest.importorskip("coredis")
    if shutil.which("redis-server") is None:
        pytest.skip("redis-server is not installed")
    # pytest's own folders can be too long for a socket's path.
    with tempfile.TemporaryDirectory() as folder:
        redis = Redis(Path(folder))
        redis.start()
        yield redis
        redis.stop()


shared_redis = pytest.fixture(_redis, scope="session", name="shared_redis")
own_redis = pytest.fixture(_redis, name="own_redis")


@pytest.fixture(params=["memory", "redis"])
def new_log(request):
    """Makes the log for each server of one test. On Redis they share their runs."""
    if request.param == "memory":
        return lambda: None
    return partial(RedisLog, request.getfixturevalue("shared_redis").url, prefix=uuid4().hex)


@pytest.fixture
def launch(nursery):
    async def launch(targets, limits=None, **options):
        return await nursery.start(
            partial(serve, targets, port=0, limits=ServerLimits(**limits or {}), **options)
        )

    return launch


@pytest.fixture
def on_log(launch, new_log):
    """`launch`, once on each run log."""
    return lambda *arguments, **options: launch(*arguments, log=new_log(), **options)
