"""The ranks' side of overlap.py: measures each case and prints it as JSON."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from mpi4py import MPI

import jaxmpi as jm
from harness import Contender, compiled_loop, emit, given_options, race

Exchange = Callable[[Any], Any]
Start = Callable[[Any], Callable[[], Any]]  # gives the function that waits
STEPS = 8
TRIAL_ROUNDS = 500_000
OTHER = 1 - jm.world.rank


def work(y: jax.Array, rounds: Any) -> jax.Array:
    """Each step waits for the last. Denser work slows by half when a core's other thread runs."""
    return jax.lax.fori_loop(0, rounds, lambda _, y: jnp.sqrt(y + 1), y)


def start_swap(x: jax.Array) -> Callable[[], jax.Array]:
    arriving, leaving = jm.irecv(x, OTHER), jm.isend(x, OTHER)
    return lambda: (leaving.wait(), arriving.wait())[1]


def measure(x: Any, exchange: Exchange, start: Start, samples: int) -> dict[str, float]:
    def blocking(x: Any, y: jax.Array, rounds: Any) -> Any:
        return exchange(x), work(y, rounds), rounds

    def overlapped(x: Any, y: jax.Array, rounds: Any) -> Any:
        wait = start(x)
        y = work(y, rounds)
        return wait(), y, rounds

    def loop(step: Callable[..., Any], rounds: int) -> Contender:
        carry = x, jnp.ones(()), jnp.int32(rounds)
        return compiled_loop(lambda carry: step(*carry), carry, STEPS, jit=jm.jit)

    def only_work(x: Any, y: jax.Array, rounds: Any) -> Any:
        return x, work(y, rounds), rounds

    alone = {"exchange": loop(blocking, 0)}
    race(alone, samples)  # TCP widens its window, and jaxmpi tries its ways to cut the message
    seconds = race(alone | {"work": loop(only_work, TRIAL_ROUNDS)}, samples)
    rounds = MPI.COMM_WORLD.bcast(round(TRIAL_ROUNDS * seconds["exchange"] / seconds["work"]))
    steps = {"work": only_work, "blocking": blocking, "overlapped": overlapped}
    return race(alone | {name: loop(step, rounds) for name, step in steps.items()}, samples)


def halo(shape: tuple[int, ...]) -> tuple[Any, Exchange, Start]:
    d = jm.Decomposition(shape)
    fields = d.pad((jnp.ones(d.local_shape),) * 3, 1)
    return fields, partial(d.update_halo, width=1), lambda x: d.start_halo(x, 1).wait


if __name__ == "__main__":
    swap = partial(jm.shift, offset=1), start_swap
    mean = partial(jm.allreduce, op="mean"), lambda x: jm.iallreduce(x, "mean").wait
    cases = {
        "start_halo, 3 fields of 512x512": halo((512, 512)),
        "start_halo, 3 fields of 96x96x96": halo((96, 96, 96)),
        "isend and irecv, 1 KiB": (jnp.ones(256), *swap),
        "isend and irecv, 1 MiB": (jnp.ones(1 << 18), *swap),
        "iallreduce, 1 KiB": (jnp.ones(256), *mean),
        "iallreduce, 1 MiB": (jnp.ones(1 << 18), *mean),
    }
    for case, arguments in cases.items():
        seconds = measure(*arguments, given_options()["samples"])
        emit({"case": case, "seconds": seconds})
