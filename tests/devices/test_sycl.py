"""The SYCL module, on a real SYCL runtime whose device is the CPU."""

import shutil

import pytest

from devices.machines import doctor_on, facts_of, output_of, rank_tests_on

pytestmark = pytest.mark.skipif(not shutil.which("icpx"), reason="needs Intel's DPC++ compiler")


@rank_tests_on(
    2, "device_paths", "messages", DOUBLES_PLUGIN="oneapi", UNUSABLE_PATHS="nccl ipc mpi"
)
def test_every_path(job):
    assert "cannot be used: the device is not NVIDIA's" in output_of(job)


@doctor_on(2, DOUBLES_PLUGIN="sycl")
def test_the_older_plugin(job):
    assert facts_of(job)["device path"].startswith("host")
