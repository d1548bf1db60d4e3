"""What benchmarks share on the ranks: compiled loops, interleaved timing, JAX's own collectives."""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from mpi4py import MPI

from jaxmpi._launch import library_name
from jaxmpi.cli.bench.timing import median_seconds


@dataclass(frozen=True)
class Contender:
    run: Callable[[], object]  # returns the arrays to wait for
    iterations: int = 1  # how often `run` does the thing that is timed


def given_options() -> Any:
    """Those that `jobs.run_ranks` has passed."""
    return json.loads(sys.argv[1])


def emit(case: Mapping[str, Any]) -> None:
    """Hands a result to `jobs.run_ranks`."""
    if MPI.COMM_WORLD.rank == 0:
        job = f"{MPI.COMM_WORLD.size} ranks, {library_name()}, JAX {jax.__version__}"
        print(json.dumps({**case, "job": job}), flush=True)


def race(contenders: Mapping[str, Contender], samples: int) -> dict[str, float]:
    """Seconds per iteration: interleaved, the slowest rank's, the median after one warm-up."""
    seconds = median_seconds({name: each.run for name, each in contenders.items()}, samples)
    return {name: seconds[name] / each.iterations for name, each in contenders.items()}


def compiled_loop(
    step: Callable[[Any], Any],
    x: Any,
    iterations: int,
    *,
    jit: Callable[..., Any] = jax.jit,
    feed_back: bool = True,
    unroll: int = 1,
) -> Contender:
    """`step` in a `fori_loop`: on its own last result or, without `feed_back`, always on `x`.

    The carry is donated from run to run, so that no run starts by copying it. A step that cannot
    work in place costs a copy per iteration too, which `unroll=2` spares it.
    """

    @partial(jit, donate_argnums=0)
    def loop(carry: Any, fixed: Any) -> Any:
        return jax.lax.fori_loop(
            0, iterations, lambda _, y: step(y if feed_back else fixed), carry, unroll=unroll
        )

    if feed_back:
        carry, fixed = jax.tree.map(jnp.copy, x), None
    else:
        carry, fixed = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, x)), x

    def run() -> Any:
        nonlocal carry
        carry = loop(carry, fixed)
        return carry

    return Contender(run, iterations)


def python_loop(call: Callable[[], object], iterations: int) -> Contender:
    """`call`, again and again. It must wait for its own result."""

    def run() -> None:
        for _ in range(iterations):
            call()

    return Contender(run, iterations)
