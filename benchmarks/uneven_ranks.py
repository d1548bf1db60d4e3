"""The ranks' side of uneven.py: measures one section and prints each case as JSON."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxmpi as jm
import uneven_peers as peers
from harness import Contender, compiled_loop, emit, given_options, python_loop, race
from report import Row
from uneven_peers import COMM, RANK, RANKS

SAMPLES = 9
MILLION = 10**6


def rows_of(count: int, width: int = 6) -> jax.Array:
    return jnp.asarray(np.random.default_rng(RANK).random((count, width), np.float32))


def destinations(count: int, leaving: float) -> jax.Array:
    leaves = np.random.default_rng(RANK).random(count) < leaving
    return jnp.asarray((RANK + leaves) % RANKS, np.int32)


def spare(count: float) -> int:
    """Room for `count` rows, give or take."""
    return int(1.05 * count) + 32


def iterations_for(x: jax.Array) -> int:
    return int(np.clip(2_000_000 // COMM.allreduce(x.size + 1), 1, 200))


def compare(case: str, ours: Callable[..., Any], theirs: dict[str, Any], *arguments: Any) -> Row:
    """Ours beside mpi4jax's fastest form. Small cases run in a loop, which hides the dispatch."""
    iterations = iterations_for(arguments[0])
    contenders = {}
    for name, function in {"jaxmpi": ours, **theirs}.items():
        jit = jm.jit if function is ours else jax.jit
        if iterations == 1:
            contenders[name] = Contender(partial(jit(function), *arguments))
        else:
            # Without the barrier, XLA would move the local work out of the loop.
            def step(values: Any, function: Any = function) -> Any:
                return function(*jax.lax.optimization_barrier(values))

            contenders[name] = compiled_loop(step, arguments, iterations, jit=jit, feed_back=False)
    expected, *results = (jax.device_get(each.run()) for each in contenders.values())
    for result in results:
        np.testing.assert_equal(result, expected)
    trial = race({name: contenders[name] for name in theirs}, 1)
    best = min(trial, key=trial.__getitem__)
    seconds = race({"jaxmpi": contenders["jaxmpi"], "mpi4jax": contenders[best]}, SAMPLES)
    return Row(f"{case} ({best})" if len(theirs) > 1 else case, seconds)


def route() -> Iterator[Row]:
    cases = [(MILLION, 6, 0.1), (MILLION, 6, 0.5), (MILLION, 1, 0.1), (20_000, 129, 0.1)]
    for count, width, leaving in [*cases, (30_000, 3, 0.01), (100, 6, 0.1)]:
        sizes = {"capacity": spare(count), "room": spare(leaving * count)}
        yield compare(
            f"{count:,} x {width}, {leaving:.0%} leave",
            partial(jm.route, capacity=spare(count)),
            {name: partial(form, **sizes) for name, form in peers.ROUTES.items()},
            rows_of(count, width),
            destinations(count, leaving),
        )


def interfaces() -> Iterator[Row]:
    for count in (100, MILLION):
        x, dest = rows_of(count), destinations(count, 0.1)
        send = partial(jm.route, capacity=spare(count))

        def pull_back(x: jax.Array, dest: jax.Array, send: Any = send) -> Any:
            y, pull = jax.vjp(lambda x: send(x, dest)[0], x)
            return pull(y)

        calls = {
            "eager": (send, x),
            "jax.jit": (jax.jit(send), x),
            "jm.jit": (jm.jit(send), x),
            "with its adjoint": (jm.jit(pull_back), x),
            "as 6 leaves": (jm.jit(send), list(x.T)),
            "vmap over the 6": (jm.jit(jax.vmap(send, (0, None), (0, None))), x.T),
            "a local copy, for scale": (jax.jit(lambda x, _: x + 1), x),
        }
        contenders = {
            name: python_loop(
                lambda call=call, rows=rows, dest=dest: jax.block_until_ready(call(rows, dest)),
                iterations_for(x),
            )
            for name, (call, rows) in calls.items()
        }
        for name, seconds in race(contenders, SAMPLES).items():
            yield Row(f"{count:,} x 6, {name}", {"jaxmpi": seconds})


def others() -> Iterator[Row]:
    for count in (100, 10_000, MILLION):
        counts = (count // 4, count - count // 4)
        yield compare(
            f"alltoallv, {count:,} x 6",
            partial(jm.alltoallv, capacity=count),
            {"padded": partial(peers.alltoallv, capacity=count, room=spare(counts[1]))},
            rows_of(count),
            jnp.asarray(np.roll(counts, RANK)),
        )
        for name in ("allgatherv", "gatherv", "scatterv"):
            yield compare(
                f"{name}, {count:,} x 6",
                partial(getattr(jm, name), counts=counts),
                {"plain": partial(getattr(peers, name), counts=counts)},
                rows_of(count * (RANK == 0) if name == "scatterv" else counts[RANK]),
            )


if __name__ == "__main__":
    for row in globals()[given_options()]():
        emit(asdict(row))
