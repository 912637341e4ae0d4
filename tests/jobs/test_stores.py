"""What all three stores do, and what the two durable ones do across processes."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

import pytest
import trio

from hosepipe.errors import ConfigurationError, JobBusy, JobExpired, LimitExceeded, StorageError, UnknownJob
from hosepipe.jobs.stores import MemoryStorage, RedisStorage, SQLiteStorage, open_storage
from tests.jobs.store_support import program, redis_server, write, write_when_free

durable = pytest.mark.parametrize("kind", ["sqlite", "redis"])
AWKWARD = [
    "",
    " ",
    "a",
    "A",
    "a\0b",
    "a\nb",
    "a%",
    "a_",
    "a*",
    "[a",
    "'; DROP TABLE jobs; --",
    "é",
    "\ud83d",
    "😀",
]


@pytest.fixture(scope="module")
def redis():
    with redis_server() as server:
        yield server


@pytest.fixture(params=["memory", "sqlite", "redis"])
def kind(request):
    return request.param


@pytest.fixture
def address(kind, request, tmp_path):
    if kind != "redis":
        return tmp_path / "jobs.db"
    server = request.getfixturevalue("redis")
    server.command("flushall")
    return server.url


@pytest.fixture
def new_storage(kind, address):
    made = []

    def new(**options):
        durable_class = SQLiteStorage if kind == "sqlite" else RedisStorage
        made.append(MemoryStorage(**options) if kind == "memory" else durable_class(address, **options))
        return made[-1]

    yield new
    for storage in made:
        trio.run(storage.aclose)


@pytest.fixture
def storage(new_storage):
    return new_storage()


async def test_a_journal_grows_across_owners_and_is_read_from_any_record(storage):
    assert await storage.read("job") == []
    async with storage.own("job") as lease:
        await lease.append(["1", "2", "3"])
        await lease.append([])
        await lease.append(["", "5"])
        assert await storage.read("job", 4) == ["5"]
    async with storage.own("job") as lease:
        assert lease.count == 5
        await lease.append([""])
    records = ["1", "2", "3", "", "5", ""]
    for after in [*range(9), 10**30]:
        assert await storage.read("job", after) == records[after:]


async def test_a_journal_of_many_pages_comes_back_whole(storage):
    records = [f'"{n}"' + "x" * (700_000 if n % 1000 == 7 else 0) for n in range(6000)]
    async with storage.own("job") as lease:
        for start in range(0, 3000, 10):
            await lease.append(records[start : start + 10])
        await lease.append(records[3000:])
    assert await storage.read("job") == records
    assert await storage.read("job", 2995) == records[2995:]


async def test_any_text_stays_text(storage):
    record = '"\0\r\u2028\ud83d 😀"'
    for name in AWKWARD:
        await write(storage, name, record, ascii(name), status=name)
        assert await storage.answer(name, name, name) == name
    for name in AWKWARD:
        assert await storage.read(name) == [record, ascii(name)]
        assert await storage.answers(name) == {name: name}
        assert [job.name for job in await storage.list(name)] == sorted(
            n for n in AWKWARD if n.startswith(name)
        )
        assert [job.name for job in await storage.list(status=name)] == [name]


async def test_a_job_has_one_owner_and_cannot_be_deleted_under_it(storage):
    async with storage.own("job") as lease:
        with pytest.raises(JobBusy, match="'job' is already running"):
            await write(storage, "job", "2")
        with pytest.raises(JobBusy, match="cannot be deleted"):
            await storage.delete("job")
        await lease.append(["1"])
    with pytest.raises(StorageError, match="released"):
        await lease.append(["3"])
    assert await storage.read("job") == ["1"]


async def test_an_error_leaves_the_block_unwrapped_and_frees_the_job(storage):
    with pytest.raises(KeyError):
        async with storage.own("job"):
            raise KeyError
    assert await storage.list() == []
    await write(storage, "job", "1")


@pytest.mark.parametrize("turns", range(8))
async def test_after_cancellation_the_job_is_free_and_has_the_appends_that_returned(storage, turns):
    returned = []

    async def run():
        async with storage.own("job") as lease:
            while True:
                await lease.append([str(len(returned))])
                returned.append(str(len(returned)))
                await trio.lowlevel.cancel_shielded_checkpoint()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        for _ in range(turns**3):
            await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    await write(storage, "job", "next")
    assert await storage.read("job") == [*returned, "next"]


async def test_concurrent_appends_keep_the_order_of_their_calls(storage):
    called = {}

    async def append(lease, n):
        called.setdefault(lease.name, []).extend([f"{n}a", f"{n}b"])
        await lease.append([f"{n}a", f"{n}b"])

    async def run(name):
        async with storage.own(name) as lease, trio.open_nursery() as nursery:
            for n in range(40):
                nursery.start_soon(append, lease, n)

    async with trio.open_nursery() as nursery:
        for n in range(30):
            nursery.start_soon(run, str(n))
    assert {job.name: await storage.read(job.name) for job in await storage.list()} == called


async def test_the_first_answer_holds(storage):
    await write(storage, "job", "1")
    holding = set()

    async def answer(text):
        holding.add(await storage.answer("job", "q", text))

    async with trio.open_nursery() as nursery:
        for n in range(10):
            nursery.start_soon(answer, str(n))
    (first,) = holding
    async with storage.own("job"):
        await storage.answer("job", "other", "true")
    assert await storage.answers("job") == {"q": first, "other": "true"}


async def test_a_new_job_inherits_nothing_from_a_deleted_one(storage):
    await write(storage, "job", "1", status="paused")
    await storage.answer("job", "q", "true")
    assert (await storage.delete("job"), await storage.delete("job")) == (True, False)
    with pytest.raises(UnknownJob):
        await storage.answer("job", "q", "true")
    await write(storage, "job", "2")
    assert (await storage.read("job"), await storage.answers("job")) == (["2"], {})
    assert [job.status for job in await storage.list()] == [""]


async def test_a_listing_describes_each_job(storage):
    await write(storage, "b", '"é"', "12", status="paused")
    await write(storage, "b", "3")
    await storage.answer("b", "q", "true")
    await write(storage, "c", status="done")
    async with storage.own("a"):
        jobs = await storage.list()
    assert [(job.name, job.status, job.owned, job.records, job.size) for job in jobs] == [
        ("a", "", True, 0, 0),
        ("b", "paused", False, 3, 12),
        ("c", "done", False, 0, 0),
    ]
    assert jobs[1].changed <= jobs[2].changed
    assert abs((datetime.now(UTC) - jobs[1].changed).total_seconds()) < 60


async def test_a_listing_of_many_pages_has_every_job_once(storage):
    names = [f"job-{n:03}" for n in range(600)]
    async with trio.open_nursery() as nursery:
        for name in [*names, "jo", "other"]:
            nursery.start_soon(write, storage, name, "1")
    assert [job.name for job in await storage.list("job")] == names


async def test_retention_removes_a_job_unless_it_is_running(new_storage):
    storage = new_storage(retention=0.05)
    async with storage.own("old") as lease:
        await lease.append(["1"])
        await storage.answer("old", "q", "true")
    async with storage.own("running") as lease:
        await lease.append(["1"])
        await trio.sleep(0.1)
        assert await storage.read("old") == []
        assert [job.name for job in await storage.list()] == ["running"]
        with pytest.raises(JobExpired):
            await write(storage, "old", "2")
        assert await storage.delete("old")
        async with storage.own("old") as again:
            assert (again.count, await storage.answers("old")) == (0, {})
        assert await storage.read("running") == ["1"]


async def test_an_expired_job_keeps_its_name_but_a_thread_does_not(storage):
    for name in ("job", "hosepipe-chat/thread"):
        await write(storage, name, "1")
        assert [await storage.expire(name), await storage.expire(name)] == [True, False]
    assert not await storage.expire("unused")
    for name in ("unused", "hosepipe-chat/thread"):
        await write(storage, name, "2")
        assert await storage.read(name) == ["2"]
    with pytest.raises(JobExpired, match="delete the job"):
        await write(storage, "job", "2")


async def test_by_default_a_job_waits_for_years(tmp_path, monkeypatch):
    for storage in (MemoryStorage(), SQLiteStorage(tmp_path / "jobs.db")):
        await write(storage, "job", "1", status="paused")
        monkeypatch.setattr(time, "time", partial(float, time.time() + 1e9))
        assert await storage.read("job") == ["1"]


@durable
async def test_a_job_keeps_the_retention_of_the_store_that_ran_it(new_storage):
    await write(new_storage(retention=None), "kept", "1")
    hasty = new_storage(retention=0.001)
    await hasty.answer("kept", "q", "true")
    await trio.sleep(0.01)
    await write(hasty, "other", "1")
    assert await hasty.read("kept") == ["1"]


async def test_bad_arguments_are_refused_and_write_nothing(storage):
    async with storage.own("job") as lease:
        for records in (["1", "2\n3"], "123"):
            with pytest.raises(ConfigurationError, match="each of one line"):
                await lease.append(records)
        with pytest.raises(LimitExceeded):
            await lease.append(["x" * 2**20] * 65)
        await lease.append(["1"])
    with pytest.raises(LimitExceeded, match="4,096"):
        await write(storage, "x" * 4097)
    with pytest.raises(ConfigurationError, match="must be a str, not int"):
        await write(storage, 7)
    assert await storage.read("job") == ["1"]


def test_one_store_serves_several_runs_and_threads(storage):
    trio.run(write, storage, "first", "1")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: trio.run(write_when_free, storage, "shared", str(n)), range(12)))
    assert sorted(map(int, trio.run(storage.read, "shared"))) == list(range(12))


async def test_a_store_works_on_the_virtual_clock(storage, autojump_clock):
    async with storage.own("job") as lease:
        await trio.sleep(3600)
        await lease.append(["1"])
    assert trio.current_time() == 3600


async def test_the_memory_store_refuses_writes_past_its_bound_until_a_job_is_deleted():
    storage = MemoryStorage(max_bytes=10_000)
    await write(storage, "a", "x" * 6000)
    async with storage.own("b") as lease:
        for record in ("x" * 6000, "this would follow a gap"):
            with pytest.raises(StorageError, match="full at 10,000 bytes"):
                await lease.append([record])
    assert [job.name for job in await storage.list()] == ["a"]
    await storage.delete("a")
    await write(storage, "b", "x" * 6000)


@durable
def test_an_idle_store_ends_its_thread_and_starts_another_when_needed(storage):
    before = set(threading.enumerate())
    trio.run(write, storage, "job", "1")
    (thread,) = set(threading.enumerate()) - before
    thread.join(10)
    assert not thread.is_alive()
    assert trio.run(storage.read, "job") == ["1"]


FORKER = """
import os
async def in_child():
    async with storage.own("child") as lease:
        await lease.append(["1"])
