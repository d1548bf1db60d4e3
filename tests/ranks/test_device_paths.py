"""Every path of device arrays gives the CPU's results. tests/devices runs this without a GPU."""

import os
import sys
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmpi as jm
from jaxmpi import _core
from serial import BASIC, CASES, N, R, assert_same, expected_of, own, random_array, run_all

needs_device = pytest.mark.skipif(
    jax.default_backend() == "cpu" and "pretend" not in sys.modules, reason="needs an accelerator"
)
every_path = pytest.mark.parametrize("path", _core.DEVICE_PATHS)


@contextmanager
def on_path(path):
    """With buffers so small that everything takes several rounds."""
    with jm.options(device_path=path, device_buffer_bytes="20KiB"):
        try:
            jm.allreduce(np.int32(1)).block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            _core.take_error()
            assert f"device_path is '{path}', which cannot be used: " in str(error)
            assert path in os.environ.get("UNUSABLE_PATHS", "nccl ipc mpi"), error
            pytest.skip(str(error))
        if path not in ("auto", "whole"):
            assert path not in os.environ.get("UNUSABLE_PATHS", "")
            assert _core.device_path_of(jm.world.name)[0] == path
        yield


_TYPES = [((7,), "int8"), ((12_001,), "float32"), ((0,), "int32"), ((3, 5), "bfloat16")]
_collectives = jm.jit(lambda x: run_all(BASIC, x))
_in_place = jm.jit(lambda x: run_all(CASES, jax.tree.map(lambda a: a - 1, x)))


@needs_device
@every_path
def test_collectives(path):
    trees = {
        name: [case.inputs(shape, jnp.dtype(dtype)) for shape, dtype in _TYPES]
        for name, case in BASIC.items()
    }
    arrays = {name: case.inputs((9001,)) for name, case in CASES.items()}
    with on_path(path):
        assert_same(_collectives(own(trees)), expected_of(BASIC, trees))
        results = _in_place(jax.tree.map(lambda a: a[R] + 1, arrays))
        assert_same(results, expected_of(CASES, arrays), 1e-6)


def _operations(dtype):
    if dtype == "bool":
        return ("and", "or", "xor", "max", "min")
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return ("sum", "mean", "prod")
    extra = ("and", "or", "xor") if jnp.issubdtype(dtype, jnp.integer) else ("mean",)
    return ("sum", "prod", "max", "min", *extra)


_reductions = jm.jit(lambda groups: {op: jm.reduce_scatter(x, op) for op, x in groups.items()})


@needs_device
def test_the_kernel_rounds_as_the_host_does(x64):
    rng = np.random.default_rng(R)
    groups = {}
    for name in _core.DTYPES:
        dtype = jnp.dtype(name)
        values = rng.integers(0, 2 if name == "bool" else 2**62, (N, 99))
        if jnp.issubdtype(dtype, jnp.inexact):
            values = rng.uniform(0.5, 2, (N, 99)) * rng.choice([-1, 1], (N, 99))
            values[:, R] = np.nan
        for op in _operations(dtype):
            # Complex products go to the host, and would take the other products with them.
            if op != "prod" or not jnp.issubdtype(dtype, jnp.complexfloating):
                groups.setdefault(op, {})[name] = values.astype(dtype)
    with jm.options(device_path="whole"):
        expected = jax.device_get(_reductions(groups))
    with on_path("host"):
        # Between nodes MPI chooses the host's order, which matters for more than two terms.
        assert_same(_reductions(groups), expected, 0 if N <= 2 or jm.world.node_size == N else 0.3)


_SHAPE, _WIDTHS, _PERIODIC = (37, 11, 23), (2, 0, 1), (False, True, True)
_SLABS = jm.Decomposition(_SHAPE, grid=(N, 1, 1), periodic=_PERIODIC)
_COLUMNS = jm.Decomposition(_SHAPE, grid=(1, 1, N), periodic=_PERIODIC)


def _padded(whole, slices):
    for axis, (width, wraps) in enumerate(zip(_WIDTHS, _PERIODIC, strict=True)):
        widths = [(width * (other == axis),) * 2 for other in range(3)]
        whole = np.pad(whole, widths, "wrap" if wraps else "constant")
    sides = zip(slices, _WIDTHS, strict=True)
    return whole[tuple(slice(side.start, side.stop + 2 * width) for side, width in sides)]


