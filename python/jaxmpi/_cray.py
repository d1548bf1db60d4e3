"""Cray's GPU transport layer (GTL). Its MPI aborts at start unless that was loaded before it."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress


def is_requested() -> bool:
    return os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1"


def is_cray(banner: str) -> bool:
    return "CRAY MPICH" in banner.upper()


def loaded_libraries(prefix: str) -> set[str]:
    """The paths of those in this process whose names start so."""
    with suppress(OSError), open("/proc/self/maps") as maps:
        paths = {line.split(maxsplit=5)[-1].strip() for line in maps if prefix in line}
        return {path for path in paths if os.path.basename(path).startswith(prefix)}
    return set()


def _library_name() -> str:
    target = os.environ.get("CRAY_ACCEL_TARGET", "")
    kind = "hsa" if target.startswith("amd") else "ze" if target.startswith("intel") else "cuda"
    return f"libmpi_gtl_{kind}.so"


def _candidates() -> Iterator[str]:
    """The one that belongs to the loaded cray-mpich module comes first."""
    name, target = _library_name(), os.environ.get("CRAY_ACCEL_TARGET", "")
    if flag := os.environ.get(f"PE_MPICH_GTL_DIR_{target}"):
        yield os.path.join(flag.removeprefix("-L"), name)
    if root := os.environ.get("CRAY_MPICH_ROOTDIR"):
        yield os.path.join(root, "gtl", "lib", name)
    yield from (f"{name}.0", name)


def load_transport() -> None:
    """Call this before mpi4py loads MPI. Sites set the variable for users of other MPIs too."""
    if not is_requested() or loaded_libraries("libmpi_gtl_"):
        return
    if (mpi := sys.modules.get("mpi4py.MPI")) is not None:
        if is_cray(mpi.Get_library_version()) and not mpi.Is_initialized():
            raise ImportError(
                f"MPICH_GPU_SUPPORT_ENABLED is 1, so Cray's MPI needs {_library_name()} loaded "
                "before it, but mpi4py has loaded MPI already. Import jaxmpi before mpi4py.MPI, "
                f"or set LD_PRELOAD={next(_candidates())}, or MPICH_GPU_SUPPORT_ENABLED=0."
            )
        return
    errors = []
    for candidate in _candidates():
        try:
            ctypes.CDLL(candidate, ctypes.RTLD_GLOBAL)
            return
        except OSError as error:
            errors.append(error)
    if "CRAY_MPICH_ROOTDIR" in os.environ:  # no error, as mpi4py may be linked to its own copy
        print(
            f"jaxmpi: MPICH_GPU_SUPPORT_ENABLED is 1, but Cray's GTL library does not load "
            f"({errors[0]}). If MPI aborts now, load the site's GPU modules, such as cudatoolkit "
            "and craype-accel-nvidia80, or set MPICH_GPU_SUPPORT_ENABLED=0.",
            file=sys.stderr,
        )
