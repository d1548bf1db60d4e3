"""jaxDecomp's enumerations and settings. Those of cuDecomp's back ends have no effect here."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import jax


class Decomposition(Enum):
    SLAB_XY = 0
    SLAB_YZ = 1
    PENCILS = 2
    NO_DECOMP = 3


class TransposeType(Enum):
    TRANSPOSE_XY = 0
    TRANSPOSE_YZ = 1
    TRANSPOSE_ZY = 2
    TRANSPOSE_YX = 3


class HaloCommBackend(Enum):
    HALO_COMM_MPI = 1
    HALO_COMM_MPI_BLOCKING = 2
    HALO_COMM_NCCL = 3
    HALO_COMM_NVSHMEM = 4
    HALO_COMM_NVSHMEM_BLOCKING = 5


class TransposeCommBackend(Enum):
    TRANSPOSE_COMM_MPI_P2P = 1
    TRANSPOSE_COMM_MPI_P2P_PL = 2
    TRANSPOSE_COMM_MPI_A2A = 3
    TRANSPOSE_COMM_NCCL = 4
    TRANSPOSE_COMM_NCCL_PL = 5
    TRANSPOSE_COMM_NVSHMEM = 6
    TRANSPOSE_COMM_NVSHMEM_PL = 7


CONSTANTS = {
    name: member
    for kind in (Decomposition, TransposeType, HaloCommBackend, TransposeCommBackend)
    for name, member in kind.__members__.items()
}


@dataclass
class JAXDecompConfig:
    halo_comm_backend: HaloCommBackend = HaloCommBackend.HALO_COMM_NCCL
    transpose_comm_backend: TransposeCommBackend = TransposeCommBackend.TRANSPOSE_COMM_NCCL
    transpose_axis_contiguous: bool = True  # whether results have their axes permuted

    def update(self, key: str, value: Any) -> None:
        if key not in vars(self):
            raise ValueError(f"key is {key!r}; it must be one of {', '.join(vars(self))}")
        setattr(self, key, value)

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "transpose_axis_contiguous" and value != getattr(self, key):
            jax.clear_caches()  # it is read while tracing
        super().__setattr__(key, value)


config = JAXDecompConfig()


def check_backend(backend: str) -> None:
    if str(backend).lower() not in ("jax", "cudecomp"):
        raise ValueError(f"backend is {backend!r}; it must be 'jax' or 'cudecomp', which act alike")
