"""The measurements of safety.py that run on ranks. Rank 0 prints JSON."""

import ctypes
import json
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from mpi4py import MPI

import jaxmpi as jm
from harness import Contender, compiled_loop, python_loop, race
from jaxmpi import _core
from jaxmpi.cli.values import format_size

RANKS_PER_NODE = 128


def _bare(name: str, count: int, iterations: int) -> Contender:
    """MPI's own call, with nothing around it."""
    # Memory like XLA's. NumPy's would be huge pages, or one page of zeros until it is written.
    buffer, comm = [bytearray(np.zeros(count, np.float32)), MPI.FLOAT], MPI.COMM_WORLD
    calls = {"allreduce": partial(comm.Allreduce, MPI.IN_PLACE), "bcast": comm.Bcast}
    return python_loop(partial(calls[name], buffer), iterations)


def _unpredictable(x: jax.Array, iterations: int) -> Contender:
    """One of eight calls, at random, so that nearly every one needs a handshake."""
    random = np.random.default_rng(0)
    calls = [lambda x, key=key: jm.allreduce({key: x})[key] for key in range(8)]

    @jm.jit
    def program(order: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda x, index: (jax.lax.switch(index, calls, x), None), x, order)[0]

    return Contender(lambda: program(random.integers(8, size=iterations)), iterations)


def _watch_seconds() -> float:
    for task in Path("/proc/self/task").iterdir():
        if (task / "comm").read_text().strip() == "jaxmpi-watch":
            return int((task / "schedstat").read_text().split()[0]) / 1e9
    raise LookupError("the watch has no thread")


def checks() -> dict[str, Any]:
    start, watch_at_start = time.monotonic(), _watch_seconds()
    times = {}
    # A large allreduce between two nodes is never MPI's own, and its lead would hide the checks.
    for name, count, iterations in (("allreduce", 2, 2000), ("bcast", 4 << 20, 4)):
        x = jnp.zeros(count)
        contenders = {
            "jaxmpi": compiled_loop(getattr(jm, name), x, iterations, jit=jm.jit),
            "bare MPI": _bare(name, count, iterations),
        }
        if count == 2:
            contenders["jaxmpi, random calls"] = _unpredictable(x, iterations)
        times[f"{name} of {format_size(x.nbytes)}"] = race(contenders, 25)
    return {
        "times": times,
        "watch": (_watch_seconds() - watch_at_start) / (time.monotonic() - start),
    }


class _HeapUse(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def _heap_bytes() -> int:
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _HeapUse
    counts = mallinfo2().counts
    return counts[4] + counts[7]  # mapped, and in the arenas


def scale() -> dict[int, int]:
    """The heap that the core takes for one rank of a communicator of each size."""
    sizes = {}
    for size in (2, 1024, 65536):
        node_of, before = [rank // RANKS_PER_NODE for rank in range(size)], _heap_bytes()
        _core.open_communicator(name=size, rank=0, node_of=node_of, everyone=0)
        sizes[size] = _heap_bytes() - before
    return sizes


if __name__ == "__main__":
    result = {"checks": checks, "scale": scale}[sys.argv[1]]()
    if jm.world.rank == 0:
        print(json.dumps(result))