@jm.jit
def _grids(slabs, columns):
    results = {"transposed": jm.redistribute(slabs, _SLABS, _COLUMNS)}
    for name, d, blocks in (("slabs", _SLABS, slabs), ("columns", _COLUMNS, columns)):
        padded = d.pad(blocks, _WIDTHS)
        stale = [jnp.pad(block, [(width, width) for width in _WIDTHS]) for block in blocks]
        results[name] = padded, d.update_halo(stale, _WIDTHS), d.fold_halo(padded, _WIDTHS)
    return results


@needs_device
@every_path
def test_halos_and_transposes(path):
    wholes = [random_array(_SHAPE, dtype) for dtype in (np.int8, np.complex64, np.float32)]
    numbers = np.arange(1, np.prod(_SHAPE) + 1).reshape(_SHAPE)
    expected = {"transposed": [whole[_COLUMNS.slices] for whole in wholes]}
    for name, d in (("slabs", _SLABS), ("columns", _COLUMNS)):
        with jm.world.collectively("the test"):
            cells = np.concatenate(jm.world.mpi.allgather(_padded(numbers, d.slices).ravel()))
        copies = np.bincount(cells)[1:].reshape(_SHAPE)
        padded = [_padded(whole, d.slices) for whole in wholes]
        expected[name] = padded, padded, [(x * copies).astype(x.dtype)[d.slices] for x in wholes]
    with on_path(path):
        blocks = ([whole[d.slices] for whole in wholes] for d in (_SLABS, _COLUMNS))
        assert_same(_grids(*blocks), expected)


@needs_device
def test_fft_through_xla():
    whole = random_array(_SHAPE)
    fft = jm.FFT(_SLABS, real=True, norm="forward", engine="xla")
    expected = np.fft.rfftn(whole, norm="forward")[fft.spectral.slices]
    np.testing.assert_allclose(fft.forward(whole[_SLABS.slices]), expected, atol=1e-5)


@needs_device
def test_no_step_sees_stale_data(x64):
    """Copies outside XLA's stream give stale data only when they are large."""
    size, runs, steps = (10**5, 1, 10) if "pretend" in sys.modules else (10**6, 20, 100)
    run = jm.jit(lambda x: jax.lax.fori_loop(0, steps, lambda _, x: jm.allreduce(x + 1) / N, x))
    for _ in range(runs):
        np.testing.assert_allclose(run(jnp.zeros(size, np.float64)), steps, 0 if N <= 2 else 1e-12)


@needs_device
def test_communicators_come_and_go():
    for _ in range(3):
        comm = jm.world.dup()
        result = jm.allgather(np.full(20_000, R, np.int32), comm=comm)
        np.testing.assert_array_equal(result[:, -1], np.arange(N))
        comm.free()


@pytest.mark.skipif(N != 2, reason="it does not depend on the number of ranks")
def test_host_callbacks():
    inputs = {name: case.inputs((3, 2), jnp.bfloat16) for name, case in BASIC.items()}
    whole = random_array(_SHAPE)

    def program(x, block):
        stale = jnp.pad(block, [(width, width) for width in _WIDTHS])
        return run_all(BASIC, x), _SLABS.update_halo(stale, _WIDTHS)

    with jm.options(host_callbacks=True):
        lowered = jm.jit(program).lower(own(inputs), whole[_SLABS.slices])
    assert "@jaxmpi_" not in lowered.as_text()
    results = lowered.compile()(own(inputs), whole[_SLABS.slices])
    assert_same(results, (expected_of(BASIC, inputs), _padded(whole, _SLABS.slices)))


@pytest.mark.parametrize("compile_", [jax.jit, jm.jit])
@pytest.mark.once
def test_calls_that_read_and_write_aligned_slices(compile_):
    def of_rank(rank):
        return np.arange(4 * 1024, dtype=np.float32).reshape(4, 1024) + rank

    def program(x):
        return jax.lax.map(jm.allreduce, x), jax.lax.map(jm.shift, x), jm.shift(x[1])

    left = of_rank((R - 1) % N)
    assert_same(compile_(program)(of_rank(R)), (sum(map(of_rank, range(N))), left, left[1]))
    lone = compile_(lambda x: x.at[1:3].set(jm.shift(x[:2])))(of_rank(R))
    assert_same(lone[1:3], left[:2])
