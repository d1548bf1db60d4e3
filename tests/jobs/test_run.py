"""`jaxmpi run`."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from jaxmpi.cli.launcher import LauncherError, Library, find_launcher
from jaxmpi.cli.rank import share
from launching import jaxmpi, launch

REPORT = """
import json, os, sys
from mpi4py import MPI
mine = dict(cpus=sorted(os.sched_getaffinity(0)), arguments=sys.argv[1:], env=dict(os.environ))
everyone = MPI.COMM_WORLD.gather(mine)
if everyone:
    print(json.dumps(everyone))
"""
CPUS = sorted(os.sched_getaffinity(0))


def reports(job):
    assert job.returncode == 0, job.stderr
    return json.loads(job.stdout)


def test_ranks_form_one_job_on_disjoint_cores(tmp_path):
    script = tmp_path / "a folder" / "it's here.py"
    script.parent.mkdir()
    script.write_text(REPORT)
    arguments = ["two words", "", ":", "-n", "$HOME"]
    n = min(2, len(CPUS))
    ranks = reports(launch(n, script, *arguments))
    assert [rank["arguments"] for rank in ranks] == [arguments] * n
    assert sorted(cpu for rank in ranks for cpu in rank["cpus"]) == CPUS


def test_more_ranks_than_cores_stay_inside_the_mask_and_yield(tmp_path):
    (tmp_path / "report.py").write_text(REPORT)
    os.sched_setaffinity(0, CPUS[-1:])
    try:
        ranks = reports(launch(2, "-m", "report", cwd=tmp_path, env={"OMP_NUM_THREADS": 7}))
    finally:
        os.sched_setaffinity(0, CPUS)
    assert [rank["cpus"] for rank in ranks] == [CPUS[-1:]] * 2
    expected = {"OMPI_MCA_mpi_yield_when_idle": "1", "PJRT_NPROC": "1", "OMP_NUM_THREADS": "7"}
    assert expected.items() <= ranks[1]["env"].items()


def test_python_is_ours_without_activation_and_its_status_is_passed_on():
    code = "import sys; print(sys.prefix); sys.exit(3)"
    job = launch(1, "python3", "-c", code, env={"PATH": os.defpath})
    assert (job.returncode, job.stdout.splitlines()[0]) == (3, sys.prefix)


def test_a_process_that_has_started_mpi_can_launch_a_job(tmp_path):
    (tmp_path / "report.py").write_text(REPORT)
    launching = "subprocess.run([sys.executable, *'-m jaxmpi run -n 2 report.py'.split()])"
    code = f"import subprocess, sys, mpi4py.MPI; sys.exit({launching}.returncode)"
    parent = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ, capture_output=True, timeout=60
    )
    assert len(reports(parent)) == 2


def test_a_signal_ends_the_ranks():
    code = "import os, time; print(os.getpid(), flush=True); time.sleep(60)"
    command = [sys.executable, "-m", "jaxmpi", "run", "-n", "1", sys.executable, "-c", code]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as job:
        rank = psutil.Process(int(job.stdout.readline()))
        job.send_signal(signal.SIGTERM)
        job.wait(timeout=20)
    assert not rank.is_running() or rank.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-n", "0", "true"], "at least 1, got '0'"),
        (["-n", "2"], "nothing to run"),
        (["-n", "2", "missing.py"], "'missing.py' is neither"),
    ],
)
def test_mistakes_are_named(arguments, message):
    job = jaxmpi("run", *arguments)
    assert job.returncode != 0
    assert message in job.stderr


def fake_launcher(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{version}'\n")
    path.chmod(0o755)
    return str(path)


def test_the_launcher_belongs_to_the_library(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    library = Library(tmp_path / "usr/lib/x86_64-linux-gnu/libmpich.so.12", "MPICH Version: 4.0.2")
    fake_launcher(tmp_path / "usr/bin/mpiexec", "mpiexec (OpenRTE) 4.0.2")
    fake_launcher(tmp_path / "path/mpiexec", "HYDRA build details: Version: 5.0.2")
    with pytest.raises(LauncherError, match=r"libmpich\.so\.12 \(MPICH Version: 4\.0\.2\)"):
        find_launcher(library)
    for name in ("path/mpiexec", "usr/bin/mpiexec.mpich"):
        launcher = fake_launcher(tmp_path / name, "HYDRA build details: Version: 4.0.2")
        assert find_launcher(library) == [launcher]


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (1, [[[0, 3], [1, 4], [2, 5]]]),
        (2, [[[0, 3]], [[1, 4], [2, 5]]]),
        (4, [[[0]], [[3], [1]], [[4]], [[2], [5]]]),
        (7, [[]] * 7),
    ],
)
def test_cores_are_split_only_when_they_must_be(size, expected):
    assert [share([[0, 3], [1, 4], [2, 5]], rank, size) for rank in range(size)] == expected
