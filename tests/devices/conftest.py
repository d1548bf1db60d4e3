"""Builds the test doubles into a folder of their own, which jobs find in DOUBLES."""

import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from jobs.conftest import _running, job, pytest_configure

__all__ = ["_running", "job", "pytest_configure"]

HERE = Path(__file__).parent
FOLDER = os.environ["DOUBLES"] = tempfile.mkdtemp(prefix="doubles")
_JAXLIB = Path(importlib.util.find_spec("jaxlib").origin).parent


def build(library, *sources, options=(), compiler="c++"):
    common = "-std=c++23", "-fPIC", "-shared", "-Wl,-rpath,$ORIGIN", f"-Wl,-soname,{library}"
    includes = "-I", HERE.parents[1] / "src", "-isystem", _JAXLIB / "include"
    files = (HERE / f"{source}.cc" for source in sources)
    command = [compiler, *common, *includes, *files, *options, "-ldl", "-o", library]
    subprocess.run(command, cwd=FOLDER, check=True)


def pytest_sessionstart():
    build("libcuda.so.1", "cuda_double", options=["-O1", "-ffp-contract=off"])
    build("libnccl.so.2", "nccl_double", options=["libcuda.so.1"])
    build("aware_mpi.so", "mpi_double", options=["libcuda.so.1"])
    build("cuda_plugin.so", "plugin_double", "cuda_rig", options=["libcuda.so.1"])
    build("libze_loader.so.1", "level_zero_double")
    build("cray_mpi.so", "cray_double")
    os.makedirs(f"{FOLDER}/gtl/lib")
    build("gtl/lib/libmpi_gtl_cuda.so", "cray_double", options=["-DGTL"])
    if shutil.which("icpx"):
        libgcc = subprocess.check_output(["c++", "-print-libgcc-file-name"], text=True)
        sycl = "-fsycl", "-static-intel", f"--gcc-install-dir={Path(libgcc).parent}"
        build("sycl_plugin.so", "plugin_double", "sycl_rig", options=sycl, compiler="icpx")


def pytest_sessionfinish():
    shutil.rmtree(FOLDER)
