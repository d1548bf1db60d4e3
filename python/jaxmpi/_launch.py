"""Whether the launcher and the MPI library agree on what job this is."""

import os
import re
import sys
import time
from typing import NamedTuple


class Launch(NamedTuple):
    launcher: str
    rank: int
    size: int


# The innermost launcher comes first: mpiexec may run inside a Slurm step.
_VARIABLES = (
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MPICH's or Intel MPI's mpiexec, or srun", "PMI_RANK", "PMI_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def library_name() -> str:
    """With its release, such as `Open MPI v4.1.4`. MPI need not have started."""
    from mpi4py import MPI

    return " ".join(re.split("[,\n\0]", MPI.Get_library_version())[0].split())


def launch() -> Launch | None:
    for launcher, *names in _VARIABLES:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdigit() and size.isdigit():
            return Launch(launcher, int(rank), int(size))
    return None


def let_first_rank_speak(problem: str | None = None) -> None:
    """Ends every other process, late enough for the first to say why the job cannot start."""
    if (found := launch()) and found.rank != 0:
        time.sleep(3)
        sys.exit(f"jaxmpi: rank {found.rank}: {problem}" if problem else 1)


def mismatch(world_size: int) -> str | None:
    """What is wrong and how to mend it, if each process believes that it is alone."""
    found = launch()
    if found is None or found.size == 1 or world_size > 1:
        return None
    return (
        f"{found.launcher} started {found.size} processes, but each is a job of one rank, because "
        f"the launcher does not belong to the MPI that mpi4py loaded ({library_name()}). Start the "
        f"job with `jaxmpi run -n {found.size} PROGRAM`, or set MPI4PY_LIBMPI to the launcher's "
        "library; under Slurm, choose a plugin from `srun --mpi=list`. If separate jobs are what "
        "you want, set JAXMPI_COUPLED=1."
    )
