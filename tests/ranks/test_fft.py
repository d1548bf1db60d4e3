"""Distributed FFTs, against NumPy's and JAX's on the whole array."""

import os
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmpi as jm
from jaxmpi import _core
from serial import N, R, in_one_process, needs_ranks

TRIALS = int(os.environ.get("FFT_TRIALS", 1))  # times the usual number of random cases
NORMS = (None, "backward", "ortho", "forward")
SLABS = (0, 1, 1)
PENCILS = (2, N // 2, 1) if N % 2 == 0 else SLABS


@pytest.fixture(params=["builtin", "mkl", "fftw", "xla"])
def engine(request):
    try:
        jm.FFT(jm.Decomposition((2, 2)), engine=request.param)
    except ValueError as error:
        pytest.skip(str(error))
    return request.param


def noise(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def serial(fft, xp=np):
    axes = [axis - fft.physical.ndim for axis in fft.axes]
    arguments = {"s": [fft.physical.shape[axis] for axis in axes], "axes": axes, "norm": fft.norm}
    functions = (xp.fft.rfftn, xp.fft.irfftn) if fft.real else (xp.fft.fftn, xp.fft.ifftn)
    return [partial(function, **arguments) for function in functions]


def assert_block(actual, whole, d, tolerance=None, message=""):
    expected = np.asarray(whole)[..., *d.slices]
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), message
    tolerance = tolerance or 40 * np.finfo(expected.dtype).eps
    limit = tolerance * np.abs(whole).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=limit, err_msg=message)


def check(cases):
    """Both directions and their transposes, in one program. The modes are not Hermitian."""
    inputs = []
    for fft, batch, double in cases:
        modes = np.dtype(np.complex128 if double else np.complex64)
        x = noise((*batch, *fft.physical.shape), np.finfo(modes).dtype if fft.real else modes)
        inputs.append((x, noise((*batch, *fft.spectral.shape), modes, 1)))

    def all_four(fft, x, k):
        forward, pull_forward = jax.vjp(fft.forward, x)
        inverse, pull_inverse = jax.vjp(fft.inverse, k)
        return forward, inverse, *pull_forward(k), *pull_inverse(x)

    ffts = [case[0] for case in cases]
    blocks = [
        (x[..., *fft.physical.slices], k[..., *fft.spectral.slices])
        for fft, (x, k) in zip(ffts, inputs, strict=True)
    ]
    results = jm.jit(lambda blocks: [all_four(f, *b) for f, b in zip(ffts, blocks, strict=True)])(
        blocks
    )
    for fft, (x, k), ours in zip(ffts, inputs, results, strict=True):
        forward, inverse = serial(fft)
        wanted = forward(x), inverse(k), *transposes(fft, x, k)
        layouts = fft.spectral, fft.physical, fft.physical, fft.spectral
        for index, (actual, whole, d) in enumerate(zip(ours, wanted, layouts, strict=True)):
            dtype = (k if d is fft.spectral else x).dtype
            assert_block(actual, whole.astype(dtype), d, message=f"{fft} {x.shape} {index}")


def transposes(fft, x, k):
    """The complex transforms are symmetric; the real ones are parts of them."""
    forward, inverse = serial(jm.FFT(fft.physical, False, fft.norm, fft.axes))
    if not fft.real:
        return forward(k), inverse(x)
    axis = fft.axes[-1] - fft.physical.ndim
    modes = np.arange(k.shape[axis])
    copies = np.where(2 * modes % x.shape[axis] == 0, 1, 2).reshape(-1, *[1] * (-1 - axis))
    return forward(k).real, copies * inverse(x).take(modes, axis)


