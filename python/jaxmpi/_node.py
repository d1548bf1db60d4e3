"""Finds the ranks that share a node, and gives them a shared window."""

import os
import shutil
import sys
from dataclasses import dataclass

import numpy as np

from jaxmpi import _core
from jaxmpi._mpi import MPI, handle_of
from jaxmpi._options import settings

_SHARED_MEMORY = "/dev/shm"
_SMALLEST_CHUNK = 8 << 10


def usable_cpus() -> set[int]:
    return os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))


def free_shared_bytes() -> int:
    return shutil.disk_usage(_SHARED_MEMORY).free if os.path.isdir(_SHARED_MEMORY) else sys.maxsize


def total_shared_bytes() -> int | None:
    return shutil.disk_usage(_SHARED_MEMORY).total if os.path.isdir(_SHARED_MEMORY) else None


def _chunk_bytes(ranks: int, room: int) -> int:
    """The largest useful chunk with which the window fits in `room`, or 0."""
    chunk = min(max(32 * ranks, 128), 512) << 10
    while chunk >= _SMALLEST_CHUNK and ranks * _core.segment_bytes(ranks, chunk) > room:
        chunk = chunk // 2 >> 12 << 12
    return chunk if chunk >= _SMALLEST_CHUNK else 0


@dataclass(frozen=True)
class Node:
    """This rank's node, as far as it lies in one communicator."""

    rank: int
    size: int
    crowded: bool  # some ranks must share a core, on this node or another
    cores: int  # this rank's share
    node_of: list[int]  # for the core, to which ranks without a window are nodes of their own
    leaders: MPI.Comm
    window: MPI.Win | None
    chunk_bytes: int
    can_lend: bool  # its ranks can read each other's memory
    spools: list[int]  # the addresses of its ranks' spools, if all can open them

    def segments(self) -> list[int]:
        if self.window is None:
            return []
        return [self.window.Shared_query(rank)[0].address for rank in range(self.size)]

    def free(self) -> None:
        if self.window is not None:
            _core.forget_window(handle_of(self.window))
            self.window.Free()
        if self.leaders:
            self.leaders.Free()


def _cores_per_rank(machine: MPI.Comm) -> int:
    masks = machine.allgather(usable_cpus())
    ours = masks[machine.rank]
    rivals = [mask for mask in masks if mask & ours]
    return len(set().union(*rivals)) // len(rivals)


def _can_lend(node: MPI.Intracomm) -> bool:
    loans = node.allgather(_core.trial_loan())
    return node.allreduce(all(_core.can_borrow(*loan) for loan in loans), MPI.LAND)


def _open_spools(node: MPI.Intracomm) -> list[int]:
    spools = [_core.open_spool(*name) for name in node.allgather(_core.spool_name())]
    return spools if node.allreduce(all(spools), MPI.LAND) else []


def _open_window(node: MPI.Intracomm, chunk_bytes: int) -> MPI.Win:
    # Segments on pages of their own lie in the memory next to their ranks.
    info = MPI.Info.Create({"alloc_shared_noncontig": "true"})
    window = MPI.Win.Allocate_shared(_core.segment_bytes(node.size, chunk_bytes), 1, info, node)
    info.Free()
    _core.remember_window(handle_of(window))
    np.asarray(window.Shared_query(node.rank)[0]).fill(0)
    return window


def find_node(everyone: MPI.Intracomm, crowded: bool) -> Node:
    """Collective. `crowded` says what is already known from a larger group."""
    machine = everyone.Split_type(MPI.COMM_TYPE_SHARED, everyone.rank)
    cores = _cores_per_rank(machine)
    crowded = everyone.allreduce(crowded or cores == 0, MPI.LOR)
    # Half is left for MPI and for other communicators. Too full a tmpfs would end in SIGBUS.
    room = machine.allreduce(free_shared_bytes(), MPI.MIN) // 2 // machine.size
    most = min(settings["ranks_per_node"] or machine.size, _core.MOST_NODE_RANKS)
    node = MPI.Intracomm(machine.Split(machine.rank // most, machine.rank))
    chunk_bytes = _chunk_bytes(node.size, room * node.size) if node.size > 1 else 0
    window = _open_window(node, chunk_bytes) if chunk_bytes else None

    leader = node.bcast(everyone.rank) if chunk_bytes else everyone.rank
    leader_of = np.empty(everyone.size, np.int32)
    everyone.Allgather(np.array(leader, np.int32), leader_of)  # and all segments are zero after it
    node_of = np.unique(leader_of, return_inverse=True)[1].tolist()
    leaders = everyone.Split(0 if leader == everyone.rank else MPI.UNDEFINED, everyone.rank)
    can_lend, spools = (_can_lend(node), _open_spools(node)) if chunk_bytes else (False, [])
    found = Node(
        node.rank,
        node.size,
        crowded,
        cores or 1,
        node_of,
        leaders,
        window,
        chunk_bytes,
        can_lend,
        spools,
    )
    node.Free()
    machine.Free()
    return found
