"""Each collective as the peers write it, on float32 with rank 0 as the root."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mpi4jax
import numpy as np
from mpi4py import MPI

from jaxmpi.cli.bench.collectives import LEFT, RANK, RIGHT

COMM = MPI.COMM_WORLD.Dup()


def allreduce(x: jax.Array) -> jax.Array:
    return mpi4jax.allreduce(x, MPI.SUM, comm=COMM)


def barrier() -> None:
    mpi4jax.barrier(comm=COMM)


def _ring(x: jax.Array, source: int = LEFT, dest: int = RIGHT) -> jax.Array:
    return mpi4jax.sendrecv(x, x, source=source, dest=dest, comm=COMM)


def _numpy_ring(x: np.ndarray, y: np.ndarray) -> None:
    COMM.Sendrecv(x, RIGHT, recvbuf=y, source=LEFT)


# Where mpi4jax lacks an operation, every sensible way to write it is timed and the fastest counts.
MPI4JAX: dict[str, list[Callable[[Any], Any]]] = {
    "allreduce": [allreduce],
    "reduce": [lambda x: mpi4jax.reduce(x, MPI.SUM, 0, comm=COMM)],
    "reduce_scatter": [
        lambda x: mpi4jax.alltoall(x, comm=COMM).sum(0),
        lambda x: allreduce(x)[RANK],
    ],
    "scan": [lambda x: mpi4jax.scan(x, MPI.SUM, comm=COMM)],
    "bcast": [lambda x: mpi4jax.bcast(x, 0, comm=COMM)],
    "allgather": [lambda x: mpi4jax.allgather(x, comm=COMM)],
    "gather": [lambda x: mpi4jax.gather(x, 0, comm=COMM)[: 0 if RANK else None]],
    "scatter": [lambda x: mpi4jax.scatter(x, 0, comm=COMM)],
    "alltoall": [lambda x: mpi4jax.alltoall(x, comm=COMM)],
    "shift": [_ring],
    "permute": [_ring],
    "sendrecv": [_ring],
}


def input_for(name: str, x: jax.Array) -> jax.Array:
    """Off the root, mpi4jax's scatter takes an array like its result."""
    return x[0] if name == "scatter" and RANK else x


def _call(name: str, x: jax.Array) -> jax.Array:
    return MPI4JAX[name][0](x)


def _adjoint(name: str, y: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    if name in ("shift", "permute", "sendrecv"):
        return _ring(y, RIGHT, LEFT)
    if name == "scan":
        return allreduce(y) - _call("scan", y) + y
    if name == "gather":
        return _call("scatter", jnp.zeros(shape) if RANK else y)
    if name in ("bcast", "scatter"):
        result = _call("reduce" if name == "bcast" else "gather", y)
        return jnp.zeros(shape) if RANK else result
    twins = {"reduce": "bcast", "allgather": "reduce_scatter", "reduce_scatter": "allgather"}
    return _call(twins.get(name, name), y)


def with_adjoint(name: str, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """mpi4jax has few derivatives, and its allreduce's is not the adjoint."""

    def call(x: jax.Array) -> jax.Array:
        rule = jax.custom_vjp(lambda x: step(x))
        rule.defvjp(lambda x: (step(x), None), lambda _, y: (_adjoint(name, y, x.shape),))
        return rule(x)

    return call


# From `x` into `y`, which is allocated once.
MPI4PY: dict[str, Callable[[Any, Any], None]] = {
    "allreduce": COMM.Allreduce,
    "reduce": COMM.Reduce,
    "reduce_scatter": COMM.Reduce_scatter_block,
    "scan": COMM.Scan,
    "bcast": lambda x, y: COMM.Bcast(y if RANK else x),
    "allgather": COMM.Allgather,
    "gather": COMM.Gather,
    "scatter": COMM.Scatter,
    "alltoall": COMM.Alltoall,
    "shift": _numpy_ring,
    "permute": _numpy_ring,
    "sendrecv": _numpy_ring,
}
