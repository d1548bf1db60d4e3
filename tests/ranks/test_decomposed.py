"""Decomposed arrays against NumPy. Every rank can work out every rank's inputs from a seed."""

from functools import partial
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmpi as jm
from serial import N, R, in_one_process

NOWHERE = -1


def on_ranks(count):
    return pytest.mark.skipif(count != N, reason=f"needs {count} ranks")


def padded_block(whole, d, width, fill=0, rank=R):
    window = []
    for axis, size in enumerate(np.broadcast_to(width, d.ndim)):
        sizes = [(0, 0)] * whole.ndim
        sizes[axis - d.ndim] = (size, size)
        how = {"mode": "wrap"} if d.periodic[axis] else {"constant_values": fill}
        whole = np.pad(whole, sizes, **how)
        cut = d.slices_of(rank)[axis]
        window.append(slice(cut.start, cut.stop + 2 * size))
    return whole[(..., *window)]


def numbered(shape, dtype=np.float32):
    return np.arange(prod(shape)).reshape(shape).astype(dtype)


def random_decomposition(random, shape):
    grid = [1] * len(shape)
    for factor in range(2, N + 1):
        while N // prod(grid) % factor == 0:
            grid[random.integers(len(shape))] *= factor
    splits = [
        random.multinomial(length, random.dirichlet([0.7] * count)) if random.integers(2) else None
        for length, count in zip(shape, grid, strict=True)
    ]
    periodic, node_local = random.random(len(shape)) < 0.6, random.random() < 0.8
    d = jm.Decomposition(shape, grid, periodic=periodic, splits=splits, node_local=node_local)
    place = np.unravel_index(R, grid)
    for axis, (length, lengths) in enumerate(zip(shape, splits, strict=True)):
        cuts = grid[axis] if lengths is None else np.cumsum(lengths)[:-1]
        cells = np.arange(length)
        assert_array_equal(cells[d.slices[axis]], np.array_split(cells, cuts)[place[axis]])
    return d


def copies(d, other, width, root):
    """Each operation that only copies, as: the call, then which cell each rank's input and output
    hold at each place. Numbers past those of the whole array are cells private to one rank."""
    cells = numbered(d.shape, int)

    def block(rank, layout=d):
        return cells[layout.slices_of(rank)]

    def rooted(rank):
        return cells if rank == root else cells[:0]

    def padded(rank):
        return padded_block(cells, d, width, NOWHERE, rank)

    def stale(rank):
        ghosts = np.pad(block(rank), np.c_[width, width], constant_values=NOWHERE)
        private = numbered(ghosts.shape, int) * N + rank + cells.size
        return np.where(ghosts == NOWHERE, private, ghosts)

    def refreshed(rank):
        return np.where(padded(rank) == NOWHERE, stale(rank), padded(rank))

    return {
        "scatter": (partial(d.scatter, root=root), rooted, block),
        "gather": (partial(d.gather, root=root), block, rooted),
        "allgather": (d.allgather, block, lambda _: cells),
        "pad": (partial(d.pad, width=width), block, padded),
        "update_halo": (partial(d.update_halo, width=width), stale, refreshed),
        "unpad": (partial(d.unpad, width=width), stale, block),
        "redistribute": (
            partial(jm.redistribute, source=d, target=other),
            block,
            partial(block, layout=other),
        ),
    }


@pytest.mark.parametrize("seed", range(16))
def test_random_layouts_and_their_adjoints(seed):
    random = np.random.default_rng([seed, N])
    shape = tuple(random.integers(1, 8, 1 + seed % 4))
    d, other = random_decomposition(random, shape), random_decomposition(random, shape)
    width = tuple(random.choice([0, 1, 1, 2, 4], len(shape)))
    batch = [(), (2,), (3, 1)][seed % 3]
    operations = copies(d, other, width, int(random.integers(N)))

    inputs, cotangents, expected = {}, {}, {}
    for name, (_, before, after) in operations.items():
        count = 2 + max(before(rank).max(initial=0) for rank in range(N))
        values = random.integers(1, 100, (*batch, count)).astype(np.float32)
        values[..., NOWHERE] = 0
        sums = np.zeros_like(values)
        for rank in range(N):
            cotangent = random.integers(1, 100, batch + after(rank).shape).astype(np.float32)
            np.add.at(sums, (..., after(rank)), cotangent)
            if rank == R:
                cotangents[name] = cotangent
        inputs[name] = values[..., before(R)]
        expected[name] = values[..., after(R)], sums[..., before(R)]

    @jm.jit
    def run(inputs, cotangents):
        results = {}
        for name, (call, _, _) in operations.items():
            result, pull_back = jax.vjp(call, inputs[name])
            results[name] = result, *pull_back(cotangents[name])
        folded, pull_back = jax.vjp(partial(d.fold_halo, width=width), cotangents["pad"])
        return results, (*pull_back(inputs["pad"]), folded)

    results, fold = run(inputs, cotangents)
    for name, result in [*results.items(), ("pad", fold)]:
        for got, wanted in zip(result, expected[name], strict=True):
            assert_array_equal(got, wanted, f"{name} {d} {other} {width}", strict=True)


