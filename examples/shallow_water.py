"""A jet in rotating shallow water rolls up into vortices.

jaxmpi run -n 4 examples/shallow_water.py [--overlap]
"""

import argparse
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from rich.progress import track

import jaxmpi as jm
from jaxmpi.cli.values import at_least

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cells", type=at_least(8), default=128, help="across the domain")
parser.add_argument("--time", type=at_least(1), default=12, help="how long to simulate")
parser.add_argument("--output", type=Path, default="shallow_water.png", help="the picture")
parser.add_argument("--overlap", action="store_true", help="compute while the ghosts travel")
options = parser.parse_args()

GRAVITY, CORIOLIS, JET_SPEED, JET_WIDTH = 1.0, 1.0, 0.3, 0.04
SPACING = 1 / options.cells
VISCOSITY = 0.01 * SPACING
STEPS_PER_TIME = 2 * options.cells

State = tuple[jax.Array, ...]  # depth, x velocity and y velocity, each with one layer of ghosts
domain = jm.Decomposition((options.cells, 2 * options.cells), periodic=True)


def d_dx(f: jax.Array) -> jax.Array:
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * SPACING)


def d_dy(f: jax.Array) -> jax.Array:
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * SPACING)


def diffusion(f: jax.Array) -> jax.Array:
    neighbours = f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]
    return VISCOSITY * (neighbours - 4 * f[1:-1, 1:-1]) / SPACING**2


def rates(state: State) -> State:
    """Of all cells but the outermost."""
    h, u, v = state
    u0, v0 = u[1:-1, 1:-1], v[1:-1, 1:-1]
    return (
        diffusion(h) - d_dx(h * u) - d_dy(h * v),
        diffusion(u) - u0 * d_dx(u) - v0 * d_dy(u) + CORIOLIS * v0 - GRAVITY * d_dx(h),
        diffusion(v) - u0 * d_dx(v) - v0 * d_dy(v) - CORIOLIS * u0 - GRAVITY * d_dy(h),
    )


def rates_after_exchange(state: State) -> State:
    return rates(domain.update_halo(state, 1))  # all three fields in one exchange


def rates_during_exchange(state: State) -> State:
    """Only the cells at the rim of the block need ghosts, so the others go first."""
    request = domain.start_halo(state, 1)
    result = tuple(jnp.pad(rate, 1) for rate in rates(domain.unpad(state, 1)))
    state = request.wait()
    for near, rim in (np.s_[:3, :1], np.s_[-3:, -1:]):
        for cut, place in ((near, rim), ((..., near), (..., rim))):
            strips = rates(tuple(field[cut] for field in state))
            result = tuple(a.at[place].set(b) for a, b in zip(result, strips, strict=True))
    return result


def step(_: int, start: State) -> State:
    state = start
    for fraction in (1 / 3, 1 / 2, 1):  # three-stage Runge-Kutta
        changes = (rates_during_exchange if options.overlap else rates_after_exchange)(state)
        state = tuple(
            field.at[1:-1, 1:-1].add(fraction / STEPS_PER_TIME * rate)
            for field, rate in zip(start, changes, strict=True)
        )
    return state


@partial(jm.jit, donate_argnums=0)
def advance(state: State) -> State:
    return jax.lax.fori_loop(0, STEPS_PER_TIME, step, state)


# Each rank makes only its own block. The depth balances the jet; a small wave disturbs it.
y, x = (np.mgrid[domain.slices] + 0.5) * SPACING
across = (y - 0.5) / JET_WIDTH
jet = 1 / np.cosh(across) ** 2
depth = 1 - CORIOLIS / GRAVITY * JET_SPEED * JET_WIDTH * (np.tanh(across) - (2 * y - 1))
u = JET_SPEED * (jet - 2 * JET_WIDTH)
v = 0.01 * JET_SPEED * jet * np.sin(6 * np.pi * x)
state = domain.pad((jnp.asarray(depth), jnp.asarray(u), jnp.asarray(v)), 1)

for _ in track(range(options.time), "Simulating", disable=jm.world.rank != 0):
    state = jax.block_until_ready(advance(state))

_, u, v = domain.update_halo(state, 1)
vorticity = np.asarray(domain.gather(d_dx(v) - d_dy(u)))
if jm.world.rank == 0:
    limit = abs(vorticity).max()
    plt.imsave(options.output, vorticity, vmin=-limit, vmax=limit, cmap="RdBu_r", origin="lower")
    print(f"Largest vorticity {limit:.5f}; saved {options.output}")
