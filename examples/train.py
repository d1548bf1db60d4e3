"""Data-parallel training: jaxmpi run -n 2 examples/train.py

Each rank takes its share of every batch. The gradients, a pytree of bfloat16 arrays, are summed in
one exchange inside the compiled step. Any number of ranks learns the same, up to rounding.
"""

import argparse
import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np

import jaxmpi as jm

WIDTHS = (4, 128, 128, 1)
BATCH = 256
LEARNING_RATE = 0.05

Parameters = list[dict[str, jax.Array]]


def initial_parameters(random: np.random.Generator) -> Parameters:
    return [
        {"weights": jnp.asarray(random.normal(0, n**-0.5, (n, m))), "bias": jnp.zeros(m)}
        for n, m in itertools.pairwise(WIDTHS)
    ]


def predict(parameters: Parameters, x: jax.Array) -> jax.Array:
    *hidden, last = parameters
    for layer in hidden:
        x = jax.nn.relu(x @ layer["weights"] + layer["bias"])
    return (x @ last["weights"] + last["bias"])[:, 0]


def share_of_loss(parameters: Parameters, x: jax.Array) -> jax.Array:
    target = jnp.sin(3 * x[:, 0]) + x[:, 1] * x[:, 2] - x[:, 3] ** 2
    return jnp.sum((predict(parameters, x) - target) ** 2) / BATCH


@jm.jit
def step(parameters: Parameters, x: jax.Array) -> tuple[Parameters, jax.Array]:
    loss, gradients = jax.value_and_grad(share_of_loss)(parameters, x)
    gradients = jax.tree.map(lambda g: g.astype(jnp.bfloat16), gradients)
    loss, gradients = jm.allreduce((loss, gradients))
    return jax.tree.map(lambda p, g: p - LEARNING_RATE * g, parameters, gradients), loss


def report(text: str) -> None:
    if jm.world.rank == 0:
        print(text, flush=True)


def main(steps: int) -> None:
    rank, ranks = jm.world.rank, jm.world.size
    parameters = jm.bcast(initial_parameters(np.random.default_rng(rank)))
    data = np.random.default_rng(1234)  # the same batches on every rank
    start = time.perf_counter()
    for index in range(steps + 1):
        batch = data.uniform(-1, 1, (BATCH, WIDTHS[0])).astype(np.float32)
        parameters, loss = step(parameters, batch[rank::ranks])
        if index % 200 == 0 or index == steps:
            report(f"step {index:5}  loss {loss:.5f}")
    report(f"{time.perf_counter() - start:.2f} s on {ranks} rank(s), compiling included")

    copies = jax.tree.leaves(jm.allgather(parameters))
    if not all((copy == copy[0]).all() for copy in map(np.asarray, copies)):
        raise SystemExit("the ranks' parameters differ")
    report("all ranks hold the same parameters, bit for bit")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    main(parser.parse_args().steps)
