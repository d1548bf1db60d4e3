"""Finds the fastest decomposition by trying them."""

import time
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import _axes, _core
from jaxmpi._box_exchange import padded
from jaxmpi._communicator import Comm, Communicator
from jaxmpi._decomposition import Decomposition, Width
from jaxmpi._fft import FFT
from jaxmpi._jax import is_eager
from jaxmpi._options import settings
from jaxmpi._reductions import allreduce
from jaxmpi._sealing import jit

_SAMPLES = 3
_SAMPLE_SECONDS = 0.005
_MOST_REPEATS = 2000

Trial = tuple[Callable[[jax.Array], jax.Array], tuple[int, ...]]  # a step, and its block's shape


def autotune(
    shape: Any,
    dtype: Any,
    workload: str = "fft",
    *,
    width: Width = 1,
    periodic: Any = True,
    budget: float = 10.0,
    progress: bool = True,
    comm: Comm = None,
) -> Decomposition:
    """Times process grids and exchange methods, and returns the fastest, the same on all ranks.

    "fft" is a forward and an inverse transform, real if `dtype` is; "halo" is `update_halo`. The
    most promising grids go first, and no trial starts that would end after `budget` seconds.
    """
    if workload not in ("fft", "halo"):
        raise ValueError(f"workload is {workload!r}; it must be 'fft' or 'halo'")
    if not isinstance(budget, Real) or not budget >= 0:
        raise ValueError(f"budget is {budget!r}; it must be a number of seconds, 0 or more")
    if not is_eager():
        raise ValueError("autotune runs and times programs; call it outside jit, grad and vmap")
    default = Decomposition(shape, periodic=periodic, comm=comm)
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    widths = _axes.widths(width, default.ndim)
    trial = partial(_fft_trial, dtype) if workload == "fft" else partial(_halo_trial, widths)
    trial(default)  # refuses bad arguments, even if there is nothing to choose

    comm = default.comm
    candidate = partial(Decomposition, default.shape, periodic=periodic, comm=comm)
    grids = _core.candidate_grids(default.shape, comm.size, [0] * default.ndim)
    waiting = list(map(candidate, grids))
    if comm.size == 1 or budget == 0:
        return waiting[0]

    from rich.console import Console  # here, as it would slow down every import
    from rich.progress import Progress

    seconds: dict[Decomposition, float] = {}
    start = time.perf_counter()
    with Progress(console=Console(stderr=True), disable=comm.rank != 0 or not progress) as bar:
        task = bar.add_task(f"Tuning {workload}", total=len(waiting) + settings["node_local"])
        while waiting:
            d = waiting.pop(0)
            seconds[d] = _time(comm, *trial(d), dtype)
            bar.advance(task)
            best = min(seconds, key=seconds.__getitem__)
            trials_left = budget / _slowest(comm, start) * len(seconds) - len(seconds)
            if trials_left < 1:
                break
            # The last trial goes to the other exchange method, on the best grid.
            if (not waiting or trials_left < 2) and settings["node_local"]:
                waiting = [candidate(best.grid, node_local=False)] if d.node_local else []
        way = "" if best.node_local else " through MPI"
        bar.update(task, total=len(seconds), description=f"Chose grid {best.grid}{way}")
    return best


def _fft_trial(dtype: np.dtype, d: Decomposition) -> Trial:
    fft = FFT(d, real=not jnp.issubdtype(dtype, jnp.complexfloating))
    return lambda x: fft.inverse(fft.forward(x)).astype(dtype), d.local_shape


def _halo_trial(widths: tuple[int, ...], d: Decomposition) -> Trial:
    return partial(d.update_halo, width=widths), padded(d.local_shape, widths)


def _slowest(comm: Communicator, since: float) -> float:
    return float(allreduce(np.float32(time.perf_counter() - since), "max", comm=comm))


def _time(
    comm: Communicator, step: Callable[[Any], Any], shape: tuple[int, ...], dtype: np.dtype
) -> float:
    """Seconds per step, the same on all ranks."""

    @partial(jit, donate_argnums=0)
    def repeat(x: jax.Array, count: int) -> jax.Array:
        return jax.lax.fori_loop(0, count, lambda _, x: step(x), x)

    x = jax.device_put(np.zeros(shape, dtype))

    def sample(count: int) -> float:
        nonlocal x
        start = time.perf_counter()
        x = jax.block_until_ready(repeat(x, count))
        return _slowest(comm, start) / count

    sample(1)
    count = min(int(_SAMPLE_SECONDS / sample(1)) + 1, _MOST_REPEATS)
    return min(sample(count) for _ in range(_SAMPLES))