@pytest.mark.parametrize(
    ("shape", "options", "width"),
    [
        ((12, 5), {"grid": (0, 1)}, 2),
        ((16, 16, 1), {}, 1),
        ((8, 8), {"periodic": (True, False)}, (1, 0)),
        ((3, 4), {"periodic": False}, 5),
        pytest.param((16,), {"splits": [[2, 5, 9]]}, 3, marks=on_ranks(3)),
    ],
)
def test_eager_pad_is_numpy_pad_of_the_whole(shape, options, width):
    d = jm.Decomposition(shape, **options)
    whole = numbered(shape)
    expected = padded_block(whole, d, width, fill=-7)
    assert_array_equal(d.pad(whole[d.slices], width, fill=-7), expected, strict=True)


@on_ranks(4)
def test_folding_ones_counts_the_mirrors():
    edge = np.array([2, 1, 1, 2])
    folded = jm.Decomposition((8, 8), (2, 2)).fold_halo(jnp.ones((6, 6)), 1)
    assert_array_equal(folded, np.outer(edge, edge))


def test_messages_of_many_pieces():
    d = jm.Decomposition((70, 301, 90), (1, 1, 0))
    other = jm.Decomposition(d.shape, (0, 1, 1))
    whole = numbered(d.shape, np.int32) % 1009

    @jm.jit
    def run(x):
        padded = d.update_halo(jnp.pad(x, 3), 3)
        return jm.redistribute(x, d, other), padded, d.fold_halo(padded, 3)

    moved, padded, folded = run(whole[d.slices])
    assert_array_equal(moved, whole[other.slices])
    assert_array_equal(padded, padded_block(whole, d, 3))
    cells = numbered(d.shape, int)
    mirrors = sum(
        np.bincount(padded_block(cells, d, 3, rank=rank).ravel(), minlength=cells.size)
        for rank in range(N)
    )
    assert_array_equal(folded, (whole * mirrors.reshape(d.shape))[d.slices])


def test_whole_planes_go_through_mpi_from_where_they_lie():
    d = jm.Decomposition((5 * N, 37, 61), (0, 1, 1), node_local=False)
    other = jm.Decomposition(d.shape, (1, 0, 1), node_local=False)
    whole, width = numbered(d.shape, np.int32), (2, 0, 0)

    @jm.jit
    def run(x):
        moved = jm.redistribute(x, d, other)
        padded = d.update_halo(jnp.pad(x, [(size, size) for size in width]), width)
        return moved, jm.redistribute(moved, other, d), padded, d.fold_halo(padded, width)

    with jm.options(mpi_message_bytes=4096):
        moved, back, padded, folded = run(whole[d.slices])
    assert_array_equal(moved, whole[other.slices])
    assert_array_equal(back, whole[d.slices])
    assert_array_equal(padded, padded_block(whole, d, width))
    assert_array_equal(folded, whole[d.slices] * np.array([2, 2, 1, 2, 2])[:, None, None])


def test_a_pytree_of_every_kind_of_dtype_moves_exactly():
    d, other = jm.Decomposition((5, 7), (0, 1)), jm.Decomposition((5, 7), (1, 0))
    random = np.random.default_rng(0)
    names = ["int4", "int8", "float8_e4m3fn", "bfloat16", "float64"]
    noise = random.random((2, *d.shape)) * 3
    whole = {name: noise.astype(jnp.dtype(name)) for name in names}
    whole["bool"], whole["complex128"] = noise[0] > 1.5, noise[0] + 1j * noise[1]
    whole["key"] = random.integers(0, 2**32, (2, *d.shape), np.uint32)

    @jm.jit
    def journey(tree):
        tree["key"] = jax.random.wrap_key_data(jnp.moveaxis(tree["key"], 0, -1))
        tree = jm.redistribute(other.scatter(tree), other, d)
        tree = d.update_halo(d.pad(d.unpad(d.pad(tree, 1), 1), 2), 2)
        return tree | {"key": jnp.moveaxis(jax.random.key_data(tree["key"]), -1, 0)}

    with jax.enable_x64():
        result = journey(whole)
    for name, array in whole.items():
        assert result[name].dtype == array.dtype
        assert np.asarray(result[name]).tobytes() == padded_block(array, d, 2).tobytes(), name


