"""The Taylor-Green vortex breaks down: a pseudo-spectral Navier-Stokes solver.

jaxmpi run -n 4 examples/taylor_green.py
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from rich.progress import track

import jaxmpi as jm
from jaxmpi.cli.values import at_least

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cells", type=at_least(8), default=64, help="along each axis")
parser.add_argument("--time", type=at_least(1), default=6, help="how long to simulate")
parser.add_argument("--output", type=Path, default="taylor_green.png", help="the picture")
options = parser.parse_args()

VISCOSITY = 1 / 400
STEPS_PER_TIME = options.cells // 2

domain = jm.Decomposition((options.cells,) * 3)
spacing = 2 * np.pi / options.cells
fft = jm.FFT(domain, real=True)
wavenumbers = fft.wavenumbers(spacing)


def curl(modes: jax.Array) -> jax.Array:
    return 1j * cross(wavenumbers, modes)


def cross(a: tuple[jax.Array, ...] | jax.Array, b: jax.Array) -> jax.Array:
    return jnp.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])


def rate(modes: jax.Array) -> jax.Array:
    """The three components are a batch, so they share their exchanges."""
    force = fft.forward(cross(fft.inverse(modes), fft.inverse(curl(modes))))
    k = jnp.stack(jnp.broadcast_arrays(*wavenumbers))
    k_squared = jnp.sum(k**2, axis=0)
    force -= k * jnp.sum(k * force, axis=0) / jnp.maximum(k_squared, 1)  # pressure
    free_of_aliases = k_squared < (options.cells // 3) ** 2 - 0.5
    return free_of_aliases * force - VISCOSITY * k_squared * modes


def step(_: int, start: jax.Array) -> jax.Array:
    modes = start
    for fraction in (1 / 3, 1 / 2, 1):  # three-stage Runge-Kutta
        modes = start + fraction / STEPS_PER_TIME * rate(modes)
    return modes


@jm.jit
def advance(modes: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(0, STEPS_PER_TIME, step, modes)


x, y, z = np.mgrid[domain.slices] * spacing
velocity = np.stack([np.sin(x) * np.cos(y), -np.cos(x) * np.sin(y), 0 * z]) * np.cos(z)
modes = fft.forward(velocity)
for _ in track(range(options.time), "Simulating", disable=jm.world.rank != 0):
    modes = jax.block_until_ready(advance(modes))

vorticity = np.asarray(domain.gather(jnp.linalg.norm(fft.inverse(curl(modes)), axis=0)))
if jm.world.rank == 0:
    plt.imshow(vorticity[options.cells // 8].T, cmap="inferno", interpolation="bicubic")
    plt.title(f"Vorticity at time {options.time}")
    plt.axis("off")
    plt.savefig(options.output, bbox_inches="tight")
    print(f"Enstrophy {np.mean(vorticity**2) / 2:.5f}; saved {options.output}")
