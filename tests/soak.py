"""Mixed operations on communicators that come and go: `python soak.py OPERATIONS ROUNDS`.

Every value is checked. Rank 0 prints, as JSON, the largest resident size after each round.
"""

import gc
import json
import sys

import jax
import jax.numpy as jnp
import psutil
from mpi4py import MPI

import jaxmpi as jm

OPERATIONS_PER_STEP = 10
SHORT_LIVED = 10


def count_wrong(comm, steps, length):
    r, n = comm.rank, comm.size
    ranks = jnp.arange(n)[:, None]
    d = jm.Decomposition((n * length,), grid=(n,), periodic=True, comm=comm)

    def step(i, wrong):
        base, root = i + jnp.arange(length), i % n
        x, everyones, on = base + r, base + ranks, {"comm": comm}
        total = everyones.sum(0)
        cells = (r * length + jnp.arange(-1, length + 1)) % (n * length) + i
        pairs = (
            (jm.allreduce(x, **on), total),
            (jm.reduce(x, "max", root, **on), jnp.where(root == r, base + n - 1, 0)),
            (jm.reduce_scatter(everyones * r, **on), x * ranks.sum()),
            (jm.scan(x, **on), everyones[: r + 1].sum(0)),
            (jm.bcast(x, root, **on), base + root),
            (jm.allgather(x, **on), everyones),
            (jm.alltoall(everyones + n * r, **on), x + n * ranks),
            (jm.shift(x, i, **on), base + (r - i) % n),
            (jm.sendrecv(x, x, dest=(r + 1) % n, source=(r - 1) % n, **on), base + (r - 1) % n),
            (d.pad(cells[1:-1], 1), cells),
        )
        return wrong + sum(jnp.sum(result != right) for result, right in pairs)

    return int(jm.jit(lambda: jax.lax.fori_loop(0, steps, step, 0))())


def main(operations, rounds):
    steps = -(-operations // (rounds * OPERATIONS_PER_STEP))
    wrong, resident = 0, []
    for index in range(rounds):
        comm = jm.world.dup() if index % 3 else jm.world.split(jm.world.rank % 2, -jm.world.rank)
        wrong += count_wrong(comm, steps, length=(3, 700, 5000, 40)[index % 4])
        wrong += int(jm.allreduce(index, comm=comm)) != index * comm.size
        for _ in range(SHORT_LIVED):
            comm.dup().free()
        comm.free()
        gc.collect()
        resident.append(MPI.COMM_WORLD.allreduce(psutil.Process().memory_info().rss, MPI.MAX))
    report = {
        "calls": sum(row.calls for row in jm.stats()),
        "communicators": rounds * (1 + SHORT_LIVED),
        "wrong": MPI.COMM_WORLD.allreduce(wrong),
        "resident": resident,
    }
    if jm.world.rank == 0:
        print(json.dumps(report))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