async def main():
    await storage.list()
trio.run(main)
if os.fork() == 0:
    trio.run(in_child)
    os._exit(0)
os.wait()
"""


@durable
async def test_a_forked_process_can_use_its_parents_store(storage, address):
    with program(FORKER, address, 8) as process:
        assert process.wait(30) == 0
    assert await storage.read("child") == ["1"]


@durable
async def test_a_lease_is_renewed_while_the_event_loop_is_blocked(new_storage):
    async with new_storage(lease=0.6).own("job") as lease:
        time.sleep(1)
        with pytest.raises(JobBusy):
            await write(new_storage(), "job", "2")
        await lease.append(["1"])


WRITER = """
async def main():
    async with storage.own("job") as lease:
        while True:
            await lease.append([f"{lease.count}a", f"{lease.count}b"])
            print(lease.count)
"""


@durable
async def test_a_killed_owner_loses_no_confirmed_append_and_its_job_becomes_free(storage, address):
    with program(WRITER, address, lease=1) as owner:
        confirmed = [owner.stdout.readline() for _ in range(50)]
        assert [job.owned for job in await storage.list()] == [True]
        owner.send_signal(signal.SIGKILL)
        confirmed += owner.stdout.read().split()
    await write_when_free(storage, "job", "next")
    *records, last = await storage.read("job")
    assert len(records) >= int(confirmed[-1])
    assert (records, last) == ([f"{n}{half}" for n in range(0, len(records), 2) for half in "ab"], "next")


SLEEPER = """
async def main():
    try:
        async with storage.own("job") as lease:
            await lease.append(["first"])
            print("owning")
            if input() == "append":
                await lease.append(["stale"], "stale")
            await trio.sleep_forever()
    except LeaseLost as error:
        print(error)
