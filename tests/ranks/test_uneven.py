"""The uneven exchanges, against NumPy on all ranks' inputs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpi4py import MPI

import jaxmpi as jm
from serial import (
    LAST,
    RIGHT,
    N,
    R,
    assert_same,
    fails_when_run,
    in_one_process,
    needs_ranks,
    random_array,
)

ROWS = 4001
CAPACITY = N * ROWS
# Rows of 1, 6, 24, 0 and 148 bytes, so that the pieces of a message begin and end within rows.
COLUMNS = {
    "flag": ((), bool),
    "half": ((3,), jnp.bfloat16),
    "state": ((2, 3), np.float32),
    "none": ((0,), np.float32),
    "wide": ((37,), np.int32),
}
UNEVEN = tuple((2, 0, 3, 1)[rank % 4] for rank in range(N))


def table(rows, seed):
    return {
        name: random_array((rows, *shape), dtype, seed) for name, (shape, dtype) in COLUMNS.items()
    }


def take(x, rows):
    return jax.tree.map(lambda a: a[rows], x)


def joined(parts, capacity=0):
    def join(*arrays):
        whole = np.concatenate(arrays)
        padding = np.zeros((max(capacity - len(whole), 0), *whole.shape[1:]), whole.dtype)
        return np.concatenate([whole, padding])

    return jax.tree.map(join, *parts)


def own_rows(counts):
    return slice(sum(counts[:R]), sum(counts[: R + 1]))


def destinations():
    """For all ranks, in rows."""
    rng = np.random.default_rng(0)
    ranks = np.arange(N)[:, None] + np.zeros(ROWS, int)
    anywhere = rng.integers(-1, N, (N, ROWS))
    yield from (anywhere, ranks, (ranks + 1) % N, np.full_like(ranks, -1))
    yield np.full_like(ranks, LAST)  # exactly full
    yield np.where(ranks == 0, -1, anywhere)
    for _ in range(8):
        chances = rng.dirichlet(np.full(N + 1, 0.2), N)
        yield np.stack([rng.choice(N + 1, ROWS, p=each) - 1 for each in chances])


@pytest.mark.parametrize(
    "options", [{}, {"node_local": False, "mpi_message_bytes": 50_000}], ids=["default", "mpi"]
)
def test_rows_go_where_they_are_sent_and_the_adjoint_brings_them_back(options):
    traces = []

    @jm.jit
    def send(x, dest, grouped, counts):
        traces.append(None)
        y, pull, count = jax.vjp(lambda x: jm.route(x, dest, capacity=CAPACITY), x, has_aux=True)
        cotangent = {
            name: a + (jnp.arange(CAPACITY) >= count).reshape(-1, *[1] * (a.ndim - 1))
            if jnp.issubdtype(a.dtype, jnp.inexact)
            else np.zeros(a.shape, jax.dtypes.float0)
            for name, a in y.items()
        }
        (back,) = pull(cotangent)
        return (y, count), jm.alltoallv(grouped, counts, capacity=CAPACITY), back["state"]

    xs = [table(ROWS, rank) for rank in range(N)]
    with jm.options(**options):
        for dests in destinations():
            y = joined([take(x, dest == R) for x, dest in zip(xs, dests, strict=True)], CAPACITY)
            received = (dests == R).sum(axis=1, dtype=np.int32)
            grouped = take(xs[R], np.argsort(dests[R] % (N + 1), kind="stable"))
            counts = np.bincount(dests[R] + 1, minlength=N + 1)[1:]
            back = xs[R]["state"] * (dests[R] >= 0)[:, None, None]
            assert_same(
                send(xs[R], dests[R], grouped, counts),
                ((y, received.sum(dtype=np.int32)), (y, received), back),
            )
    assert len(traces) == 1


@pytest.mark.parametrize(
    "counts",
    [UNEVEN, (0,) * N, (0,) * LAST + (5,), tuple(range(ROWS, ROWS + 7 * N, 7))],
    ids=["uneven", "empty", "one", "large"],
)
def test_known_counts(counts):
    whole = table(sum(counts), 0)
    part = take(whole, own_rows(counts))

    @jm.jit
    def exchange(part, whole, root):
        unread = whole if R == LAST else take(whole, slice(0))
        return (
            jm.allgatherv(part, counts),
            jm.gatherv(part, counts, LAST),
            jm.gatherv(part, counts, root),
            jm.scatterv(unread, counts, LAST),
            jm.scatterv(whole, counts, root),
        )

    zeros = jax.tree.map(np.zeros_like, whole)
    gathered = whole if R == LAST else take(whole, slice(0)), zeros if R else whole
    for node_local in (True, False):
        with jm.options(node_local=node_local):
            found = exchange(part, whole if R in (0, LAST) else zeros, 0)
            assert_same(found, (whole, *gathered, part, part))


@pytest.mark.parametrize("piece_bytes", [4096, 1 << 23])
def test_rows_of_a_single_array_go_through_mpi_from_where_they_lie(piece_bytes):
    counts = tuple(20_011 * (1 + rank % 3) for rank in range(N))
    whole = random_array((sum(counts), 7), np.float32, 0)
    part = whole[own_rows(counts)]

    @jm.jit
    def exchange(part, whole, dest):
        routed, _ = jm.route(part, dest, capacity=max(counts))
        return jm.gatherv(part, counts, LAST), jm.scatterv(whole, counts, 0), routed

    with jm.options(node_local=False, mpi_message_bytes=piece_bytes):
        found = exchange(part, whole, np.full(len(part), RIGHT))
        from_left = joined([np.split(whole, np.cumsum(counts))[(R - 1) % N]], max(counts))
        assert_same(found, (whole if R == LAST else whole[:0], part, from_left))


def test_eager_calls_take_lists_keys_and_shapes_that_differ_between_ranks():
    keys = jax.random.split(jax.random.key(0), sum(UNEVEN))
    data = np.asarray(jax.random.key_data(keys))
    ours = keys[own_rows(UNEVEN)]
    y, count = jm.route(ours, [0] * len(ours), capacity=0 if R else len(keys))
    assert_same((jax.random.key_data(y), count), (data[:0] if R else data, np.int32(len(y))))

    y, counts = jm.alltoallv(np.full(N + R, R), [1] * N, capacity=N)
    assert_same((y, counts), (np.arange(N, dtype=np.int32), np.ones(N, np.int32)))

    whole = jax.ShapeDtypeStruct(data.shape, data.dtype) if R else data
    assert_same(jm.allgatherv(jm.scatterv(whole, np.array(UNEVEN)), jnp.array(UNEVEN)), data)


TOTAL = sum(UNEVEN)
DESTS = [(np.arange(rows) * 2 + rank + 2) % (N + 1) - 1 for rank, rows in enumerate(UNEVEN)]
COUNTS = [np.bincount(dest + 1, minlength=N + 1)[1:] for dest in DESTS]


def every_exchange(x):
    """Of this rank's rows, which are UNEVEN[R]."""
    return [
        jm.allgatherv(x, UNEVEN),
        jm.gatherv(x, UNEVEN, LAST),
        jm.scatterv(jnp.resize(x, (TOTAL, *x.shape[1:])) if R == 0 else x[:0], UNEVEN),
        jm.alltoallv(x, COUNTS[R], capacity=TOTAL)[0],
        jm.route({"x": x, "id": DESTS[R]}, DESTS[R], capacity=TOTAL + R)[0]["x"],
    ]


