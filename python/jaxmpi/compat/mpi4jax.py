"""The interface of mpi4jax 0.9, on jaxmpi's operations."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.backend import backends

from jaxmpi import _api as jm
from jaxmpi._communicator import Comm, resolve
from jaxmpi._mpi import MPI

__version__ = "0.9.1"

__all__ = [
    "allgather",
    "allreduce",
    "alltoall",
    "barrier",
    "bcast",
    "gather",
    "has_cuda_support",
    "has_sycl_support",
    "recv",
    "reduce",
    "scan",
    "scatter",
    "send",
    "sendrecv",
]

_NO_TOKEN: Any = object()
_PEERS = {MPI.PROC_NULL: None, MPI.ANY_SOURCE: jm.ANY_SOURCE}
_TAGS = {MPI.ANY_TAG: jm.ANY_TAG}


def _refuse(token: Any) -> None:
    if token is not _NO_TOKEN:
        raise RuntimeError(
            "operations keep their order without tokens, as in mpi4jax 0.8 and later: "
            "write `y = f(x)` in place of `y, token = f(x, token=token)`"
        )


def _translated(value: Any, special: dict[int, Any]) -> Any:
    return special.get(int(value), value) if isinstance(value, int | np.integer) else value


def _destination(dest: Any) -> Any:
    return _translated(dest, {MPI.PROC_NULL: None})


def _typed_like(x: Any, result: Any) -> Any:
    """jaxmpi counts booleans, whereas mpi4jax never changes a dtype."""
    is_boolean = isinstance(x, bool) or getattr(x, "dtype", None) == np.bool_
    return result.astype(bool) if is_boolean else result


def allgather(x: Any, *, comm: Comm = None, token: Any = _NO_TOKEN) -> Any:
    """All ranks' `x`, stacked."""
    _refuse(token)
    return jm.allgather(x, comm=comm)


def allreduce(x: Any, op: MPI.Op, *, comm: Comm = None, token: Any = _NO_TOKEN) -> Any:
    """All ranks' `x` combined. A sum is differentiated as `jm.total` is."""
    _refuse(token)
    combined = jm.total(x, comm=comm) if op == MPI.SUM else jm.allreduce(x, op, comm=comm)
    return _typed_like(x, combined)


def alltoall(x: Any, *, comm: Comm = None, token: Any = _NO_TOKEN) -> Any:
    """Row `i` of the result is row `rank` of rank `i`'s `x`."""
    _refuse(token)
    return jm.alltoall(x, comm=comm)


def barrier(*, comm: Comm = None, token: Any = _NO_TOKEN) -> None:
    """Waits for all ranks."""
    _refuse(token)
    jm.barrier(comm=comm)


def bcast(x: Any, root: int, *, comm: Comm = None, token: Any = _NO_TOKEN) -> Any:
    """The root's `x`."""
    _refuse(token)
    return jm.bcast(x, root, comm=comm)


def gather(x: Any, root: int, *, comm: Comm = None, token: Any = _NO_TOKEN) -> Any:
    """All ranks' `x`, stacked, on the root; elsewhere `x` itself."""
    _refuse(token)
    stacked = jm.gather(x, root, comm=comm)
    return stacked if resolve(comm).rank == root else x


def reduce(x: Any, op: MPI.Op, root: int, *, comm: Comm = None, token: Any = _NO_TOKEN) -> Any:
    """All ranks' `x` combined on the root; elsewhere `x` itself."""
    _refuse(token)
    combined = jm.reduce(x, op, root, comm=comm)
    return _typed_like(x, combined) if resolve(comm).rank == root else x


def scan(x: Any, op: MPI.Op, *, comm: Comm = None, token: Any = _NO_TOKEN) -> Any:
    """The `x` of ranks 0 to `rank` combined."""
    _refuse(token)
    return _typed_like(x, jm.scan(x, op, comm=comm))


def scatter(x: Any, root: int, *, comm: Comm = None, token: Any = _NO_TOKEN) -> Any:
    """Row `rank` of the root's `x`. Elsewhere `x` has the shape of one row, and is not read."""
    _refuse(token)
    if resolve(comm).rank != root:
        x = jnp.broadcast_to(x, (0, *jnp.shape(x)))
    return jm.scatter(x, root, comm=comm)


def send(x: Any, dest: int, *, tag: int = 0, comm: Comm = None, token: Any = _NO_TOKEN) -> None:
    """Sends `x` to rank `dest`."""
    _refuse(token)
    jm.send(x, _destination(dest), tag=tag, comm=comm)


def recv(
    x: Any,
    source: int = MPI.ANY_SOURCE,
    *,
    tag: int = MPI.ANY_TAG,
    comm: Comm = None,
    status: MPI.Status | None = None,
    token: Any = _NO_TOKEN,
) -> Any:
    """The next matching message, with the shape and dtype of `x`."""
    _refuse(token)
    peer = _translated(source, _PEERS)
    return jm.recv(x, peer, tag=_translated(tag, _TAGS), status=status, comm=comm)


def sendrecv(
    sendbuf: Any,
    recvbuf: Any,
    source: int,
    dest: int,
    *,
    sendtag: int = 0,
    recvtag: int = MPI.ANY_TAG,
    comm: Comm = None,
    status: MPI.Status | None = None,
    token: Any = _NO_TOKEN,
) -> Any:
    """Sends `sendbuf` while it receives a message with the shape and dtype of `recvbuf`."""
    _refuse(token)
    return jm.sendrecv(
        sendbuf,
        recvbuf,
        dest=_destination(dest),
        source=_translated(source, _PEERS),
        tag=sendtag,
        recv_tag=_translated(recvtag, _TAGS),
        status=status,
        comm=comm,
    )


def _has_devices(*platforms: str) -> bool:
    return any(name in platforms for name in backends())


def has_cuda_support() -> bool:
    """Whether arrays on NVIDIA GPUs can be passed."""
    return _has_devices("cuda")


def has_sycl_support() -> bool:
    """Whether arrays on Intel GPUs can be passed."""
    return _has_devices("oneapi", "sycl")
