"""Marks for jobs on a pretended machine. `pretend.py` lists what describes one."""

import json
import os
from pathlib import Path

import pytest

HERE = Path(__file__).parent
_SEARCH_PATH = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))


def job_on(ranks, *program, gpus=1, hosts=None, **variables):
    env = {"PYTHONPATH": _SEARCH_PATH, "DOUBLES_GPUS": gpus, **variables}
    return pytest.mark.job(
        ranks, *program, env=env, timeout=400, **({"hosts": hosts} if hosts else {})
    )


def code_on(ranks, code, **machine):
    return job_on(ranks, "python", "-c", code, **machine)


def rank_tests_on(ranks, *names, selection="", **machine):
    files = [str(HERE.parent / "ranks" / f"test_{name}.py") for name in names]
    options = [
        "-q",
        "-rsf",
        "--tb=short",
        "--capture=sys",
        "-p",
        "no:cacheprovider",
        "-p",
        "pretend",
    ]
    return job_on(ranks, "-m", "pytest", *options, "-k", selection, *files, **machine)


def doctor_on(ranks, **machine):
    code = "import pretend, sys; from jaxmpi.cli import main; sys.argv[1:] = ['doctor', '--json']"
    return code_on(ranks, f"{code}; main()", **machine)


def output_of(job):
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout


def facts_of(job):
    """Of a doctor, whose self-test must have passed. It may well find the ranks crowded."""
    assert '"facts"' in job.stdout, job.stdout + job.stderr
    facts = {fact["topic"]: fact["text"] for fact in json.loads(job.stdout)["facts"]}
    assert facts.get("self-test", "").startswith("passed"), job.stdout
    return facts