def random_case(rng, engine, longest):
    ndim = rng.choice([1, 2, 2, 3, 3, 3, 3, 4])
    shape = rng.integers(1, int(longest ** (3 / max(ndim, 2))) + 1, ndim).tolist()
    grids = _core.candidate_grids(shape, N, [0] * ndim)
    grid = grids[rng.integers(len(grids))]
    splits = [
        rng.multinomial(length, rng.dirichlet([0.7] * ranks)) if rng.random() < 0.3 else None
        for length, ranks in zip(shape, grid, strict=True)
    ]
    axes = rng.permutation(ndim)[: rng.integers(1, ndim + 1)] if rng.random() < 0.4 else None
    d = jm.Decomposition(shape, grid, splits=splits, node_local=rng.random() < 0.8)
    end = tuple(grids[rng.integers(len(grids))]) if rng.random() < 0.4 else None
    real, norm = rng.random() < 0.6, NORMS[rng.integers(4)]
    fft = jm.FFT(d, real, norm, axes, spectral_grid=end, engine=engine)
    assert end in (None, fft.spectral.grid)
    return fft, [(), (), (), (3,), (2, 1)][rng.integers(5)], rng.random() < 0.5


@pytest.mark.parametrize("trial", range(TRIALS))
def test_random_shapes_grids_and_splits(engine, trial, x64):
    rng = np.random.default_rng([N, trial, *engine.encode()])
    count = {"builtin": 30, "xla": 4}.get(engine, 8)
    check([random_case(rng, engine, 70 if index % 8 == 7 else 20) for index in range(count)])


@pytest.mark.skipif(N % 2, reason="it takes long, and two ranks cover slabs and four pencils")
def test_blocks_of_many_tiles_on_several_threads():
    shapes = [((48 * N, 100, 150), SLABS, True), ((130, 64 * N, 37), PENCILS, False)]
    shapes += [((700, 520 * N), (1, 0), True), ((9, 40000), (0, 1), False)]
    with jm.options(fft_threads=3):
        check([(jm.FFT(jm.Decomposition(*d), real), (), False) for *d, real in shapes])


@pytest.mark.skipif(N not in (2, 3), reason="one rank exchanges nothing, and four take long")
def test_blocks_that_outgrow_the_cache():
    with jm.options(fft_threads=1):
        check([(jm.FFT(jm.Decomposition((72 * N, 101, 150), SLABS), real=True), (), False)])


@pytest.mark.parametrize("shape", [(16, 12, 8), (15, 12, 9)])
def test_real_double_precision(shape, x64):
    fft = jm.FFT(d := jm.Decomposition(shape, PENCILS), real=True)
    whole, weights = noise(shape, np.float64), noise(fft.spectral.shape, np.float64, 1)
    modes = fft.forward(whole[d.slices])
    assert_block(modes, np.fft.rfftn(whole), fft.spectral, 1e-12)
    assert_block(fft.inverse(modes), whole, d, 1e-12)

    def loss(forward, inverse, weights, x):
        return jnp.sum(jnp.sin(inverse(forward(x) * weights)))

    ours = partial(loss, fft.forward, fft.inverse, weights[fft.spectral.slices])
    expected = in_one_process(jax.grad(partial(loss, *serial(fft, jnp), weights)), whole)
    assert_block(jm.jit(jax.grad(ours))(whole[d.slices]), expected, d, 1e-12)


@pytest.mark.parametrize("grid", sorted({(1, 0, 1), SLABS, PENCILS}))
@pytest.mark.parametrize("real", [False, True])
def test_a_plane_wave_peaks_where_the_wavenumbers_say(grid, real):
    d = jm.Decomposition((50, 25, 25), grid)
    fft = jm.FFT(d, real, "forward")
    spacing = (2 * np.pi / 50, 2 * np.pi / 25, 2 * np.pi / 25)
    x, y, z = (index * step for index, step in zip(np.ogrid[d.slices], spacing, strict=True))
    wave = np.exp(1j * (x + 2 * y + 3 * z))
    kx, ky, kz = map(np.asarray, fft.wavenumbers(spacing))
    peak = abs(kx - 1) + abs(ky - 2) + abs(kz - 3) < 1e-4
    assert jm.allreduce(peak.sum()) == 1
    np.testing.assert_allclose(fft.forward(2 * wave.real if real else wave), peak, atol=1e-5)


