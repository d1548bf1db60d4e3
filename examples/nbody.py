"""A differentiable particle-mesh N-body run: jaxmpi run -n 4 examples/nbody.py --plot nbody.png

Particles fall together in an expanding, periodic box. Each step routes them to the ranks that own
their cells, paints them on a mesh, folds the halo, solves for gravity by FFT and reads the forces.
One `jax.grad` then says how the final clumping depends on every cell of the initial noise. Any
number of ranks gives the same numbers.

Lengths are in cells, and time is the scale factor `a` of a flat universe of matter alone.
"""

import argparse
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxmpi as jm

jax.config.update("jax_enable_x64", True)  # for the finite differences

START, END = 0.1, 1.0
AMPLITUDE = 6.0  # of the initial ripples


class Particles(NamedTuple):
    """Each has `capacity` rows. Those past the last particle are zeros, so they have no mass."""

    position: jax.Array
    momentum: jax.Array
    mass: jax.Array


class Universe:
    def __init__(self, cells: int, steps: int, room: float) -> None:
        self.cells, self.steps = cells, steps
        self.mesh = jm.Decomposition((cells,) * 3)
        self.fft = jm.FFT(self.mesh, real=True)
        self.corner = np.array([part.start for part in self.mesh.slices])
        self.capacity = int(cells**3 * min(room / jm.world.size, 1))

    def migrate(self, particles: Particles) -> Particles:
        """Sends each particle to the rank whose block it is in."""
        position = particles.position % self.cells
        coordinates = tuple(
            jnp.sum(position[:, axis, None] >= np.cumsum(lengths)[:-1], axis=1)
            for axis, lengths in enumerate(self.mesh.splits)
        )
        owner = jnp.ravel_multi_index(coordinates, self.mesh.grid, mode="clip")
        dest = jnp.where(particles.mass > 0, owner, -1)
        return jm.route(particles._replace(position=position), dest, capacity=self.capacity)[0]

    def clouds(self, particles: Particles) -> tuple[tuple[jax.Array, ...], jax.Array]:
        """The eight cells of the padded block that each particle overlaps, and its mass in each."""
        centred = particles.position - self.corner + 0.5
        cell = jnp.floor(centred).astype(int) + np.array(list(np.ndindex(2, 2, 2)))[:, None]
        weights = jnp.prod(1 - jnp.abs(centred - cell), axis=-1) * particles.mass
        return tuple(jnp.moveaxis(cell, -1, 0)), weights

    def density(self, particles: Particles) -> jax.Array:
        cells, weights = self.clouds(particles)
        padded = jnp.zeros(np.add(self.mesh.local_shape, 2)).at[cells].add(weights, mode="drop")
        return self.mesh.fold_halo(padded, 1)

    def pull(self, modes: jax.Array) -> jax.Array:
        """Minus the gradient of the potential whose Laplacian has these modes, as (3, *block)."""
        k = self.fft.wavenumbers()
        squared = sum(part**2 for part in k)
        potential = -modes / jnp.where(squared > 0, squared, 1)
        return self.fft.inverse(jnp.stack([-1j * jnp.sin(part) * potential for part in k]))

    def forces(self, particles: Particles) -> jax.Array:
        field = self.mesh.pad(self.pull(self.fft.forward(self.density(particles))), 1)
        cells, weights = self.clouds(particles)
        return jnp.sum(field.at[:, *cells].get(mode="clip") * weights, axis=1).T

    def initial_particles(self, noise: jax.Array) -> Particles:
        """One from the middle of each cell, displaced as in Zel'dovich's approximation."""
        squared = sum(part**2 for part in self.fft.wavenumbers())
        spectrum = jnp.exp(-squared / 2) / jnp.sqrt(squared + 0.02)
        modes = AMPLITUDE * spectrum * self.fft.forward(noise)
        shift = self.pull(modes).reshape(3, -1).T
        lattice = np.mgrid[self.mesh.slices].reshape(3, -1).T + 0.5
        return Particles(lattice + START * shift, START**1.5 * shift, jnp.ones(len(shift)))

    def evolve(self, noise: jax.Array) -> jax.Array:
        """This rank's block of the final density."""

        def step(particles: Particles, times: jax.Array) -> tuple[Particles, None]:
            before, now, after = times
            kick = 3 * (((now + after) / 2) ** 0.5 - ((before + now) / 2) ** 0.5)
            momentum = particles.momentum + kick * self.forces(particles)
            position = particles.position + 2 * (now**-0.5 - after**-0.5) * momentum
            return self.migrate(Particles(position, momentum, particles.mass)), None

        a = np.linspace(START, END, self.steps + 1)
        times = np.stack([np.append(START, a[:-2]), a[:-1], a[1:]], axis=1)
        particles = self.migrate(self.initial_particles(noise))
        return self.density(jax.lax.scan(jax.checkpoint(step), particles, times)[0])

    def clumping(self, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The variance of the final density, and that density."""
        density = self.evolve(noise)
        return jm.total(jnp.sum((density - 1) ** 2)) / self.cells**3, density

    def noise(self, seed: int) -> np.ndarray:
        """This rank's block of white noise. Each plane has its own seed, so that ranks agree."""
        planes, *rest = self.mesh.slices
        shape = (self.cells,) * 2
        block = [
            np.random.default_rng([seed, plane]).normal(size=shape)[*rest]
            for plane in range(planes.start, planes.stop)
        ]
        return np.reshape(block, self.mesh.local_shape)


def draw(density: np.ndarray, gradient: np.ndarray, path: str) -> None:
    from matplotlib import colors, figure

    picture = figure.Figure((9, 4), layout="constrained")
    left, right = picture.subplots(1, 2)
    slab = slice(len(density) // 4)
    images = [
        left.imshow(density[slab].mean(0), "magma", colors.LogNorm(0.2, clip=True)),
        right.imshow(gradient[slab].mean(0), "RdBu_r", colors.CenteredNorm()),
    ]
    titles = "final density, through a quarter of the box", "d(clumping) / d(initial noise)"
    for axes, image, title in zip((left, right), images, titles, strict=True):
        axes.set(title=title, xticks=[], yticks=[])
        picture.colorbar(image, shrink=0.8)
    picture.savefig(path, dpi=90)


def main(options: argparse.Namespace) -> None:
    universe = Universe(options.cells, options.steps, options.room)
    run = jm.jit(jax.value_and_grad(universe.clumping, has_aux=True))
    noise = universe.noise(0)
    (clumping, density), gradient = run(noise)

    nudge = 1e-7 * universe.noise(1)
    (above, _), _ = run(noise + nudge)
    (below, _), _ = run(noise - nudge)
    slope = jm.allreduce(jnp.vdot(gradient, nudge)) / 1e-7

    density, gradient = jax.device_get(universe.mesh.gather((density, gradient)))
    if jm.world.rank == 0:
        print(f"{density.sum():.0f} particles, clumping {clumping:.12f}")
        print(f"slope along a random direction, by jax.grad: {slope:.9e}")
        print(f"                      by finite differences: {(above - below) / 2e-7:.9e}")
        if options.save:
            np.savez(options.save, density=density, gradient=gradient)
        if options.plot:
            draw(density, gradient, options.plot)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=48, help="along each side of the box")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--room", type=float, default=2, help="for particles, over a rank's mean")
    parser.add_argument("--plot", metavar="FILE", help="draw the density and the gradient")
    parser.add_argument("--save", metavar="FILE", help="write them to an .npz file")
    main(parser.parse_args())
