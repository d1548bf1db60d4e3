"""`jaxmpi doctor`, alone and under a launcher."""

import json
import os

from launching import jaxmpi, launch


def texts(job, kind):
    return {entry["topic"]: entry["text"] for entry in json.loads(job.stdout)[kind]}


def test_alone():
    job = jaxmpi("doctor", env={"COLUMNS": 200})
    assert job.returncode == 0, job.stdout + job.stderr
    for words in ("libmpi", "mpiexec", "jaxlib", "FFT engine", "passed", "No problems"):
        assert words in job.stdout


def test_oversubscription_is_a_problem():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    try:
        job = launch(2, "jaxmpi", "doctor", "--json")
    finally:
        os.sched_setaffinity(0, before)
    facts, problems = texts(job, "facts"), texts(job, "problems")
    assert job.returncode == 1
    assert (facts["ranks"], facts["nodes"], facts["ranks per node"]) == ("2", "1", "2")
    assert facts["self-test"].startswith("passed")
    assert list(problems) == ["oversubscription"]
    assert "Start fewer ranks" in problems["oversubscription"]


def test_without_mpi():
    job = jaxmpi("doctor", "--json", env={"MPI4PY_LIBMPI": "/nowhere/libmpi.so"})
    assert job.returncode == 1
    assert "pip install mpich" in texts(job, "problems")["start"]
