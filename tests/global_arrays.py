"""Meshes over all devices, and global arrays beside NumPy's."""

import jax
import numpy as np
import pytest
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxmpi as jm

DEVICES = jax.device_count()
PENCILS = (2, DEVICES // 2)

needs_ranks = pytest.mark.skipif(jm.world.size != DEVICES, reason="needs a rank for each device")


def make_mesh(shape=PENCILS, explicit=False, shuffled=False):
    devices = np.roll(jax.devices()[::-1], 2) if shuffled else jax.devices()
    kind = AxisType.Explicit if explicit else AxisType.Auto
    return Mesh(np.reshape(devices, shape), tuple("xyz")[: len(shape)], (kind,) * len(shape))


def noise(shape, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape)
    return values + 1j * rng.standard_normal(shape) if dtype is complex else values


def put(whole, mesh, *spec):
    sharding = NamedSharding(mesh, P(*spec))
    return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)


def assert_equals(array, whole, message=""):
    """Each process checks the shards that it holds."""
    whole = np.asarray(whole)
    assert (array.shape, array.dtype) == (whole.shape, whole.dtype), message
    limit = 1e-12 * np.abs(whole).max(initial=0)
    for shard in array.addressable_shards:
        np.testing.assert_allclose(shard.data, whole[shard.index], 0, limit, err_msg=message)


def gathered(array):
    return process_allgather(array, tiled=True)


def grid_of(array):
    return tuple(np.floor_divide(array.shape, array.sharding.shard_shape(array.shape)).tolist())


def padded_shards(whole, grid, widths, periodic, xp=np):
    """Each block of `whole` with its ghosts, side by side."""
    for axis, (parts, width, wraps) in enumerate(zip(grid, widths, periodic, strict=True)):
        length = whole.shape[axis]
        block = length // parts
        cells = (block * np.arange(parts)[:, None] + np.arange(-width, block + width)).ravel()
        inside = wraps | ((cells >= 0) & (cells < length))
        whole = xp.take(whole, cells % length, axis) * inside.reshape(
            -1, *[1] * (whole.ndim - axis - 1)
        )
    return whole
