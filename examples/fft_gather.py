"""Scatters an array, transforms it, gathers the modes and compares them with NumPy's.

jaxmpi run -n 4 examples/fft_gather.py
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxmpi as jm
from jaxmpi.cli.values import at_least

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cells", type=at_least(8), default=150, help="along the first axis")
parser.add_argument("--output", type=Path, default="fft_gather.png", help="the picture")
options = parser.parse_args()

# Any lengths will do, on any number of ranks.
shape = (options.cells, options.cells + 1, options.cells // 3)
domain = jm.Decomposition(shape)
fft = jm.FFT(domain)

# Only the root has the whole array: a hexagonal rod.
whole = jax.ShapeDtypeStruct(shape, np.float32)
if jm.world.rank == 0:
    x, y, _ = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape), indexing="ij")
    sides = [abs(x * np.cos(angle) + y * np.sin(angle)) for angle in np.pi * np.arange(3) / 3]
    whole = (np.max(sides, axis=0) < 0.2).astype(np.float32)

modes = np.asarray(fft.spectral.gather(fft.forward(domain.scatter(whole))))

if jm.world.rank == 0:
    expected = np.fft.fftn(whole.astype(float))
    np.testing.assert_allclose(modes, expected, rtol=0, atol=1e-5 * abs(expected).max())
    pattern = np.fft.fftshift(abs(modes[:, :, 0]))
    plt.imsave(options.output, np.log1p(pattern).repeat(4, 0).repeat(4, 1), cmap="magma")
    print(f"As NumPy's, with a mean amplitude of {pattern.mean():.4f}; saved {options.output}")
