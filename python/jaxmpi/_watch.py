"""Starts the core's watch, and shows it the collective calls that go through mpi4py."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from jaxmpi import _core
from jaxmpi._mpi import MPI, handle_of
from jaxmpi._names import stable_name
from jaxmpi._options import settings
from jaxmpi._places import current_line, place_of

_watched = MPI.GROUP_NULL
_first_thread = threading.get_ident()
_core.leave_at_finalize()


def start(comm: MPI.Intracomm) -> None:
    """Collective. The first communicator of several ranks is the one that is watched."""
    global _watched
    if comm.size == 1:
        return
    # In a coupled job, some of these ranks may have a watch already and others not.
    if not (comm.allreduce(bool(_watched), MPI.LOR) if settings["coupled"] else _watched):
        _watched = comm.group
        _core.start_watch(handle_of(comm.Dup()), comm.rank, comm.size)
        _look_out_for_threads()


def _look_out_for_threads() -> None:
    """A new thread may be just what a waiting rank needs, long before it makes its first call."""
    profiler = threading.getprofile()

    def on_start(*event: Any) -> None:
        _core.set_threaded()
        sys.setprofile(profiler)
        if profiler:
            profiler(*event)

    threading.setprofile(on_start)
    if threading.active_count() > 1:
        _core.set_threaded()


def ranks_in(group: MPI.Group, comm: MPI.Comm) -> list[int]:
    """Each of `comm`'s ranks as `group` numbers it, or -1."""
    own = comm.group
    ranks = own.Translate_ranks(None, group)
    own.Free()
    return [-1 if rank == MPI.UNDEFINED else rank for rank in ranks]


def members_of(comm: MPI.Comm) -> list[int]:
    return ranks_in(_watched, comm) if _watched else []


def note_thread() -> None:
    """With several threads, a rank that waits on one communicator may still act on another."""
    if threading.get_ident() != _first_thread:
        _core.set_threaded()


@contextmanager
def _waiting(serial: int) -> Iterator[None]:
    try:
        yield
    finally:
        _core.end_wait(serial)


def collective(name: int, what: str, located: bool = True) -> AbstractContextManager[None]:
    """A context for a call that all ranks of the named communicator must make."""
    signature = stable_name(what)
    place = place_of(current_line(), signature) if located else 0
    return _waiting(_core.begin_collective(name, signature, place, what))


def gathering(comm: MPI.Comm, what: str) -> AbstractContextManager[None]:
    """A context for a call that all ranks of an mpi4py communicator must make."""
    members = members_of(comm)
    return _waiting(_core.begin_gathering(stable_name(members), members, what))
