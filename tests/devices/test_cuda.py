"""The real CUDA and NCCL code, on the doubles of the two libraries."""

import re

import pytest

import mistakes
from devices.machines import code_on, doctor_on, facts_of, output_of, rank_tests_on


@rank_tests_on(
    3, "device_paths", gpus=3, DOUBLES_AWARE=1, UNUSABLE_PATHS="", JAXMPI_RANKS_PER_NODE=2
)
def test_every_path_with_a_gpu_each(job):
    assert "cannot be used" not in output_of(job)


@rank_tests_on(
    *(2, "device_paths", "messages", "nonblocking", "communicators"),
    selection="not (derivatives_are_those or tangents) or vjp",  # the rest test JAX's side alone
    UNUSABLE_PATHS="nccl mpi",
)
def test_a_shared_gpu_and_an_mpi_that_is_not_aware(job):
    assert "cannot be used: ranks 0 and 1 share a GPU" in output_of(job)
    assert re.search("'mpi', which cannot be used: .* is not GPU-aware", job.stdout)


@rank_tests_on(2, "collectives", gpus=2)
def test_the_collectives_suite_through_nccl(job):
    assert " passed" in output_of(job)


@doctor_on(2, gpus=2)
def test_nccl_is_the_first_choice(job):
    assert facts_of(job)["device path"].startswith("nccl")


@doctor_on(1)
def test_one_rank(job):
    assert facts_of(job)["not nccl"] == "there is only one rank"


@doctor_on(2, gpus=2, DOUBLES_FAILING="ncclGetUniqueId")
def test_ipc_is_the_second(job):
    facts = facts_of(job)
    assert facts["device path"].startswith("ipc")
    assert facts["not nccl"] == "ncclGetUniqueId failed: unhandled system error"


@doctor_on(2, DOUBLES_AWARE=1, hosts={"count": 2})
def test_an_aware_mpi_is_the_third(job):
    facts = facts_of(job)
    assert facts["device path"].startswith("mpi")
    assert facts["not ipc"] == "ranks 0 and 1 are on different hosts"


@doctor_on(2, gpus=2, DOUBLES_FAILING="ncclCommInitRank cuIpcOpenMemHandle_v2")
def test_the_host_is_the_fourth(job):
    facts = facts_of(job)
    assert facts["device path"].startswith("host")
    assert facts["not ipc"] == "cuIpcOpenMemHandle_v2 failed: operation not supported"


@doctor_on(2, DOUBLES_FAILING="kernels")
def test_kernels_that_fail_their_trial_are_not_used(job):
    facts = facts_of(job)
    assert facts["device path"].startswith("whole")
    assert "the kernels gave a wrong result" in facts["not host"]


_ONE_RANK_FAILS = """
import os, pretend, jaxmpi as jm
if jm.world.rank == 1:
    os.environ["DOUBLES_FAILING"] = "ncclCommInitRank"
assert jm.allreduce(1) == 2
print(jm._core.device_path_of(jm.world.name))
"""


@code_on(2, _ONE_RANK_FAILS, gpus=2)
def test_all_ranks_give_up_a_path_that_fails_on_one(job):
    chosen = "('ipc', [('nccl', 'on rank 1, ncclCommInitRank failed: unhandled system error')])"
    assert output_of(job).count(chosen) == 2


_OWN_HOST_IDS = """
import os, pretend, jaxmpi as jm
os.environ["NCCL_HOSTID"] = f"host{jm.world.rank}"
assert jm.allreduce(1) == 2
print(jm._core.device_path_of(jm.world.name))
"""


@code_on(2, _OWN_HOST_IDS, gpus=1)
def test_nccl_serves_a_shared_gpu_if_it_takes_the_ranks_for_two_hosts(job):
    assert output_of(job).count("('nccl', [])") == 2


def _mistake(name):
    run = f"sys.argv[1:] = [{name!r}]; runpy.run_path({mistakes.__file__!r}, run_name='__main__')"
    return pytest.param(name, marks=code_on(2, f"import pretend, runpy, sys; {run}", gpus=2))


@pytest.mark.parametrize("name", [_mistake("reductions_differ"), _mistake("each_is_the_root")])
def test_mistakes_read_as_on_the_cpu(name, job):
    assert job.returncode != 0
    assert re.search(mistakes.PATTERNS[name], job.stderr), job.stderr


_MIXED = """
from mpi4py import MPI
if MPI.COMM_WORLD.rank == 0:
    import pretend
import jaxmpi as jm, numpy as np
with jm.options(device_path="whole"):
    print(jm.allreduce(np.ones(50_000))[-1], flush=True)
jm.allreduce(1).block_until_ready()
"""


@code_on(2, _MIXED)
def test_one_rank_on_a_gpu_and_one_on_the_cpu(job):
    assert job.stdout.count("2.0") == 2
    assert job.returncode != 0
    assert "only one's arrays are on a GPU" in job.stderr