"""


@durable
@pytest.mark.parametrize("then", ["append", "wait"])
async def test_an_owner_that_froze_past_its_lease_is_stopped_and_writes_nothing(storage, address, then):
    with program(SLEEPER, address, lease=1) as frozen:
        assert frozen.stdout.readline() == "owning\n"
        frozen.send_signal(signal.SIGSTOP)
        await write_when_free(storage, "job", "second")
        async with storage.own("job") as lease:
            frozen.send_signal(signal.SIGCONT)
            assert frozen.communicate(f"{then}\n", 10)[0].startswith("lost the lease on the job 'job'")
            await lease.append(["third"])
    assert await storage.read("job") == ["first", "second", "third"]
    assert [job.status for job in await storage.list()] == [""]


RACER = """
async def main():
    print("ready")
    input()
    turns = 0
    while turns < 40:
        try:
            async with storage.own("job") as lease:
                seen = len(await storage.read("job"))
                await lease.append([str(seen)])
                turns += 1
        except JobBusy:
            await trio.sleep(0.001)
"""


@durable
async def test_processes_that_race_for_a_job_in_a_new_store_take_turns(storage, address):
    with program(RACER, address, 8) as one, program(RACER, address, 8) as two:
        assert (one.stdout.readline(), two.stdout.readline()) == ("ready\n", "ready\n")
        for racer in (one, two):
            print(file=racer.stdin, flush=True)
        assert (one.wait(30), two.wait(30)) == (0, 0)
    assert await storage.read("job") == [str(n) for n in range(80)]


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("jobs.db", "jobs.db"),
        (" jobs.db\n", "jobs.db"),
        ("redis", "redis"),
        ("my jobs?.db", "my jobs?.db"),
        ("~/jobs.db", os.path.expanduser("~/jobs.db")),
        ("sqlite:jobs.db", "jobs.db"),
        ("SQLite://jobs.db", "jobs.db"),
        ("sqlite:///jobs.db", "jobs.db"),
        ("sqlite:/var/jobs.db", "/var/jobs.db"),
        ("sqlite:////var/jobs.db", "/var/jobs.db"),
    ],
)
def test_a_text_names_a_file(text, path):
    assert open_storage(text).path == os.path.abspath(path)


async def test_a_text_names_a_redis(redis):
    storage = open_storage(redis.url.replace("unix", "UNIX"))
    await write(storage, "named", "1")
    await storage.aclose()
    assert redis.command("hget", "hosepipe:jobs:job:named", "r:1") == "1\n"


@pytest.mark.parametrize(
    "text",
    ["", "sqlite:", ":memory:", "sqlite:///:memory:", "postgres://u:secret@db/x", "redis://:secret/@db"],
)
def test_a_text_that_names_no_store_is_refused_without_its_password(text):
    with pytest.raises(ConfigurationError) as caught:
        open_storage(text)
    assert "secret" not in str(caught.value)


def test_a_command_that_only_looks_can_refuse_a_missing_file(tmp_path):
    with pytest.raises(ConfigurationError, match="there is no job store at"):
        open_storage(str(tmp_path / "typo.db"), must_exist=True)
    assert list(tmp_path.iterdir()) == []
