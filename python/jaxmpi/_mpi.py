"""Starts MPI, and tells the C++ core about the library that mpi4py has loaded."""

from mpi4py import MPI

from jaxmpi import _core

__all__ = ["MPI"]

# In the order of `_core.DTYPES`.
_DATATYPES = (
    MPI.C_BOOL,
    *(MPI.INT8_T, MPI.INT16_T, MPI.INT32_T, MPI.INT64_T),
    *(MPI.UINT8_T, MPI.UINT16_T, MPI.UINT32_T, MPI.UINT64_T),
    *(MPI.FLOAT, MPI.DOUBLE, MPI.C_FLOAT_COMPLEX, MPI.C_DOUBLE_COMPLEX),
)


def handle_of(mpi_object: MPI.Comm | MPI.Datatype | MPI.Op) -> int:
    """As a signed integer, which is how the core holds both pointers and 32-bit handles."""
    return (mpi_object.handle + 2**63) % 2**64 - 2**63


def _start() -> None:
    if MPI.Is_finalized():
        raise ImportError("jaxmpi cannot be imported after MPI has been finalized")
    if not MPI.Is_initialized():
        MPI.Init_thread(MPI.THREAD_MULTIPLE)
    _core.bind_mpi(
        module_path=MPI.__file__,
        pointer_handles=MPI._sizeof(MPI.Comm) > 4,
        in_place=(int(MPI.IN_PLACE) + 2**63) % 2**64 - 2**63,
        any_source=MPI.ANY_SOURCE,
        sum=handle_of(MPI.SUM),
        datatypes=[handle_of(datatype) for datatype in _DATATYPES],
    )


_start()