def every_exchange_serially(whole, rank):
    """Each result is some rows of all ranks' `x`, concatenated, and then zeros."""
    rows = np.split(np.arange(TOTAL), np.cumsum(UNEVEN)[:-1])
    grouped = [np.split(r, np.cumsum(counts))[rank] for r, counts in zip(rows, COUNTS, strict=True)]
    routed = [r[dest == rank] for r, dest in zip(rows, DESTS, strict=True)]
    return [
        whole,
        whole if rank == LAST else whole[:0],
        whole[rows[rank] % UNEVEN[0]],
        *(
            jnp.zeros((capacity, 2)).at[: sum(map(len, parts))].set(whole[np.concatenate(parts)])
            for parts, capacity in [(grouped, TOTAL), (routed, TOTAL + rank)]
        ),
    ]


def normal(*shape, seed):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_every_transpose_is_the_adjoint():
    @jm.jit
    def both_sides(x):
        products = []
        for index in range(5):
            y = every_exchange(x)[index]
            cotangent = jnp.cos(y + R)
            (back,) = jax.linear_transpose(lambda x: every_exchange(x)[index], x)(cotangent)
            products.append([jnp.vdot(y, cotangent), jnp.vdot(x, back)])
        return jnp.array(products)

    forward, backward = MPI.COMM_WORLD.allreduce(
        np.asarray(both_sides(normal(UNEVEN[R], seed=R)))
    ).T
    np.testing.assert_allclose(forward, backward, 1e-5, 1e-5)


@pytest.mark.once
def test_batched_first_and_second_derivatives_in_a_loop():
    def loss(results, rank):
        return sum(jnp.sin(y + index + rank).sum() for index, y in enumerate(results))

    def derivatives(function, x, dx):
        def looped(x):
            step = jax.checkpoint(lambda total, scale: (total + function(scale * x), None))
            return jax.lax.scan(step, 0.0, jnp.array([1.0, 0.5]))[0]

        return jax.vmap(lambda x: jax.jvp(jax.grad(looped), (x,), (dx,)), 2, 2)(x)

    def serial(whole):
        return sum(loss(every_exchange_serially(whole, rank), rank) for rank in range(N))

    x, dx, ours = normal(TOTAL, 2, 3, seed=0), normal(TOTAL, 2, seed=1), own_rows(UNEVEN)
    found = jm.jit(lambda *a: derivatives(lambda x: loss(every_exchange(x), R), *a))(
        x[ours], dx[ours]
    )
    expected = in_one_process(lambda *a: derivatives(serial, *a), x, dx)
    assert_same(found, take(expected, ours), 1e-4)


