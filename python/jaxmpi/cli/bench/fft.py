"""A forward and an inverse 3-D FFT, as a workload."""

from math import prod

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import _api as jm
from jaxmpi.cli.bench.workload import Workload

_MODE = (1, 2, 3)


def _shape(cells: int) -> tuple[int, ...]:
    """Lengths with small factors, as simulations choose them, and a product of at most `cells`."""
    lengths = sorted(odd << power for odd in (1, 3, 5) for power in range(20))
    shape: list[int] = []
    for axes_left in (3, 2, 1):
        room = max(cells // prod(shape), 1)
        shape.append(max(length for length in lengths if length**axes_left <= room))
    return tuple(sorted(shape, reverse=True))


def workload(name: str, size: int, dtype: np.dtype) -> Workload:
    """The size is a rank's block. The transform is real unless the dtype is complex."""
    ranks = jm.world.size
    d = jm.Decomposition(_shape(size // dtype.itemsize * ranks))
    fft = jm.FFT(d, real=dtype.kind != "c", norm="forward")
    cells = np.ogrid[d.slices]

    def make_wave() -> jax.Array:
        first, second, third = (
            np.exp(2j * np.pi * mode * index / length).astype(np.complex64)
            for mode, index, length in zip(_MODE, cells, d.shape, strict=True)
        )
        wave = first * second * third
        return jnp.asarray((wave if dtype.kind == "c" else 2 * wave.real + 2).astype(dtype))

    def is_right(result: tuple[jax.Array, jax.Array]) -> bool:
        mean, wave = result
        expected = np.asarray(make_wave(), wave.dtype)
        error = jm.allreduce(mean.sum() - expected.sum(dtype=np.complex128) / prod(d.shape))
        return np.allclose(wave, expected, atol=1e-4) and bool(abs(error) < 1e-4)

    def there_and_back(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        modes = fft.forward(x)
        mean = modes[tuple(slice(int(cut.start == 0)) for cut in fft.spectral.slices)]
        return mean, fft.inverse(modes)

    return Workload(
        prod(d.shape) // ranks * dtype.itemsize,
        make_wave,
        there_and_back,
        is_right,
        bus_factor=2 * (ranks - 1) / ranks,
        buffers=8 * max(4 / dtype.itemsize, 1),
    )
