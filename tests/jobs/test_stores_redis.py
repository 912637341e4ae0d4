"""The Redis store's keys, and what it does when Redis or the connection fails."""

import gc
import socket
import ssl
from contextlib import suppress
from urllib.parse import quote

import pytest
import trio
import trustme

from hosepipe.errors import LeaseLost, StorageError
from hosepipe.jobs.stores import RedisStorage
from tests.jobs.store_support import redis_server, write

# coredis leaves its in-memory queues unclosed when a connection fails.
pytestmark = pytest.mark.filterwarnings("ignore:Unclosed <MemoryObject:ResourceWarning")


@pytest.fixture(autouse=True)
def collect_failed_connections():
    yield
    gc.collect()


@pytest.fixture
def redis():
    with redis_server() as server:
        yield server


async def lossy_proxy(redis, loses_reply, task_status):
    """Forward to Redis. If `loses_reply(request)` is "cut" or "silence", Redis acts but its reply is lost."""

    async def forward(near):
        fault = None

        async def requests():
            nonlocal fault
            async for data in near:
                fault = fault or loses_reply(data)
                await far.send_all(data)
            both.cancel_scope.cancel()

        with suppress(ExceptionGroup):
            async with await trio.open_unix_socket(redis.url[7:]) as far, trio.open_nursery() as both:
                both.start_soon(requests)
                async for data in far:
                    if fault == "cut":
                        both.cancel_scope.cancel()
                    elif fault is None:
                        await near.send_all(data)

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    task_status.started(f"redis://127.0.0.1:{listener.socket.getsockname()[1]}")
    await trio.serve_listeners(forward, [listener])


@pytest.mark.parametrize(
    ("operation", "fault"),
    [("acquire", "cut"), ("append", "cut"), ("append", "silence"), ("release", "cut"), ("answer", "cut")],
)
async def test_an_operation_whose_reply_is_lost_happens_once(redis, nursery, operation, fault):
    faults = [fault]

    def loses_reply(request):
        return faults.pop() if faults and f"\r\n{operation}\r\n".encode() in request else None

    storage = RedisStorage(await nursery.start(lossy_proxy, redis, loses_reply), lease=2)
    assert await storage.list() == []
    await write(storage, "job", "1", "2")
    await write(storage, "job", "3")
    assert await storage.answer("job", "q", "true") == "true"
    assert (await storage.read("job"), faults) == (["1", "2", "3"], [])
    await storage.aclose()


async def test_a_job_outlives_a_restart_of_a_redis_that_keeps_its_data():
    options = ("--appendonly", "yes", "--appendfsync", "always")
    with redis_server(*options) as redis:
        storage = RedisStorage(redis.url)
        async with storage.own("job") as lease:
            await lease.append(["1"])
            redis.stop()
            redis.start(*options)
            await lease.append(["2"])
        assert await storage.read("job") == ["1", "2"]


@pytest.mark.parametrize("appends", [False, True])
async def test_an_owner_is_stopped_when_redis_loses_its_data(redis, appends):
    storage = RedisStorage(redis.url, lease=1)
    with pytest.raises(LeaseLost, match="lost its data"):
        async with storage.own("job") as lease:
            await lease.append(["1"])
            redis.command("flushall")
            await (lease.append(["2"]) if appends else trio.sleep(10))
    assert await storage.read("job") == []


async def test_a_lost_redis_stops_the_owner_and_the_store_recovers_with_it(redis):
    storage = RedisStorage(redis.url, lease=0.5)
    with pytest.raises(LeaseLost, match="cannot use the job store in Redis"):
        async with storage.own("job"):
            redis.stop()
            await trio.sleep(10)
    with pytest.raises(StorageError, match=r"in Redis.*refused"):
        await storage.list()
    redis.start()
    await write(storage, "job", "1")


async def test_a_full_redis_refuses_writes_but_can_be_emptied(redis):
    storage = RedisStorage(redis.url)
    async with storage.own("job") as lease:
        await lease.append(["1"])
        redis.command("config", "set", "maxmemory", "1")

        async def refused(record):
            with pytest.raises(StorageError, match="maxmemory"):
                await lease.append([record])

        async with trio.open_nursery() as nursery:
            for record in "234":
                nursery.start_soon(refused, record)
    with pytest.raises(StorageError, match="maxmemory"):
        await write(storage, "other", "1")
    assert await storage.read("job") == ["1"]
    assert await storage.delete("job")


async def test_keys_of_format_1_are_read_and_extended(redis):
    fields = (
        "first_epoch e status paused count 1 size 7 changed 1700000000.5 retention 1e12 renewed 1700000000"
    )
    fields += " lease 8 appends 1 r:1 1 answers 1 q:1 q1 a:q1 true"
    redis.command("hset", "hosepipe:jobs:job:order-7", *fields.split())
    redis.command("zadd", "hosepipe:jobs:names", "0", "order-7")
    redis.command("set", "hosepipe:jobs:format", "1")
    storage = RedisStorage(redis.url)
    await write(storage, "order-7", "2")
    assert (await storage.read("order-7"), await storage.answers("order-7")) == (["1", "2"], {"q1": "true"})
    assert [(job.name, job.status) for job in await storage.list()] == [("order-7", "paused")]


async def test_a_newer_format_is_refused_and_other_prefixes_are_apart(redis):
    storage = RedisStorage(redis.url)
    await write(storage, "job", "1")
    assert redis.command("incr", "hosepipe:jobs:format") == "2\n"
    with pytest.raises(StorageError, match=r"format 2.*upgrade Hosepipe"):
        await storage.read("job")
    assert await RedisStorage(redis.url, prefix="other").list() == []


async def test_deleted_and_expired_jobs_leave_only_a_mark_and_a_closed_store_no_connection(redis):
    # A job that is still being written when its retention passes is not looked at again for a whole lease.
    storage = RedisStorage(redis.url, retention=1)
    await write(storage, "expired", "1")
    await write(storage, "deleted", "1")
    await trio.sleep(1.01)
    await storage.delete("deleted")
    await storage.aclose()
    assert sorted(redis.command("keys", "*").split()) == ["hosepipe:jobs:expired", "hosepipe:jobs:format"]
    assert redis.command("scard", "hosepipe:jobs:expired") == "1\n"
    assert len(redis.command("client", "list").splitlines()) == 1


async def test_tls_checks_the_certificate_and_errors_hide_the_password(tmp_path):
    authority, password = trustme.CA(), "p@ss/w%rd"
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    pem = str(tmp_path / "server.pem")
    options = ["--bind", "127.0.0.1", "--tls-port", str(port), "--tls-auth-clients", "no"]
    with redis_server(*options, "--tls-cert-file", pem, "--tls-key-file", pem, "--requirepass", password):
        url = f"rediss://:{quote(password, safe='')}@127.0.0.1:{port}"
        await write(RedisStorage(f"{url}?ssl_ca_certs={tmp_path / 'ca.pem'}"), "job", "1")
        with pytest.raises(StorageError, match="certificate verify failed"):
            await RedisStorage(url).list()
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        with pytest.raises(StorageError, match="password") as caught:
            await RedisStorage(f"rediss://:hunter2@127.0.0.1:{port}", ssl_context=context).list()
        assert "hunter2" not in str(caught.value)
