"""The ranks' side of halo.py: measures each case and prints it as JSON."""

from collections.abc import Callable
from math import prod

import jax
import jax.numpy as jnp
import mpi4jax
import numpy as np
from jax import lax
from mpi4py import MPI

import jaxmpi as jm
from harness import compiled_loop, emit, given_options, race

Fields = tuple[jax.Array, ...]
Update = Callable[[Fields], Fields]
COMM = MPI.COMM_WORLD.Dup()
FIELDS = 3


def swap(faces: jax.Array) -> jax.Array:
    other = 1 - COMM.rank
    return mpi4jax.sendrecv(faces, faces, source=other, dest=other, comm=COMM)


def with_mpi4jax(grid: tuple[int, ...], width: int, *, joined: bool) -> Update:
    """For two ranks, whose two neighbours are the same rank.

    Axis by axis, so that corners come along. Both faces are stacked in one `sendrecv` and written
    back by `dynamic_update_slice`; with `joined`, the faces of all fields are.
    """

    def update_axis(fields: Fields, axis: int) -> Fields:
        end = fields[0].shape[axis] - width
        faces = jnp.stack(
            [
                lax.slice_in_dim(field, start, start + width, axis=axis)
                for field in fields
                for start in (end - width, width)
            ]
        )
        faces = swap(faces) if grid[axis] > 1 else lax.optimization_barrier(faces)
        write = lax.dynamic_update_slice_in_dim
        return tuple(
            write(write(field, faces[2 * index], 0, axis), faces[2 * index + 1], end, axis)
            for index, field in enumerate(fields)
        )

    def update(fields: Fields) -> Fields:
        for axis in range(len(grid)):
            groups = [fields] if joined else [(field,) for field in fields]
            fields = tuple(field for group in groups for field in update_axis(group, axis))
        return fields

    return update


def measure(shape: tuple[int, ...], axis: int, width: int, samples: int) -> dict[str, float]:
    grid = tuple(COMM.size if index == axis else 1 for index in range(len(shape)))
    d = jm.Decomposition(shape, grid)
    padded_shape = tuple(length + 2 * width for length in d.local_shape)
    random = np.random.default_rng(COMM.rank)
    fields = tuple(jnp.asarray(random.random(padded_shape, np.float32)) for _ in range(FIELDS))
    ghosts = COMM.bcast(prod(padded_shape) - prod(d.local_shape))
    count = max(int(0.02 / (1e-6 + FIELDS * ghosts * 1e-9)), 8)

    def ours(fields: Fields) -> Fields:
        return d.update_halo(fields, width)

    expected = jax.block_until_ready(ours(fields))
    contenders = {"jaxmpi": compiled_loop(ours, fields, count, jit=jm.jit)}
    for name, joined in (("mpi4jax by field", False), ("mpi4jax joined", True)):
        theirs = with_mpi4jax(grid, width, joined=joined)
        jax.tree.map(np.testing.assert_array_equal, jax.jit(theirs)(fields), expected)
        contenders[name] = compiled_loop(theirs, fields, count)
    return race(contenders, samples)


if __name__ == "__main__":
    options = given_options()
    for shape in map(tuple, options["shapes"]):
        for split, axis in (("first", 0), ("last", len(shape) - 1)):
            seconds = measure(shape, axis, options["width"], options["samples"])
            case = f"{'x'.join(map(str, shape))}, {split} axis"
            emit({"case": case, "seconds": seconds})
