"""The collectives and `sendrecv` as workloads. Sizes and bus factors are those of nccl-tests."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import _api as jm
from jaxmpi.cli.bench.workload import Workload

# Inputs repeat a random pattern, so the expected values are cheap at any size. The period is prime,
# so a chunk that lands in the wrong place shows.
_PERIOD = 4099
_CHECK_STEP = 64 * _PERIOD

RANK, RANKS = jm.world.rank, jm.world.size
LEFT, RIGHT = (RANK - 1) % RANKS, (RANK + 1) % RANKS
_OTHERS = (RANKS - 1) / RANKS


@dataclass(frozen=True)
class Collective:
    call: Callable[[Any], Any]
    expected: Callable[[np.ndarray], np.ndarray]  # this rank's result, from all ranks' inputs
    bus_factor: float = 1
    splits: bool = False  # the input has a block for each rank
    joins: bool = False  # the result has one

    def blocks(self) -> int:
        """In the larger of input and result, which is the buffer that a size refers to."""
        return RANKS if self.splits or self.joins else 1

    def shape(self, count: int) -> tuple[int, ...]:
        return (RANKS, count) if self.splits else (count,)


def _adding(reduction: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda x: reduction(x, "or" if x.dtype == bool else "sum")


def _from_left(everyone: np.ndarray) -> np.ndarray:
    return everyone[LEFT]


_RING = tuple((rank, (rank + 1) % RANKS) for rank in range(RANKS))

COLLECTIVES = {
    "allreduce": Collective(_adding(jm.allreduce), lambda a: a.sum(0), 2 * _OTHERS),
    "reduce": Collective(_adding(jm.reduce), lambda a: a.sum(0) * (RANK == 0)),
    "reduce_scatter": Collective(
        _adding(jm.reduce_scatter), lambda a: a[:, RANK].sum(0), _OTHERS, splits=True
    ),
    "scan": Collective(_adding(jm.scan), lambda a: a[: RANK + 1].sum(0)),
    "bcast": Collective(jm.bcast, lambda a: a[0]),
    "allgather": Collective(jm.allgather, lambda a: a, _OTHERS, joins=True),
    "gather": Collective(jm.gather, lambda a: a[:0] if RANK else a, _OTHERS, joins=True),
    "scatter": Collective(jm.scatter, lambda a: a[0, RANK], _OTHERS, splits=True),
    "alltoall": Collective(jm.alltoall, lambda a: a[:, RANK], _OTHERS, splits=True, joins=True),
    "shift": Collective(jm.shift, _from_left),
    "permute": Collective(lambda x: jm.permute(x, _RING), _from_left),
    "sendrecv": Collective(lambda x: jm.sendrecv(x, x, dest=RIGHT, source=LEFT), _from_left),
}


@cache
def _patterns(shape: tuple[int, ...]) -> np.ndarray:
    """Small whole numbers, whose sums are exact. Rows share memory: there may be RANKS**2."""
    numbers = np.random.default_rng(0).integers(0, 4, math.prod(shape[:-1]) + _PERIOD - 1, np.int8)
    return np.lib.stride_tricks.sliding_window_view(numbers, _PERIOD).reshape(shape)


def _repeated(pattern: np.ndarray, count: int) -> np.ndarray:
    padding = [(0, 0)] * (pattern.ndim - 1) + [(0, max(count - _PERIOD, 0))]
    return np.pad(pattern[..., :count], padding, mode="wrap")


def _matches(result: np.ndarray, pattern: np.ndarray, count: int) -> bool:
    if (result.shape, result.dtype) != ((*pattern.shape[:-1], count), pattern.dtype):
        return False
    if not result.size:
        return True
    expected = _repeated(pattern, min(count, _CHECK_STEP))
    return all(
        np.array_equal(result[..., start : start + _CHECK_STEP], expected[..., : count - start])
        for start in range(0, count, _CHECK_STEP)
    )


def counting(action: Callable[[], None]) -> Callable[[jax.Array], jax.Array]:
    """Gives an action without a result something to wait for."""

    def step(x: jax.Array) -> jax.Array:
        action()
        return x + 1

    return step


def workload(name: str, size: int, dtype: np.dtype) -> Workload:
    if name == "barrier":
        return Workload(
            0, lambda: jnp.zeros(()), counting(jm.barrier), lambda _: True, bus_factor=0
        )
    collective = COLLECTIVES[name]
    step = collective.blocks() * dtype.itemsize
    count = max(size // step, 1)
    everyone = _patterns((RANKS, *collective.shape(_PERIOD)))

    def make_input() -> jax.Array:
        return jnp.asarray(_repeated(everyone[RANK].astype(dtype), count))

    def is_right(result: jax.Array) -> bool:
        return _matches(np.asarray(result), collective.expected(everyone).astype(dtype), count)

    return Workload(count * step, make_input, collective.call, is_right, collective.bus_factor)