@pytest.mark.once
def test_vmap_over_some_leaves_and_over_destinations():
    def send(batched, fixed, dest):
        return jm.route((batched, fixed), dest, capacity=2)

    x, dests = np.arange(6).reshape(3, 2) + R, np.array([[R, -1], [RIGHT, RIGHT], [-1, -1]])
    shared, each = jm.jit(
        lambda: (
            jax.vmap(send, (0, None, None), ((0, None), None))(x, x[0], dests[1]),
            jax.vmap(send, (0, None, 0))(x, x[0], dests),
        )
    )()
    left = x - R + (R - 1) % N
    expected = (
        ((left, left[0]), 2),
        (([[R, 0], left[1], [0, 0]], [[R, 0], left[0], [0, 0]]), [1, 2, 0]),
    )
    np.testing.assert_equal(jax.device_get((shared, each)), expected)


def test_one_rank_s_mistake_is_an_error_on_every_rank(x64, path):
    route = jm.jit(lambda dest: jm.route(np.ones(3), dest, capacity=2))
    alltoallv = jm.jit(lambda counts: jm.alltoallv(np.ones(3), counts, capacity=2))
    nothing, none = np.full(3, -1), np.zeros(N, int)
    to_first = np.arange(N) == 0
    for call, usual, mistaken, message in [
        (route, nothing, np.zeros(3, int), "rank 0 needs a capacity of 3 rows, but has 2"),
        (route, nothing, np.array([0, N, 0]), rf"dest\[1\] is {N} on rank {LAST}; it must be"),
        (route, nothing, np.array([-2, 0, 0]), r"dest\[0\] is -2"),
        (route, nothing, np.array([-1, -1, 2**32]), r"dest\[2\] is"),
        (alltoallv, 3 * to_first, 3 * to_first, f"rank 0 needs a capacity of {3 * N} rows"),
        (alltoallv, none, -1 * to_first, rf"counts\[0\] is -1 on rank {LAST}"),
        (alltoallv, none, 4 * to_first, f"counts add up to 4 on rank {LAST}, but x has only 3"),
    ]:
        with fails_when_run(message):
            call(mistaken if R == LAST else usual)
    assert route(np.array([RIGHT, -1, R]))[1] == 2


def test_a_wide_destination_is_not_wrapped_into_range():
    with fails_when_run(r"dest\[0\] is"):
        jm.route(np.ones(1), np.array([2**32]), capacity=N)


@needs_ranks(3)
def test_on_part_of_the_ranks():
    part = jm.world.split(R % 2, -R)
    y, _ = jm.route(np.array([R]), [0], capacity=part.size, comm=part)
    members = np.arange(R % 2, N, 2, dtype=np.int32)[::-1]
    assert_same(y, members * (part.rank == 0))
    part.free()


X = np.ones(2, np.float32)
REFUSALS = [
    (lambda: jm.allgatherv(X, [2] * (N + 1)), ValueError, f"{N + 1} entries; it needs {N}"),
    (lambda: jm.allgatherv(X, 2), TypeError, "an integer for each rank"),
    (lambda: jm.allgatherv(X, [3] * N), ValueError, r"x has shape \(2,\).* 3, which is counts"),
    (lambda: jm.gatherv(X, [-1] * N), ValueError, "is -1; it must not be negative"),
    (lambda: jm.gatherv(X, [2] * N, N), ValueError, f"root is {N}"),
    (lambda: jax.jit(lambda c: jm.gatherv(X, c))(np.full(N, 2)), TypeError, "traced"),
    (lambda: jm.scatterv(X, [3] * N), ValueError, f"{3 * N}, which is the sum of counts"),
    (lambda: jm.alltoallv(X, [0] * (N + 1), capacity=1), ValueError, f"it needs {N}"),
    (lambda: jm.alltoallv((X, X[:1]), [0] * N, capacity=1), ValueError, r"x\[1\].*share"),
    (lambda: jm.route(X, [0], capacity=1), ValueError, "one row for each entry of dest"),
    (lambda: jm.route(1.0, [0], capacity=1), ValueError, r"x has shape \(\)"),
    (lambda: jm.route(X, X, capacity=1), TypeError, "float32; it must be a vector of integers"),
    (lambda: jm.route(X, 0, capacity=1), TypeError, r"dest has shape \(\)"),
    (lambda: jm.route(X, [0, 0], capacity=1.5), TypeError, "capacity is 1.5"),
    (lambda: jm.route(X, [0, 0], capacity=2**31), ValueError, "the limit is 2147483647"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS, ids=[row[2] for row in REFUSALS])
@pytest.mark.once
def test_refused_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call()
