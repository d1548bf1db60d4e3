"""Recovers the source of a Poisson equation from its potential, by gradient descent.

jaxmpi run -n 4 examples/poisson_inverse.py
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxmpi as jm
from jaxmpi.cli.values import at_least

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cells", type=at_least(8), default=128, help="across the domain")
parser.add_argument("--steps", type=at_least(1), default=600, help="of gradient descent")
parser.add_argument("--output", type=Path, default="poisson_inverse.png", help="the picture")
options = parser.parse_args()

domain = jm.Decomposition((options.cells, options.cells))
spacing = 2 * np.pi / options.cells
fft = jm.FFT(domain, real=True)
k_squared = sum(k**2 for k in fft.wavenumbers(spacing))
green = jnp.where(k_squared > 0, -1 / k_squared, 0)


def solve(source: jax.Array) -> jax.Array:
    return fft.inverse(green * fft.forward(source))


y, x = np.mgrid[domain.slices] * spacing
charges = [(2.0, 2.0, 1), (4.2, 2.5, -1), (3.6, 4.4, 1), (1.6, 4.0, -1)]
truth = jnp.asarray(sum(q * np.exp(-4 * ((x - a) ** 2 + (y - b) ** 2)) for a, b, q in charges))
observed = solve(truth)


def misfit(source: jax.Array) -> jax.Array:
    return jm.total(jnp.sum((solve(source) - observed) ** 2)) / 2


def descend(step: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
    source, before = state
    ahead = source + step / (step + 3) * (source - before)  # Nesterov's momentum
    return ahead - jax.grad(misfit)(ahead), source


@jm.jit
def recover(guess: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(0, options.steps, descend, (guess, guess))[0]


fields = domain.gather((truth, observed, recover(jnp.zeros_like(truth))))
if jm.world.rank == 0:
    figure, panels = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
    titles = ("Source", "Its potential", "Recovered source")
    for panel, field, title in zip(panels, fields, titles, strict=True):
        panel.imshow(field, cmap="RdBu_r", origin="lower")
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig(options.output)
    error = np.linalg.norm(fields[2] - fields[0]) / np.linalg.norm(fields[0])
    print(f"Relative error {error:.4f}; saved {options.output}")
