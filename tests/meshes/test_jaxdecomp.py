"""The drop-in module for jaxDecomp: its axis orders and shardings, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from global_arrays import (
    DEVICES,
    PENCILS,
    assert_equals,
    gathered,
    grid_of,
    make_mesh,
    noise,
    padded_shards,
    put,
)
from jaxmpi.compat import jaxdecomp

SHAPE = (DEVICES, 2 * DEVICES, 3 * DEVICES)


@pytest.fixture
def unpermuted():
    jaxdecomp.config.update("transpose_axis_contiguous", False)
    yield
    jaxdecomp.config.update("transpose_axis_contiguous", True)


def is_split(array, mesh, *spec):
    return array.sharding.is_equivalent_to(NamedSharding(mesh, P(*spec)), array.ndim)


@pytest.mark.parametrize(
    ("grid", "explicit", "spec"),
    [
        ((DEVICES, 1), False, ("y", "x", None)),
        ((1, DEVICES), True, (None, "y", "x")),
        (PENCILS, False, ("x", "y", None)),
    ],
)
def test_modes_are_permuted(grid, explicit, spec):
    mesh, x = make_mesh(grid, explicit), noise(SHAPE)
    a = put(x, mesh, "x", "y")
    k = jaxdecomp.pfft3d(a)
    assert_equals(k, np.fft.fftn(x).transpose(1, 2, 0))
    assert is_split(k, mesh, *spec)
    assert jaxdecomp.get_fft_output_sharding(a.sharding).spec == P(*spec)
    back = jax.jit(lambda a: jaxdecomp.pifft3d(jaxdecomp.fft.pfft3d(a)))(a)
    assert_equals(back, x + 0j)
    assert is_split(back, mesh, "x", "y")


def test_wavenumbers_follow_the_fields_axes():
    modes = np.zeros(np.roll(SHAPE, -1), complex)
    for wavenumbers, length, axis in zip(
        jaxdecomp.fftfreq3d(modes, 0.5), SHAPE, (2, 0, 1), strict=True
    ):
        assert wavenumbers.shape[axis] == length
        np.testing.assert_allclose(wavenumbers.ravel(), 2 * np.pi * np.fft.fftfreq(length, 0.5))
    assert jaxdecomp.rfftfreq3d(modes)[2].shape == (1, SHAPE[2] // 2 + 1, 1)


def test_a_batch_is_not_part_of_the_norm(unpermuted):
    mesh, x = make_mesh(), noise((3, *SHAPE))
    k = jaxdecomp.pfft3d(put(x, mesh, None, "x", "y"), norm="ortho")
    assert_equals(k, np.fft.fftn(x, axes=(1, 2, 3), norm="ortho"))
    assert is_split(k, mesh, None, None, "x", "y")


def all_transposes(a):
    y = jaxdecomp.transposeXtoY(a)
    z = jaxdecomp.transposeYtoZ(y)
    direct = jaxdecomp.transposeXtoZ(a)
    back = jaxdecomp.transposeYtoX(jaxdecomp.transposeZtoY(z))
    return y, z, direct, back, jaxdecomp.transposeZtoX(direct)


def test_transposes_and_a_setting_that_changes_later(request):
    mesh, x = make_mesh(), noise(SHAPE)
    a, function = put(x, mesh, "x", "y"), jax.jit(all_transposes)
    orders = (2, 0, 1), (1, 2, 0), (1, 2, 0), (0, 1, 2), (0, 1, 2)
    for result, order, spec in zip(
        function(a), orders, ("yx", "xy", "yx", "xy", "xy"), strict=True
    ):
        assert_equals(result, x.transpose(order))
        assert is_split(result, mesh, *spec)
    request.getfixturevalue("unpermuted")
    specs = ("x", None, "y"), (None, "x", "y"), (None, "y", "x"), "xy", "xy"
    for result, spec in zip(function(a), specs, strict=True):
        assert_equals(result, x)
        assert is_split(result, mesh, *spec)


def test_the_halo_and_its_gradient():
    x, mesh = noise((2 * DEVICES, 2 * DEVICES, 2)), make_mesh()
    a = put(padded_shards(x, (*PENCILS, 1), (1, 2, 0), [False] * 3) + 1, mesh, "x", "y")

    @jax.jit
    def with_gradient(a):
        y, pull = jax.vjp(lambda a: jaxdecomp.halo_exchange(a, (1, 2), (False, True)), a)
        return y, pull(jnp.ones_like(y))[0]

    y, gradient = with_gradient(a)
    assert_equals(y, padded_shards(x + 1, grid_of(a), (1, 2, 0), (False, True, True)))
    np.testing.assert_allclose(np.vdot(gathered(gradient), gathered(a)), gathered(y).sum())


def test_permuted_results_under_vmap_and_transposition():
    mesh, x = make_mesh(), noise((2, *SHAPE)) + 0j
    weights = 1j * noise((2, *np.roll(SHAPE, -2)))

    def program(a):
        return jaxdecomp.transposeXtoY(jaxdecomp.pifft3d(jaxdecomp.pfft3d(a)))

    @jax.jit
    def with_adjoint(a):
        y, pull = jax.vjp(jax.vmap(program), a)
        return y, pull(jnp.asarray(weights))[0]

    y, adjoint = with_adjoint(put(x, mesh, None, "x", "y"))
    assert_equals(y, x.transpose(0, 3, 1, 2))
    assert_equals(adjoint, weights.transpose(0, 2, 3, 1))
