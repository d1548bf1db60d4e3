"""Every mistake ends the job, with its cause said once."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import mistakes
from launching import launch

ON_TWO_NODES = {"JAXMPI_RANKS_PER_NODE": 1}
# Those that have nothing to do with the path that data takes.
PATHLESS = {"every_rank_raises", "freed_communicator", "error_that_nobody_reads", "one_rank_raises"}
JOBS = {
    **{name: (name, 2, {}) for name in mistakes.PATTERNS},
    **{
        f"{name} on two nodes": (name, 2, ON_TWO_NODES)
        for name in mistakes.PATTERNS
        if name not in PATHLESS
    },
    "every_rank_sends on 4 ranks": ("every_rank_sends", 4, {"JAXMPI_RANKS_PER_NODE": 2}),
    "reductions_differ on 4 ranks": ("reductions_differ", 4, {"JAXMPI_RANKS_PER_NODE": 2}),
}


@pytest.fixture(scope="module")
def jobs(request):
    """They mostly wait, so several run at once."""
    wanted = [
        item.callspec.params["label"]
        for item in request.session.items
        if item.module is request.module
    ]
    before = set(os.listdir("/dev/shm"))
    with ThreadPoolExecutor(3) as pool:
        yield {
            label: pool.submit(launch, ranks, mistakes.__file__, name, env=env, timeout=45)
            for label in wanted
            for name, ranks, env in [JOBS[label]]
        }
    assert not [name for name in set(os.listdir("/dev/shm")) - before if is_abandoned(name)]


def is_abandoned(name):
    """Other jobs may be running beside ours."""
    for process in psutil.process_iter():
        try:
            if any(name in mapping.path for mapping in process.memory_maps()):
                return False
        except psutil.Error:
            pass
    return os.path.exists(f"/dev/shm/{name}")


@pytest.mark.parametrize("label", JOBS)
def test_mistake(label, jobs):
    job = jobs[label].result()
    output = job.stdout + job.stderr
    assert job.returncode != 0, output
    assert re.search(mistakes.PATTERNS[JOBS[label][0]], output), output
    assert len(re.findall("^jaxmpi: ", output, re.MULTILINE)) <= 1, output