def test_wavenumbers_follow_the_order_of_axes():
    fft = jm.FFT(jm.Decomposition((6, 3, 5)), real=True, axes=(-1, 0))
    last, first = fft.wavenumbers(0.5)
    rows, _, columns = fft.spectral.slices
    np.testing.assert_allclose(first[:, 0, 0], 2 * np.pi * np.fft.rfftfreq(6, 0.5)[rows], 1e-6)
    np.testing.assert_allclose(last[0, 0], 2 * np.pi * np.fft.fftfreq(5, 0.5)[columns], 1e-6)
    np.testing.assert_allclose(jax.jit(fft.wavenumbers)(0.5)[0], last, 1e-6)


@pytest.mark.once
def test_a_batch_is_not_part_of_the_norm():
    d = jm.Decomposition((6, 10, 4), PENCILS)
    check([(jm.FFT(d, real, norm), (3,), False) for norm in NORMS for real in (False, True)])


@pytest.mark.parametrize("engine", ["auto", "xla"])
@pytest.mark.once
def test_derivatives_and_vmap_with_empty_blocks(engine, x64):
    lengths = [0, *map(len, np.array_split(range(5), N - 1))] if N > 1 else [5]
    d = jm.Decomposition((5, 2, 4), splits=[lengths, [2], [4]])
    fft = jm.FFT(d, real=True, norm="ortho", engine=engine)
    whole, direction = noise((3, *d.shape), np.float64), noise(d.shape, np.float64, 1)

    def everything(forward, inverse, total, batch, direction):
        def loss(x):
            modes = forward(x)
            return total(jnp.sum(inverse(modes * modes) * jnp.cos(x)) + jnp.sum(modes.imag**3))

        gradient, x = jax.grad(loss), batch[0]
        inner = jax.vmap(lambda x: inverse(1j * forward(x)), in_axes=-1)
        return (
            jax.vmap(gradient)(batch),
            jax.jvp(gradient, (x,), (direction,))[1],
            jax.grad(lambda x: total(jnp.sum(gradient(x) * direction)))(x),
            jax.grad(lambda x: jax.jvp(jax.checkpoint(loss), (x,), (direction,))[1])(x),
            jax.vmap(inner)(jnp.moveaxis(jnp.stack([batch, 2 * batch]), 1, -1)),
        )

    ours = jm.jit(partial(everything, fft.forward, fft.inverse, jm.total))
    theirs = partial(everything, *serial(fft, jnp), lambda loss: loss)
    results = ours(whole[..., *d.slices], direction[d.slices])
    for actual, expected in zip(results, in_one_process(theirs, whole, direction), strict=True):
        assert_block(actual, expected, d, 1e-12)


@pytest.mark.parametrize("engine", ["builtin", "xla"])
@pytest.mark.once
def test_checkpoint_repeats_transforms_and_keeps_other_complex_results(engine):
    fft = jm.FFT(d := jm.Decomposition((6, 8)), real=True, norm="ortho", engine=engine)
    whole = noise(d.shape, np.float32)

    def loss(forward, inverse, allreduce, x):
        def step(x, _):
            modes = forward(x)
            return x + jnp.sin(inverse(modes * modes * allreduce(modes.sum()) / 50)), None

        return jnp.sum(jax.lax.scan(jax.checkpoint(step), x, length=3)[0])

    expected = in_one_process(jax.grad(partial(loss, *serial(fft, jnp), lambda x: x)), whole)
    ours = partial(loss, fft.forward, fft.inverse, jm.allreduce)
    assert_block(jm.jit(jax.grad(ours))(whole[d.slices]), expected, d, 1e-4)
    _, pull = jax.eval_shape(partial(jax.vjp, ours), whole[d.slices])
    assert [x.dtype for x in jax.tree.leaves(pull) if x.ndim == 3] == [np.float32]


