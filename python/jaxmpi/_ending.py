"""What happens when a rank ends, well or badly."""

import atexit
import io
import os
import signal
import sys
from contextlib import suppress
from typing import Any

from jaxmpi import _core, _timeline
from jaxmpi._communicator import close_all
from jaxmpi._mpi import MPI, WAS_STARTED_HERE
from jaxmpi._waiting import join_effects_barrier, wait_for_programs

_INTERRUPTED = 130
_RANK, _SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
_report_exception = sys.excepthook
_has_finished = False


def _take_floor() -> None:
    """Only the first rank to fail gets past this; the job ends while the others wait."""
    with suppress(Exception):
        sys.stdout.flush()
    _core.take_floor()


def _abort(status: int) -> None:
    with suppress(Exception):
        sys.stderr.flush()
    _core.abort_job(status)


def _end_job(kind: type[BaseException], *details: Any) -> None:
    """Left alone, this rank would wait in MPI_Finalize for ranks that wait for it."""
    if hasattr(sys, "ps1") or sys.flags.inspect or _SIZE == 1 or MPI.Is_finalized():
        _core.take_error()  # it would fail later calls, and has just been shown
        _report_exception(kind, *details)
        return
    _take_floor()
    try:
        print(f"jaxmpi: rank {_RANK} has failed, which ends the job", file=sys.stderr)
        _report_exception(kind, *details)
    finally:
        _abort(_INTERRUPTED if issubclass(kind, KeyboardInterrupt) else 1)


def _finish(*_: object) -> None:
    global _has_finished
    if _has_finished:
        return
    _has_finished = True
    try:
        wait_for_programs()
        if error := _core.peek_error():
            raise RuntimeError(f"nobody read the result of {error}")
        close_all()
        _core.set_exited()
        _timeline.write()
    except BaseException as error:
        _take_floor()
        print(f"jaxmpi: rank {_RANK}: {error or type(error).__name__}", file=sys.stderr)
        _abort(1)


def _finalize() -> None:
    if not MPI.Is_finalized():
        MPI.Finalize()


def _disown() -> None:
    """A forked child is no rank, so its end must not look like one."""
    atexit.unregister(_finish)
    atexit.unregister(_finalize)
    if sys.excepthook is _end_job:
        sys.excepthook = _report_exception


def install() -> None:
    sys.excepthook = _end_job
    join_effects_barrier()
    if WAS_STARTED_HERE:
        atexit.register(_finalize)
    atexit.register(_finish)
    os.register_at_fork(after_in_child=_disown)
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_finish), True)  # for MPI.Finalize()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _core.count_interrupts()
    if _SIZE > 1 and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # an abort would lose what is buffered
