"""Correct programs end well, however odd they look, and say no more than they should."""

import json
import re
import shlex
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

import healthy

TRACE = Path(tempfile.gettempdir(), f"trace-{uuid.uuid4().hex}.json")
LATE = pytest.mark.job(3, healthy.__file__, "late_rank", env={"JAXMPI_TRACE": TRACE})
SESSION = """
import jax, jaxmpi as jm
1 / 0
jm.jit(lambda root: jm.bcast(1, root))(7).block_until_ready()
print("the sum is", jm.allreduce(1))
"""


def line_of(word):
    lines = Path(healthy.__file__).read_text().splitlines()
    return f"healthy.py:{1 + [line.endswith(f'# {word}') for line in lines].index(True)}"


def reports(job):
    assert job.returncode == 0, job.stdout + job.stderr
    return re.findall(r"^jaxmpi: .*(?:\n  .*)*", job.stderr, re.MULTILINE)


@pytest.fixture(scope="module", autouse=True)
def _remove_trace():
    yield
    TRACE.unlink(missing_ok=True)


@pytest.mark.job(2, healthy.__file__, "rank_0_is_frozen")
def test_a_stall_is_reported_without_rank_0(job):
    assert f"rank 1 waits in barrier at {line_of('frozen')}, and rank 0 does not" in reports(job)[0]


@LATE
def test_a_late_rank_gets_one_report(job):
    [report] = reports(job)
    assert f"rank 1 waits for rank 0 in recv float32[2] at {line_of('relay')}; still" in report
    assert "rank 2 waits for ranks 0-1 in allreduce sum float32[2]" in report


@LATE
def test_stats(job):
    rows, table = job.stdout.split("\n", 1)
    [row] = json.loads(rows)
    assert (row["operation"], row["line"]) == ("allreduce sum float32[2]", line_of("relay"))
    assert (row["calls"], row["bytes"]) == (3, 24)
    assert 1 < row["waiting_seconds"] <= row["seconds"]
    assert re.search(r"allreduce sum float32\[2\] +healthy.py:\d+ +3 +24 ", table)


@LATE
def test_trace(job):
    events = [event for event in json.loads(TRACE.read_text())["traceEvents"] if event["ph"] == "X"]
    sums = [[e for e in events if e["pid"] == r and "allreduce" in e["name"]] for r in range(3)]
    assert [len(calls) for calls in sums] == [4, 4, 4]
    assert {call["args"]["line"] for calls in sums for call in calls} == {line_of("relay")}
    late, waiting = sums[0][1], sums[2][1]  # on one clock, the one call lies within the other
    assert waiting["ts"] + 1e6 < late["ts"] < waiting["ts"] + waiting["dur"] + 1e5


@pytest.mark.job(2, healthy.__file__, "thread_comes_late")
def test_a_cycle_that_a_thread_will_break_is_no_deadlock(job):
    assert not reports(job)


@pytest.mark.job(2, healthy.__file__, "odd_endings")
def test_odd_endings(job):
    assert not reports(job)


@pytest.mark.job(4, healthy.__file__, "coupled", env={"JAXMPI_COUPLED": 1})
def test_coupled(job):
    assert not reports(job)


@pytest.mark.job(2, "sh", "-c", f"echo {shlex.quote(SESSION)} | {shlex.quote(sys.executable)} -i")
def test_an_interactive_interpreter_survives_exceptions(job):
    assert job.returncode == 0, job.stderr
    assert "ZeroDivisionError" in job.stderr
    assert "root is 7" in job.stderr
    assert job.stdout.count("the sum is") == 2


@pytest.mark.job(4, Path(healthy.__file__).with_name("soak.py"), 10_000, 2)
def test_a_short_soak(job):
    assert not reports(job)
    report = json.loads(job.stdout)
    assert report["calls"] >= 10_000
    assert report["wrong"] == 0
