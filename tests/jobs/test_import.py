"""Imports that must be refused."""

import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("env", "remedy"),
    [
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"}, "jaxmpi run -n 4 PROGRAM"),
        ({"MPI4PY_RC_THREAD_LEVEL": "funneled"}, "needs 'multiple'"),
    ],
    ids=["launcher of another MPI", "thread level"],
)
def test_import_is_refused(env, remedy):
    command = [sys.executable, "-c", "import jaxmpi"]
    job = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)
    assert job.returncode == 1
    assert "ImportError" in job.stderr
    assert remedy in job.stderr


def test_import_leaves_out_what_only_commands_need():
    code = "import jaxmpi, sys; print(*{'rich', 'matplotlib', 'psutil'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60).split() == []