def laplacian(padded):
    sides = padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]
    return sides - 4 * padded[1:-1, 1:-1]


@pytest.mark.parametrize("empty_block", [False, True])
def test_derivatives_of_a_stencil_are_the_serial_ones(empty_block):
    lengths = [0] * (N > 1) + [len(part) for part in np.array_split(range(7), N - 1 or 1)]
    splits = [lengths, None] if empty_block else None
    d = jm.Decomposition((7, 6), periodic=(True, False), splits=splits)

    def energy(pad, x, fill):
        for _ in range(2):
            x = jnp.sin(laplacian(pad(x, fill)))
        return jnp.sum(x**2)

    def serial_pad(x, fill):
        return jnp.pad(jnp.pad(x, ((1, 1), (0, 0)), "wrap"), ((0, 0), (1, 1)), constant_values=fill)

    def ours(x, fill):
        return jm.total(energy(lambda x, fill: d.pad(x, 1, fill), x, jm.shared(fill)))

    def derivatives(loss, x, v):
        gradient = jax.grad(loss, (0, 1))
        slope = jax.jvp(loss, (x, 0.3), (v, 0.0))[1]
        return *jax.jvp(lambda x: gradient(x, 0.3), (x,), (v,)), slope

    with jax.enable_x64():
        x, v = np.random.default_rng(1).random((2, *d.shape))
        got = jm.jit(partial(derivatives, ours))(x[d.slices], v[d.slices])
        serial = partial(energy, serial_pad)
        wanted = in_one_process(partial(derivatives, serial), x, v)
        difference = in_one_process(
            lambda x, step: (serial(x + step, 0.3) - serial(x - step, 0.3)) / 2e-6, x, 1e-6 * v
        )
        for (of_x, of_fill), (serial_x, serial_fill) in zip(got[:2], wanted[:2], strict=True):
            assert_allclose(of_x, serial_x[d.slices], atol=1e-10)
            assert_allclose(of_fill, serial_fill, atol=1e-10)
    assert_allclose(got[2], difference, rtol=1e-6)


@pytest.mark.once
def test_a_checkpointed_time_loop_under_vmap_and_grad():
    d = jm.Decomposition((6, 5), (1, 0))

    def loss(update, padded):
        @jax.checkpoint
        def step(padded, _):
            padded = update(padded)
            return padded.at[1:-1, 1:-1].add(0.1 * jnp.tanh(laplacian(padded))), None

        return jnp.sum(jax.lax.scan(step, padded, length=3)[0][1:-1, 1:-1] ** 2)

    def gradients(update):
        return jax.vmap(jax.grad(lambda x: loss(update, jnp.pad(x, 1))), in_axes=2, out_axes=2)

    whole = np.random.default_rng(2).random((*d.shape, 3), np.float32)
    got = jax.jit(gradients(partial(d.update_halo, width=1)))(whole[d.slices])
    serial = in_one_process(gradients(lambda padded: jnp.pad(padded[1:-1, 1:-1], 1, "wrap")), whole)
    assert_allclose(got, serial[d.slices], atol=1e-5)


@pytest.mark.once
def test_nested_vmap_over_some_leaves_and_over_the_fill():
    d = jm.Decomposition((4, 5), periodic=False)
    whole, fills = numbered((4, 2, 5)), np.array([-1, -2, -3], np.float32)

    def pad(x, fill):
        return d.pad((x, whole[:, 0][d.slices]), 1, fill)

    mapped = jax.vmap(jax.vmap(pad, (1, None)), (None, 0))
    first, second = jm.jit(mapped)(whole[d.slices[0], :, d.slices[1]], fills)
    expected = np.stack([padded_block(whole.swapaxes(0, 1), d, 1, fill) for fill in fills])
    assert_array_equal(first, expected)
    assert_array_equal(second, expected[:, [0, 0]])


@pytest.mark.parametrize("stand_in", [np.zeros, jax.ShapeDtypeStruct])
def test_scatter_reads_only_the_roots_array(stand_in):
    d = jm.Decomposition((5, 6))
    whole, root = numbered((2, *d.shape)), N - 1
    block = d.scatter(whole if root == R else stand_in(whole.shape, whole.dtype), root)
    assert_array_equal(block, whole[(..., *d.slices)])
    assert_array_equal(d.gather(block, root), whole if root == R else whole[:, :0], strict=True)


