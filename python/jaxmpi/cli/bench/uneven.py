"""`alltoallv` and `route` as workloads. A size is that of a rank's rows, of six numbers each."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmpi import _api as jm
from jaxmpi.cli.bench.workload import Workload

_WIDTH = 6
_LEAVING = 0.1  # the share of rows that `route` sends, half to each neighbour

RANK, RANKS = jm.world.rank, jm.world.size


def _hops(name: str, rows: int) -> np.ndarray:
    """How many ranks further each row goes. All ranks use the same, so each gets `rows` back."""
    if name == "route":
        hops, chances = np.array([-1, 0, 1]), np.array([_LEAVING / 2, 1 - _LEAVING, _LEAVING / 2])
    else:
        hops, chances = np.arange(RANKS), np.arange(1, RANKS + 1) / (RANKS * (RANKS + 1) / 2)
    return np.random.default_rng(0).choice((hops % RANKS).astype(np.int32), rows, p=chances)


def _values(rank: Any, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Small whole numbers with a long period, so that a row in the wrong place shows."""
    table = np.random.default_rng(1).integers(0, 4, (4099, _WIDTH)).astype(dtype)
    return table[(rows + 31 * rank) % len(table)]


def workload(name: str, size: int, dtype: np.dtype) -> Workload:
    rows = max(size // (_WIDTH * dtype.itemsize), 1)

    def make_input() -> Any:
        dest = (RANK + _hops(name, rows)) % RANKS
        if name == "route":
            return jnp.asarray(_values(RANK, np.arange(rows), dtype)), jnp.asarray(dest)
        grouped = _values(RANK, np.argsort(dest, kind="stable"), dtype)
        return jnp.asarray(grouped), jnp.asarray(np.bincount(dest, minlength=RANKS), np.int32)

    def is_right(result: Any) -> bool:
        sources = (RANK - _hops(name, rows)) % RANKS
        order = np.argsort(sources, kind="stable")
        counts = rows if name == "route" else np.bincount(sources, minlength=RANKS)
        expected = _values(sources[order], order, dtype), counts
        return all(map(np.array_equal, result, expected))

    leaving = _LEAVING * (RANKS > 1) if name == "route" else 1 - 2 / (RANKS * (RANKS + 1))
    return Workload(
        rows * _WIDTH * dtype.itemsize,
        make_input,
        lambda arguments: getattr(jm, name)(*arguments, capacity=rows),
        is_right,
        bus_factor=leaving,
        buffers=3.5 + 48 / (_WIDTH * dtype.itemsize),  # the indices weigh most in narrow rows
    )
