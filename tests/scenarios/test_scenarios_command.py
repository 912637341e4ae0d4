import json
import shlex
import subprocess
import sys

import pytest

APP = """
from hosepipe import Pipe
from hosepipe.testing import Scripted

ready = Pipe(Scripted("Hello"))

def make(model):
    print("building")
    return Pipe(model)

def broken(model):
    raise KeyError("no such setting")
"""


@pytest.fixture
def scenarios(tmp_path):
    (tmp_path / "app.py").write_text(APP)

    def run(*arguments):
        command = [sys.executable, "-m", "hosepipe", "scenarios", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    return run


def test_it_shows_progress_and_then_a_table(scenarios):
    done = scenarios("app:make", "--suite", "slow", "--only", "as a handler")
    assert done.returncode == 0
    assert done.stderr.startswith("running slow on make")
    assert "drop_oldest" in done.stdout
    assert "1 passed, 0 failed, 0 skipped: 20 trials" in done.stdout


def test_json_is_all_that_goes_to_standard_output(scenarios):
    report = json.loads(scenarios("app.py:make", "--suite", "failures", "--seed", "7", "--json").stdout)
    assert (report["passed"], report["seed"], len(report["verdicts"])) == (True, 7, 9)
    assert report["verdicts"][0]["scenario"] == "consumer disconnects before the first chunk"


def test_the_printed_command_replays_a_failure(scenarios):
    def explanation(done):
        assert done.returncode == 1
        return done.stdout[done.stdout.index("FAIL never_stops:") :].split("\n\n")[0]

    first = scenarios("hosepipe_scenarios.faulty:never_stops", "--only", "cancelled at each", "--seed", "5")
    replay = shlex.split(explanation(first).rpartition("Replay: hosepipe scenarios ")[2])
    assert explanation(scenarios(*replay)) == explanation(first)
    assert first.stderr == "running cancellation on never_stops\n"


@pytest.mark.parametrize(
    ("target", "status", "message"),
    [("app:ready", 2, "the scenarios must supply its model"), ("app:broken", 1, "no such setting")],
)
def test_a_bad_target_is_explained(scenarios, target, status, message):
    done = scenarios(target)
    assert done.returncode == status
    assert message in done.stderr
    assert "Traceback" not in done.stderr
