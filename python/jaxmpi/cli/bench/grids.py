"""A transpose and a halo update of a 3-D array, as workloads."""

from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import _api as jm
from jaxmpi.cli.bench.workload import Workload

# Each cell's value follows from its place. The modulus is prime, so a misplaced box shows.
_MODULUS = 13


def _near_cube(cells: int) -> tuple[int, ...]:
    first = max(round(cells ** (1 / 3)), 1)
    second = max(round((cells / first) ** (1 / 2)), 1)
    return first, second, max(cells // (first * second), 1)


def _values(d: jm.Decomposition, width: int, dtype: np.dtype) -> np.ndarray:
    """This rank's block, with right ghosts."""
    terms = [
        (np.arange(cut.start - width, cut.stop + width) % length * step % _MODULUS).astype(np.int8)
        for cut, length, step in zip(d.slices, d.shape, (5, 3, 1), strict=True)
    ]
    values = sum(np.ix_(*terms), np.int8(0)) % _MODULUS
    return (values % 2 if dtype.kind == "b" else values).astype(dtype)


def _transpose(cells: int, dtype: np.dtype) -> Workload:
    """The size is a rank's block. Slabs across the first axis become slabs across the second."""
    ranks = jm.world.size
    shape = _near_cube(cells // ranks)
    whole = (ranks * shape[0], ranks * shape[1], shape[2])
    source, target = jm.Decomposition(whole, (0, 1, 1)), jm.Decomposition(whole, (1, 0, 1))
    return Workload(
        prod(source.local_shape) * dtype.itemsize,
        lambda: jnp.asarray(_values(source, 0, dtype)),
        partial(jm.redistribute, source=source, target=target),
        lambda result: np.array_equal(result, _values(target, 0, dtype)),
        bus_factor=(ranks - 1) / ranks,
        buffers=4,
    )


def _halo(cells: int, dtype: np.dtype) -> Workload:
    """The size is a rank's block, on a periodic grid. The bus carries one layer of ghosts."""
    block = _near_cube(cells)
    grid = jm.Decomposition([length * jm.world.size for length in block]).grid
    d = jm.Decomposition(np.multiply(block, grid), grid)
    own = prod(length + 2 * (ranks == 1) for length, ranks in zip(block, grid, strict=True))

    def make_input() -> jax.Array:
        return jnp.asarray(np.pad(_values(d, 0, dtype), 1))

    return Workload(
        prod(block) * dtype.itemsize,
        make_input,
        partial(d.update_halo, width=1),
        lambda result: np.array_equal(result, _values(d, 1, dtype)),
        bus_factor=(prod(length + 2 for length in block) - own) / prod(block),
        buffers=4,
        in_place=True,
    )


def workload(name: str, size: int, dtype: np.dtype) -> Workload:
    return {"transpose": _transpose, "halo": _halo}[name](size // dtype.itemsize, dtype)
