"""Starts MPI, and tells the C++ core about the library that mpi4py has loaded."""

import math
import sys
import time

from jaxmpi import _core, _cray, _launch, _options
from jaxmpi._options import settings

_cray.load_transport()

from mpi4py import MPI  # noqa: E402

__all__ = ["MPI"]

WAS_STARTED_HERE = not MPI.Is_initialized()

# In the order of `_core.DTYPES`.
_DATATYPES = (
    MPI.C_BOOL,
    *(MPI.INT8_T, MPI.INT16_T, MPI.INT32_T, MPI.INT64_T),
    *(MPI.UINT8_T, MPI.UINT16_T, MPI.UINT32_T, MPI.UINT64_T),
    *(MPI.FLOAT, MPI.DOUBLE, MPI.C_FLOAT_COMPLEX, MPI.C_DOUBLE_COMPLEX),
)


def handle_of(mpi_object: MPI.Comm | MPI.Datatype | MPI.Op | MPI.Win) -> int:
    """As a signed integer, which is how the core holds both pointers and 32-bit handles."""
    return (mpi_object.handle + 2**63) % 2**64 - 2**63


def _check_launcher() -> None:
    problem = _launch.mismatch(MPI.COMM_WORLD.size)
    if problem is None or settings["coupled"]:
        return
    _launch.let_first_rank_speak()
    raise ImportError(problem)


def _check_thread_level() -> None:
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        levels = {MPI.THREAD_SINGLE: "single", MPI.THREAD_FUNNELED: "funneled"}
        level = levels.get(MPI.Query_thread(), "serialized")
        raise ImportError(
            f"MPI was started at the thread level {level!r}, "
            "but XLA calls it from threads of its own, so jaxmpi needs 'multiple'. Leave "
            "mpi4py.rc.thread_level and MPI4PY_RC_THREAD_LEVEL alone, or ask MPI_Init_thread for "
            "MPI_THREAD_MULTIPLE."
        )


def _await_all_imports() -> None:
    """The watch, which reports every other stall, needs all ranks before it can start."""
    everyone_is_here, start = MPI.COMM_WORLD.Ibarrier(), time.monotonic()
    patience = settings["stall_seconds"]
    while not everyone_is_here.Test():
        waited = time.monotonic() - start
        time.sleep(min(waited / 100, 0.05))
        timed_out = waited > settings["timeout_seconds"]
        if waited > patience or timed_out:
            patience = math.inf
            print(
                f"jaxmpi: after {waited:.0f} s, rank {MPI.COMM_WORLD.rank} waits for all ranks to "
                "import jaxmpi; if some never do, set JAXMPI_COUPLED=1",
                file=sys.stderr,
                flush=True,
            )
        if timed_out:
            MPI.COMM_WORLD.Abort(1)


def _start() -> None:
    if MPI.Is_finalized():
        raise ImportError("jaxmpi cannot be imported after MPI has been finalized")
    if WAS_STARTED_HERE:
        MPI.Init_thread(MPI.THREAD_MULTIPLE)
    _check_launcher()
    _check_thread_level()
    if not settings["coupled"]:
        _await_all_imports()
        # Open MPI's launcher passes the environment on only to the ranks of its own node.
        _options.inherit(MPI.COMM_WORLD.bcast(_options.from_environment))
    _core.bind_mpi(
        module_path=MPI.__file__,
        pointer_handles=MPI._sizeof(MPI.Comm) > 4,
        in_place=(int(MPI.IN_PLACE) + 2**63) % 2**64 - 2**63,
        any_source=MPI.ANY_SOURCE,
        sum=handle_of(MPI.SUM),
        world=handle_of(MPI.COMM_WORLD),
        self=handle_of(MPI.COMM_SELF),
        datatypes=[handle_of(datatype) for datatype in _DATATYPES],
    )


_start()
