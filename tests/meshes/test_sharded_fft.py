"""jm.sharded's FFTs, against NumPy's."""

import os
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmpi as jm
from global_arrays import (
    DEVICES,
    PENCILS,
    assert_equals,
    gathered,
    grid_of,
    make_mesh,
    needs_ranks,
    noise,
    put,
)

TRIALS = int(os.environ.get("SHARDED_TRIALS", 6))
SHAPE = (DEVICES, 2 * DEVICES, DEVICES)


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize(("grid", "spec"), [((DEVICES,), ("x",)), (PENCILS, ("y", "x"))])
def test_transforms_and_round_trips(grid, spec, explicit):
    x = noise(SHAPE)
    a = put(x, make_mesh(grid, explicit, shuffled=explicit), *spec)

    @jax.jit
    def there_and_back(a):
        k, real_k = jm.sharded.fftn(2 * a), jm.sharded.rfftn(a)
        return k, real_k, jm.sharded.ifftn(k / 2), jm.sharded.irfftn(real_k)

    results = there_and_back(a)
    for result, wanted in zip(
        results, (np.fft.fftn(2 * x), np.fft.rfftn(x), x + 0j, x), strict=True
    ):
        assert_equals(result, wanted)
        assert np.prod(grid_of(result)) == DEVICES
    assert grid_of(results[2]) == grid_of(results[3]) == grid_of(a)
    np.testing.assert_allclose(gathered(jm.sharded.fftn(a)), np.fft.fftn(x), atol=1e-10)


@pytest.mark.parametrize("trial", range(TRIALS))
def test_random_arguments_and_shardings(trial):
    rng = np.random.default_rng([DEVICES, trial])
    grids = [
        PENCILS,
        (DEVICES,),
        (1, DEVICES),
        (2, 1, DEVICES // 2),
        (DEVICES // 2 // 2 or 1, min(DEVICES // 2, 2), 2),
    ]
    mesh = make_mesh(grids[rng.integers(len(grids))], rng.random() < 0.4, rng.random() < 0.5)
    ndim = rng.choice([1, 2, 3, 3, 3, 4])
    spec, shape = [()] * ndim, rng.integers(2, 6, ndim)
    for name in rng.permutation(mesh.axis_names).tolist():
        if rng.random() < 0.9:
            axis = rng.integers(ndim)
            spec[axis] += (name,)
            shape[axis] *= mesh.shape[name]
    name = ("fftn", "ifftn", "rfftn", "irfftn")[trial % 4]
    axes = rng.permutation(ndim)[: rng.integers(1, ndim + 1)] if rng.random() < 0.5 else range(ndim)
    s = [rng.integers(1, 2 * shape[axis]) for axis in axes] if rng.random() < 0.3 else None
    options = {"s": s, "axes": list(axes), "norm": (None, "ortho", "forward")[rng.integers(3)]}
    x = noise(shape, float if name == "rfftn" else complex)
    ours, theirs = (partial(getattr(module, name), **options) for module in (jm.sharded, np.fft))

    def with_transpose(a):
        y, pull = jax.vjp(ours, a)
        return y, pull(y.conj())[0]

    wrap = (jm.jit, jax.jit, lambda function: function)[rng.integers(3)]
    engine = "xla" if rng.random() < 0.3 else "auto"
    case = f"{name} {shape} {options} {spec} {mesh} {engine}"
    with jm.options(fft_engine=engine):
        y, pulled = wrap(with_transpose)(put(x, mesh, *(names or None for names in spec)))
    assert_equals(y, theirs(x), case)
    other = noise(shape, float if name == "rfftn" else complex, 1)
    wanted = np.vdot(theirs(x), theirs(other)).real
    np.testing.assert_allclose(np.sum(gathered(pulled) * other).real, wanted, 1e-9, err_msg=case)


@pytest.mark.parametrize("explicit", [False, True])
def test_nested_vmap_second_derivatives_and_loops(explicit):
    def results(fft, x):
        def loss(field):
            def step(y, _):
                return fft.irfftn(jnp.sin(jnp.abs(fft.rfftn(y))) + 0j, norm="ortho"), None

            return jnp.sum(jax.lax.scan(jax.checkpoint(step), field, length=2)[0] ** 3)

        curvature = jax.jvp(jax.grad(loss), (x[0, 0],), (x[1, 0],))[1]
        return jax.vmap(jax.vmap(fft.fftn), 1)(x), curvature

    x = noise((2, 3, *SHAPE))
    mesh = make_mesh(explicit=explicit)
    with jax.set_mesh(mesh):
        ours = jm.jit(partial(results, jm.sharded))(put(x, mesh, None, None, "x", "y"))
    for result, wanted in zip(ours, jax.jit(partial(results, jnp.fft))(x), strict=True):
        np.testing.assert_allclose(gathered(result), wanted, atol=1e-9 * np.abs(wanted).max())


def test_a_batch_that_is_split_stays_so():
    x = noise((2, *SHAPE))
    k = jax.vmap(jm.sharded.fftn)(put(x, make_mesh(), "x", "y"))
    assert_equals(k, np.fft.fftn(x, axes=(1, 2, 3)))
    assert grid_of(k)[0] == 2


@pytest.mark.parametrize("spec", [("x", "y"), (None, None, ("x", "y"))])
def test_no_buffer_has_the_global_size(spec):
    a = put(noise((16, 24, 32)), make_mesh(), *spec)

    def loss(a):
        return jnp.sum(jm.sharded.irfftn(jm.sharded.rfftn(a) ** 2) ** 2)

    text = jax.jit(jax.grad(loss)).lower(a).compile().as_text()
    shapes = re.findall(r"[fc]\d+\[([\d,]+)\]", text)
    assert max(np.prod(list(map(int, shape.split(",")))) for shape in shapes) < a.size
    assert "all-gather" not in text
    if jm.world.size == DEVICES:
        assert "all-to-all" not in text


@needs_ranks
def test_independent_transforms_keep_their_order():
    mesh = make_mesh()
    fields = [noise((DEVICES * n, DEVICES, 6), complex) for n in (32, 1, 8, 2)]
    arrays = [put(x, mesh, "x", "y") for x in fields]
    function = jm.jit(lambda arrays: [jm.sharded.fftn(a + 0) for a in arrays])
    for _ in range(20):
        results = function(arrays)
    for result, x in zip(results, fields, strict=True):
        assert_equals(result, np.fft.fftn(x))


def test_arrays_of_one_device():
    x = noise((3, 4, 5))
    assert_equals(jm.sharded.rfftn(x), np.fft.rfftn(x))
    assert_equals(jax.jit(jm.sharded.ifftn)(x), np.fft.ifftn(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"norm": "both"}, "norm is 'both'"),
        ({"axes": (0, 0)}, "different axes"),
        ({"s": (2,), "axes": (0, 1)}, "a length for each"),
        ({"s": (0, 2)}, "1 or more"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        jm.sharded.fftn(np.ones((2, 2)), **options)
