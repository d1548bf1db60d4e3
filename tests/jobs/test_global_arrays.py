"""Runs tests/meshes on each kind of JAX job."""

from pathlib import Path

import pytest

from launching import launch

MESHES = Path(__file__).parents[1] / "meshes"


@pytest.mark.timeout(330)
@pytest.mark.parametrize(
    ("ranks", "devices", "selection"),
    [(4, 1, ""), (1, 8, "not nested_vmap"), (2, 2, "update_halo or split_stays_so")],
)
def test_meshes(ranks, devices, selection):
    pytest_command = "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-k", selection, MESHES
    job = launch(ranks, *pytest_command, env={"JAX_NUM_CPU_DEVICES": devices}, timeout=300)
    assert job.returncode == 0, job.stdout + job.stderr
