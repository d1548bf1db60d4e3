"""Jobs on hosts of their own, under a real launcher. They need root."""

import pytest

import healthy
import mistakes
from jaxmpi.cli.launcher import loaded_library


def _over(layer):
    """One of MPICH's network layers, or "" for its default."""
    options = {"hosts": {"count": 2, "slots": 2}, "env": {"MPIR_CVAR_CH4_NETMOD": layer}}
    return pytest.param(
        layer, marks=pytest.mark.job(4, healthy.__file__, "on_two_hosts", **options)
    )


_LAYERS = ["", "ofi"] if "MPICH" in loaded_library().banner else [""]


@pytest.mark.parametrize("layer", [_over(layer) for layer in _LAYERS])
def test_collectives_and_fft(layer, job):
    assert job.returncode == 0, job.stdout + job.stderr
    assert job.bytes_sent > 1 << 20
    assert not job.shared_files


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.job(3, mistakes.__file__, name, hosts={"slots": 2}))
        for name in ("shapes_differ", "one_rank_is_killed")
    ],
)
def test_a_mistake_ends_the_job_and_leaves_nothing(name, job):
    # These two are under "Known problems" in docs/clusters.md.
    mpich_crashed = name == "one_rank_is_killed" and "EXIT CODE: 11" in job.stdout
    assert job.returncode != 0
    assert mistakes.ended_well(name, job) or mpich_crashed, job.stdout + job.stderr
    assert not [file for file in job.shared_files if not file.startswith("mpich_shm_")]


@pytest.mark.job(
    *(2, healthy.__file__, "shared_memory_fills_up"),
    hosts={"count": 1, "slots": 2, "shared_memory": "64M"},
)
def test_without_room_in_shared_memory_mpi_takes_over(job):
    assert job.returncode == 0, job.stdout + job.stderr