@pytest.mark.once
def test_pytrees_other_dtypes_and_empty_batches():
    fft = jm.FFT(d := jm.Decomposition((6, 5)))
    whole = np.arange(30).reshape(6, 5) % 7
    block = whole[d.slices]
    tree = {"int": block, "half": block.astype(jnp.bfloat16), "none": block[None][:0]}
    modes, expected = fft.forward(tree), np.fft.fftn(whole).astype(np.complex64)
    assert_block(modes["int"], expected, fft.spectral)
    assert_block(modes["half"], expected, fft.spectral)
    assert_block(modes["none"], expected[None][:0], fft.spectral)


@pytest.mark.once
def test_a_nan_stays_in_its_own_field():
    fft = jm.FFT(d := jm.Decomposition((9, 7)), real=True)
    batch = np.ones((3, *d.local_shape), np.float32)
    batch[1] = np.nan
    result = np.asarray(fft.inverse(fft.forward(batch)))
    np.testing.assert_allclose(result, batch, 1e-5)


@pytest.mark.once
def test_a_change_of_engine_reaches_compiled_functions():
    fft = jm.FFT(d := jm.Decomposition((8, 8)))
    forward, x = jax.jit(fft.forward), np.ones(d.local_shape, np.complex64)
    with jm.options(fft_engine="builtin"):
        assert "jaxmpi_fft" in forward.lower(x).as_text()
    with jm.options(fft_engine="XLA"):
        assert "jaxmpi_fft" not in forward.lower(x).as_text()


def test_bad_input():
    d = jm.Decomposition((8, 6))
    fft, x = jm.FFT(d, real=True), np.ones(d.local_shape, np.float32)
    for error, words, call in [
        (TypeError, "must be a jm.Decomposition", lambda: jm.FFT((8, 6))),
        (TypeError, "True or False", lambda: jm.FFT(d, "ortho")),
        (ValueError, "'ortho' or 'forward'", lambda: jm.FFT(d, norm="unitary")),
        (ValueError, "from -2 to 1", lambda: jm.FFT(d, axes=(0, 2))),
        (ValueError, "different axes", lambda: jm.FFT(d, axes=(1, -1))),
        (ValueError, "one of auto", lambda: jm.FFT(d, engine="cufft")),
        (ValueError, "must have a cell", lambda: jm.FFT(jm.Decomposition((4, 0)))),
        (ValueError, "32768", lambda: jm.FFT(jm.Decomposition((40000, 2)), engine="builtin")),
        (ValueError, "block of fft.physical", lambda: fft.forward(np.ones((9, 6)))),
        (ValueError, "block of fft.spectral", lambda: fft.inverse(x)),
        (TypeError, "it must be real", lambda: fft.forward(x + 0j)),
        (ValueError, "one number or 2", lambda: fft.wavenumbers((1, 2, 3))),
        (ValueError, "'fft' or 'halo'", lambda: jm.autotune((8, 8), "float32", "stencil")),
        (ValueError, "seconds", lambda: jm.autotune((8, 8), "float32", budget=-1)),
        (ValueError, "outside jit", jax.jit(lambda: jm.autotune((8, 8), "float32"))),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.parametrize("workload", ["fft", "halo"])
def test_autotune_agrees_on_all_ranks(workload, capfd):
    d = jm.autotune((12, 10), np.float32, workload, width=2, periodic=(True, False))
    assert (d.shape, d.periodic) == ((12, 10), (True, False))
    choices = np.asarray(jm.allgather(np.array([*d.grid, d.node_local])))
    assert (choices == choices[0]).all()
    assert ("Chose grid" in capfd.readouterr().err) == (R == 0 and N > 1)


@needs_ranks(2)
def test_autotune_returns_the_fastest_within_its_budget(monkeypatch):
    times = iter([3, 1, 2, 0.5] + [9] * 20)
    monkeypatch.setattr("jaxmpi._autotune._time", lambda *_: next(times))
    grids = _core.candidate_grids((8, 8, 8), N, [0, 0, 0])
    tune = partial(jm.autotune, (8, 8, 8), np.complex64, progress=False)
    best = tune(budget=600)
    expected = (grids[1], False) if len(grids) == 3 else (grids[3], True)
    assert (list(best.grid), best.node_local) == expected
    times = iter([1])
    assert list(tune(budget=1e-9).grid) == grids[0]
