"""The first step of each rank under `jaxmpi run`: take a share of the node, become the program.

Binding here, not in the launcher, works alike for every MPI and respects the affinity mask that the
job was given. This file runs as a script, so it imports only the standard library.
"""

import os
import shlex
import signal
import sys

_PLACE_VARIABLES = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)
# BLAS libraries follow the first, XLA the second.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "PJRT_NPROC")
# MPICH yields by itself, and its sleeping mode is several times slower.
_YIELDING = {
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "I_MPI_THREAD_YIELD": "2",
}


def _core_of(cpu: int) -> tuple[int, int]:
    def read(name: str) -> int:
        with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/{name}") as file:
            return int(file.read().replace("-", ",").split(",")[0])

    try:
        return read("physical_package_id"), read("thread_siblings_list")
    except OSError:
        return 0, cpu


def usable_cores() -> list[list[int]]:
    """The hardware threads of each core that this process may use, socket by socket."""
    linux = sys.platform == "linux"
    cores: dict[tuple[int, int], list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0) if linux else range(os.cpu_count() or 1)):
        cores.setdefault(_core_of(cpu), []).append(cpu)
    return [cores[key] for key in sorted(cores)]


def share(cores: list[list[int]], rank: int, size: int) -> list[list[int]]:
    """Whole cores while there are enough, then hardware threads, then nothing."""
    for units in (cores, [[cpu] for core in cores for cpu in core]):
        if size <= len(units):
            return units[rank * len(units) // size : (rank + 1) * len(units) // size]
    return []


def _take_share(rank: int, size: int) -> None:
    mine = share(usable_cores(), rank, size)
    if mine and sys.platform == "linux":
        os.sched_setaffinity(0, [cpu for core in mine for cpu in core])
    defaults = dict.fromkeys(_THREAD_VARIABLES, str(len(mine) or 1))
    for name, value in (defaults if mine else defaults | _YIELDING).items():
        os.environ.setdefault(name, value)


if __name__ == "__main__":
    for rank_variable, size_variable in _PLACE_VARIABLES:
        if rank_variable in os.environ:
            _take_share(int(os.environ[rank_variable]), int(os.environ[size_variable]))
            break
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    program = shlex.split(sys.argv[1])
    os.execv(program[0], program)
