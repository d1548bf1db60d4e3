"""The uneven exchanges as they can be written with mpi4jax, whose messages have static sizes.

Rows that stay are never sent. The others travel padded to `room` rows for each rank.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import mpi4jax
from mpi4py import MPI

COMM = MPI.COMM_WORLD.Dup()
RANK, RANKS = COMM.rank, COMM.size


def _starts(counts: jax.Array) -> jax.Array:
    return jnp.cumsum(counts) - counts


def _places(dest: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row's place among those with its destination, and how many each destination has."""
    tallies = [jnp.cumsum(dest == rank) for rank in range(RANKS)]
    places = sum(jnp.where(dest == rank, tally - 1, 0) for rank, tally in enumerate(tallies))
    return jnp.asarray(places), jnp.stack([tally[-1] for tally in tallies])


def _put(array: jax.Array, places: jax.Array, wanted: jax.Array, rows: jax.Array) -> jax.Array:
    return array.at[jnp.where(wanted, places, len(array))].set(rows, mode="drop")


def _add_arrivals(y: jax.Array, outgoing: jax.Array, received: jax.Array) -> jax.Array:
    incoming = mpi4jax.alltoall(outgoing, comm=COMM)
    slots = jnp.arange(incoming.shape[1])
    for source in set(range(RANKS)) - {RANK}:
        y = _put(y, _starts(received)[source] + slots, slots < received[source], incoming[source])
    return y


def _send_in_order(
    x: jax.Array, order: Callable[..., jax.Array], counts: jax.Array, capacity: int, room: int
) -> tuple[jax.Array, jax.Array]:
    """`order` maps places, in the rows grouped by destination, to rows of `x`."""
    received = mpi4jax.alltoall(counts, comm=COMM)
    outgoing = x.at[order(_starts(counts)[:, None] + jnp.arange(room))].get(mode="clip")
    places = jnp.arange(capacity) - _starts(received)[RANK]
    kept = x.at[order(_starts(counts)[RANK] + places)].get(mode="clip")
    y = jnp.where(((places >= 0) & (places < counts[RANK]))[:, None], kept, 0)
    return _add_arrivals(y, outgoing, received), received


def _route_in_order(
    x: jax.Array, order: jax.Array, counts: jax.Array, **sizes: int
) -> tuple[jax.Array, jax.Array]:
    y, received = _send_in_order(x, partial(order.take, mode="clip"), counts, **sizes)
    return y, received.sum()


def route_by_sorting(x: jax.Array, dest: jax.Array, **sizes: int) -> tuple[jax.Array, jax.Array]:
    """One key that holds destination and row sorts faster than `argsort`."""
    order = jax.lax.sort(dest * len(x) + jnp.arange(len(x)), is_stable=False) % len(x)
    counts = jnp.stack([jnp.sum(dest == rank) for rank in range(RANKS)])
    return _route_in_order(x, order, counts, **sizes)


def route_by_counting(x: jax.Array, dest: jax.Array, **sizes: int) -> tuple[jax.Array, jax.Array]:
    places, counts = _places(dest)
    order = _put(
        jnp.zeros_like(dest), _starts(counts)[dest] + places, dest >= 0, jnp.arange(len(x))
    )
    return _route_in_order(x, order, counts, **sizes)


def route_by_scattering(
    x: jax.Array, dest: jax.Array, capacity: int, room: int
) -> tuple[jax.Array, jax.Array]:
    places, counts = _places(dest)
    received = mpi4jax.alltoall(counts, comm=COMM)
    leaves = (dest >= 0) & (dest != RANK)
    outgoing = _put(jnp.zeros((RANKS * room, x.shape[1])), dest * room + places, leaves, x)
    y = _put(jnp.zeros((capacity, x.shape[1])), _starts(received)[RANK] + places, dest == RANK, x)
    return _add_arrivals(y, outgoing.reshape(RANKS, room, -1), received), received.sum()


ROUTES = {
    "sorting": route_by_sorting,
    "counting": route_by_counting,
    "scattering": route_by_scattering,
}


def alltoallv(x: jax.Array, counts: jax.Array, **sizes: int) -> tuple[jax.Array, jax.Array]:
    return _send_in_order(x, lambda places: places, counts, **sizes)


def allgatherv(x: jax.Array, counts: Sequence[int]) -> jax.Array:
    blocks = mpi4jax.allgather(jnp.pad(x, ((0, max(counts) - len(x)), (0, 0))), comm=COMM)
    return jnp.concatenate([block[:count] for block, count in zip(blocks, counts, strict=True)])


def gatherv(x: jax.Array, counts: Sequence[int]) -> jax.Array:
    if RANK:
        mpi4jax.send(x, 0, comm=COMM)
        return x[:0]
    likes = {rank: jnp.empty((counts[rank], x.shape[1])) for rank in range(1, RANKS)}
    return jnp.concatenate([x, *(mpi4jax.recv(y, rank, comm=COMM) for rank, y in likes.items())])


def scatterv(x: jax.Array, counts: Sequence[int]) -> jax.Array:
    if RANK:
        return mpi4jax.recv(jnp.empty((counts[RANK], x.shape[1])), 0, comm=COMM)
    for rank in range(1, RANKS):
        mpi4jax.send(x[sum(counts[:rank]) : sum(counts[: rank + 1])], rank, comm=COMM)
    return x[: counts[0]]