def test_a_traced_root():
    d = jm.Decomposition((5, 6))
    whole, root = numbered(d.shape), N - 1
    result = jm.jit(lambda x, root: d.gather(d.scatter(x, root), root))(whole + R, root)
    assert_array_equal(result, (whole + root) * (root == R))


def test_a_decomposition_over_some_of_the_ranks():
    half = jm.world.split(R % 2)
    d = jm.Decomposition(9, comm=half)
    whole = numbered(d.shape) + R % 2
    assert_array_equal(d.pad(whole[d.slices], 2), padded_block(whole, d, 2, rank=half.rank))
    with pytest.raises(ValueError, match="same communicator"):
        jm.redistribute(whole[d.slices], d, jm.Decomposition(9))
    half.free()


@pytest.mark.once
def test_update_halo_of_a_donated_array_keeps_its_memory():
    d = jm.Decomposition((64, 64))
    padded = d.pad(jnp.ones(d.local_shape), 1)
    address = padded.unsafe_buffer_pointer()
    update = jm.jit(partial(d.update_halo, width=1), donate_argnums=0)
    memory = update.lower(padded).compile().memory_analysis()
    assert memory.temp_size_in_bytes < padded.nbytes / 4
    assert update(padded).unsafe_buffer_pointer() == address


@pytest.mark.once
def test_equal_decompositions_are_one_static_argument():
    d = jm.Decomposition((8 * N, 3), (0, 1))
    same = jm.Decomposition(np.array(d.shape), [None, 1], splits=[[8] * N, None])
    assert (d, hash(d), d.splits) == (same, hash(same), ((8,) * N, (3,)))
    assert d != jm.Decomposition(d.shape, d.grid, periodic=False)


D = jm.Decomposition((4 * N, 6), (N, 1))
BLOCK = np.zeros((4, 6))
BAD_INPUT = {
    "grid": (lambda: jm.Decomposition((8, 8), (5, 7)), rf"\(5, 7\).*multiply to {N}"),
    "grid axes": (lambda: jm.Decomposition((8, 8), (1, 1, 1)), "must have 2"),
    "shape": (lambda: jm.Decomposition((8, -1)), "0 or more"),
    "no axes": (lambda: jm.Decomposition(()), "at least one axis"),
    "fraction": (lambda: jm.Decomposition((8, 2.5)), "whole numbers"),
    "periodic": (lambda: jm.Decomposition((8, 8), periodic="no"), "must be a bool"),
    "splits": (lambda: jm.Decomposition((8, 8), splits=[[3, 4], None]), "up to 7.*up to 8"),
    "splits and grid": (lambda: jm.Decomposition(8, 3, splits=[4, 4]), "2 blocks; it must have 3"),
    "block": (lambda: D.pad({"u": np.zeros((4, 5))}, 1), r"\(4, 5\).*\(4, 6\)"),
    "not padded": (lambda: D.update_halo(BLOCK, (1, 2)), r"\(4, 6\).*\(6, 10\)"),
    "unpad": (lambda: D.unpad(BLOCK, 1), r"\(4, 6\).*\(6, 8\)"),
    "too few axes": (lambda: D.gather(np.zeros(6)), r"\(6,\).*\(4, 6\)"),
    "whole": (lambda: D.scatter(np.zeros((3, 3))), rf"\({4 * N}, 6\)"),
    "width": (lambda: D.pad(BLOCK, -1), "width is -1.*0 or more"),
    "widths": (lambda: D.fold_halo(BLOCK, (1, 1, 1)), "must have 2"),
    "traced width": (lambda: jax.jit(D.pad)(BLOCK, 1), "known at trace time"),
    "fill": (lambda: D.pad(BLOCK, 1, np.zeros(2)), "must be a scalar"),
    "root": (lambda: D.gather(BLOCK, N), f"root is {N}"),
    "shapes": (lambda: jm.redistribute(BLOCK, D, jm.Decomposition((4, 7))), "same shape"),
    "target": (lambda: jm.redistribute(BLOCK, D, (1, N)), "must be a Decomposition"),
}


@pytest.mark.parametrize("name", BAD_INPUT)
def test_bad_input_is_refused_with_the_expected_value(name):
    call, message = BAD_INPUT[name]
    with pytest.raises((ValueError, TypeError), match=message):
        call()
