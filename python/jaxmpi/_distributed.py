"""Makes the ranks one JAX job, and finds the ranks behind a mesh's devices."""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from math import prod
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxmpi import _core, _jax
from jaxmpi._communicator import Communicator, resolve, world
from jaxmpi._mpi import MPI
from jaxmpi._names import stable_name

_LOOPBACK = "127.0.0.1"
_processes_are_ranks = False


def _shares_loopback(comm: MPI.Intracomm) -> bool:
    """Containers on one host may have its name and its memory, and yet networks of their own."""
    network = None
    with suppress(OSError):
        network = os.readlink("/proc/self/ns/net")
    machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
    places = comm.allgather((machine.size == comm.size, network))
    machine.Free()
    return set(places) == {(True, network)}


def _free_port(host: str) -> int:
    with socket.create_server((host, 0)) as probe:
        return probe.getsockname()[1]


def init_distributed(**options: Any) -> None:
    """Starts `jax.distributed`, with each process numbered by its rank in `jm.world`.

    All ranks call it, before anything uses a device. If they are all on one host, JAX listens on
    loopback alone. `options` go to `jax.distributed.initialize`.
    """
    global _processes_are_ranks
    if world.size == 1 or jax.distributed.is_initialized():
        return
    if _jax.xla_bridge.backends_are_initialized():
        raise RuntimeError(
            "JAX has already started its devices; call jm.init_distributed() before anything that "
            "makes an array or asks for jax.devices()"
        )
    with world.collectively("init_distributed"):
        is_local = _shares_loopback(world.mpi) and "coordinator_address" not in options
        host, interface = (_LOOPBACK, _LOOPBACK) if is_local else (socket.gethostname(), "")
        address = world.mpi.bcast(f"{host}:{_free_port(interface)}" if world.rank == 0 else None)
    defaults = {"coordinator_address": address, "cluster_detection_method": "deactivate"}
    if is_local:
        defaults["coordinator_bind_address"] = address
    jax.distributed.initialize(
        num_processes=world.size, process_id=world.rank, **defaults | options
    )
    if is_local:
        _jax.bind_gloo(_LOOPBACK)
    _processes_are_ranks = True


def spans_the_ranks(mesh: Any) -> bool:
    """Whether its devices are those of the ranks, and each rank has only one."""
    return 1 < mesh.size == world.size == jax.process_count() == jax.device_count()


def alone() -> Communicator:
    return resolve(MPI.COMM_SELF)


class _OfProcesses(Communicator):
    """The ranks that are some JAX processes, in their order. Making it does not communicate; when
    it is first used, all other ranks must be using one too."""

    def __init__(self, processes: tuple[int, ...], name: int) -> None:
        self._enrol(processes.index(jax.process_index()), len(processes), name)
        _core.open_on_first_use(self.name, lambda: self._split(processes[0]))

    def _split(self, color: int) -> None:
        part = MPI.Intracomm(world.mpi.Split(color, self.rank))
        self._connect(part, "the first exchange on a mesh")
        part.Free()


@cache
def _communicator_of(groups: tuple[tuple[int, ...], ...]) -> Communicator:
    if _processes_are_ranks and groups == (tuple(range(world.size)),):
        return world
    mine = next(group for group in groups if jax.process_index() in group)
    return _OfProcesses(mine, stable_name("processes", groups, mine))


def communicator_along(mesh: Mesh, names: Sequence[Any]) -> Communicator:
    """This rank and those from which it differs only along these axes, in row-major order."""
    processes = np.reshape([device.process_index for device in mesh.devices.flat], mesh.axis_sizes)
    axes = [mesh.axis_names.index(name) for name in names]
    rows = np.moveaxis(processes, axes, range(-len(axes), 0))
    groups = rows.reshape(-1, prod(mesh.shape[name] for name in names)).tolist()
    return _communicator_of(tuple(sorted(map(tuple, groups))))
