"""What happens when a rank ends."""

import atexit
import os
import sys
from typing import Any

from jaxmpi import _core
from jaxmpi._communicator import close_all
from jaxmpi._mpi import MPI
from jaxmpi._waiting import wait_for_programs


def _abort() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    if MPI.COMM_WORLD.size > 1:
        MPI.COMM_WORLD.Abort(1)
    os._exit(1)


def _finish() -> None:
    wait_for_programs()
    if error := _core.take_error():
        print(error, file=sys.stderr)
        _abort()
    close_all()


def install() -> None:
    report = sys.excepthook

    def report_and_abort(*exception: Any) -> None:
        report(*exception)
        if not hasattr(sys, "ps1") and not sys.flags.interactive and not MPI.Is_finalized():
            _abort()

    sys.excepthook = report_and_abort
    atexit.register(_finish)
