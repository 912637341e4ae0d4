"""A quick, seeded sample of each stress test."""

import json
import random
import sys
from collections import Counter

import pytest
import trio

from hosepipe_scenarios.loopback import no_real_account
from scenarios.stress import http_target, journal_target, socket_target, stream_target, tape_target
from scenarios.stress.crash_sweep import crash_sweep
from scenarios.stress.soak import soak
from scenarios.stress.sweep import sweep
from tests.support import slow


# In the last two, a generator's own timeout expires while a guard, or a stalled handler, holds its chunk.
@pytest.mark.parametrize("seed", [*range(3), *map(slow, range(3, 10)), 431, 5117])
def test_a_random_subject_keeps_the_promises_at_every_step(seed):
    counts = Counter()
    sweep(seed, counts, most_steps=120)
    assert counts["cancellation points"] or counts["subjects too long to sweep"]


@pytest.mark.parametrize("seed", [1, 4])
def test_a_random_job_keeps_the_promises_at_every_step(seed):
    counts = Counter()
    sweep(seed, counts, most_steps=200, as_job=True)
    assert counts["cancellation points"]


@pytest.mark.parametrize(("seeds", "points"), [((1, 20), 30), slow((1, 3, 7, 18, 19, 20), 80)])
def test_random_jobs_are_carried_on_after_a_kill_at_every_write(seeds, points):
    counts = Counter()
    for seed in seeds:
        crash_sweep(seed, counts)
    assert counts["points"] > points and counts["subjects that pause"]


@pytest.mark.parametrize("subjects", [8, slow(48)])
def test_the_modes_of_many_random_subjects_agree(subjects):
    counts = Counter()
    for seed in range(12, 12 + subjects):
        sweep(seed, counts, most_steps=0)
    assert counts.total() == subjects


@pytest.mark.parametrize("target", [stream_target, socket_target, journal_target, tape_target, http_target])
def test_fuzz_targets_hold_on_their_seeds_and_on_damaged_ones(target):
    choose = random.Random(0)
    for seed in target.seeds():
        target.check(seed)
        for _ in range(10):
            start = choose.randrange(2, len(seed))
            target.check(
                seed[:start] + choose.randbytes(choose.randrange(2)) + seed[start + choose.randrange(4) :]
            )


def test_a_journal_with_a_missing_or_wrong_field_gives_only_clear_errors():
    def places(data):
        for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
            yield data, key
            yield from places(data[key])

    choose, seeds = random.Random(0), journal_target.seeds()
    for _ in range(300):
        records = [json.loads(line) for line in choose.choice(seeds).split(b"\n")]
        data, key = choose.choice(list(places(records)))
        data[key] = choose.choice([None, -1, "x", [], {}])
        if choose.random() < 0.4:
            del data[key]
        journal_target.check("\n".join(map(json.dumps, records)).encode())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"input":"37ad61c0ca298273208fa6cc"', b'"input":[]'),
        (b'"error":{', b'"result":1,"error":{'),
        (b'"error":{', b'"items":[],"other":{'),
        (b'"name":"_charge"', b'"name":[1]'),
    ],
)
def test_a_damaged_record_of_unfinished_work_gives_only_clear_errors(old, new):
    journal = journal_target.seeds()[1]
    unfinished = journal[: journal.index(b'\n{"type":"end","at":["node:take#"]')]
    assert old in unfinished
    journal_target.check(unfinished.replace(old, new))


@pytest.mark.parametrize("other", [KeyError("another"), IndexError("declined")])
def test_the_journal_fuzzer_accepts_a_recorded_error_and_no_other(monkeypatch, other):
    before, _, after = journal_target.seeds()[1].partition(b"builtins.ValueError")
    # The journal ends with the step's error, so its node is replayed and does not catch this class.
    journal = before + b"builtins.KeyError" + after.split(b"\n")[0]
    journal_target.check(journal)

    async def fail(*_):
        raise other

    monkeypatch.setattr(journal_target, "step", fail)
    with pytest.raises(type(other)):
        journal_target.check(journal)


def test_the_seeds_of_the_http_fuzzer_are_valid_requests():
    assert {http_target.check(seed) for seed in http_target.seeds()} == {200}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_short_soak_leaves_no_task_or_descriptor():
    with no_real_account():
        samples, counts = trio.run(soak, 2, 0.3)
    assert counts["finished"]
    assert len({(sample["tasks"], sample["descriptors"]) for sample in samples}) == 1
