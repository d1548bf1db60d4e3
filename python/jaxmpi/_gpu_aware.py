"""Whether MPI takes device memory. A wrong yes is a segmentation fault, so doubt means no."""

import ctypes
import os
from typing import Any

from jaxmpi import _cray
from jaxmpi._launch import library_name
from jaxmpi._mpi import MPI

_MPICH_GPU_TYPES = {"cuda": 0, "sycl": 1}  # MPIX_GPU_SUPPORT_CUDA and MPIX_GPU_SUPPORT_ZE
_GTL_NAMES = {"cuda": "libmpi_gtl_cuda", "sycl": "libmpi_gtl_ze"}
_OPEN_MPI_SWITCH = "OMPI_MCA_opal_cuda_support"


def _function(name: str) -> Any:
    """In the order in which the core looks for MPI's functions."""
    return getattr(ctypes.CDLL(None), name, None) or getattr(ctypes.CDLL(MPI.__file__), name, None)


def objection(runtime: str) -> str:
    """Why MPI must not be given the memory of "cuda" or "sycl". Empty if it may be."""
    banner = MPI.Get_library_version()
    if _cray.is_cray(banner):
        if not _cray.is_requested():
            return "MPICH_GPU_SUPPORT_ENABLED is not 1"
        if not _cray.loaded_libraries(gtl := _GTL_NAMES[runtime]):
            return f"Cray's {gtl} is not loaded; import jaxmpi before mpi4py.MPI"
        return ""
    if "Intel(R) MPI" in banner:
        if runtime != "sycl":
            return "Intel MPI is given only the memory of Intel's GPUs"
        return "I_MPI_OFFLOAD is not set" if os.environ.get("I_MPI_OFFLOAD", "0") in "0" else ""

    aware = ctypes.c_int(0)
    if query := _function("MPIX_GPU_query_support"):
        if query(_MPICH_GPU_TYPES[runtime], ctypes.byref(aware)) != 0:
            aware.value = 0
    elif runtime == "cuda" and (query := _function("MPIX_Query_cuda_support")):
        aware.value = query()
        # Before version 5 that says how it was built, and conda's build has the support off.
        switched_on = os.environ.get(_OPEN_MPI_SWITCH, "").lower() in ("1", "true")
        if aware and MPI.get_vendor() < ("Open MPI", (5, 0, 0)) and not switched_on:
            return f"this Open MPI cannot say if it is GPU-aware; set {_OPEN_MPI_SWITCH}=1"
    return "" if aware else f"{library_name()} is not GPU-aware"
