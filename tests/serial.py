"""Each operation beside what it means for all ranks' inputs at once, stacked on axis 0."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mpi4py import MPI

import jaxmpi as jm

R, N = jm.world.rank, jm.world.size
LAST = N - 1
LEFT, RIGHT = (R - 1) % N, (R + 1) % N


def needs_ranks(least):
    return pytest.mark.skipif(least > N, reason=f"needs {least} ranks")


@dataclass(frozen=True)
class Case:
    call: Callable
    whole: Callable  # all ranks' results, from NumPy or jax.numpy and all inputs
    leading: tuple = ()
    reduces: bool = False
    linear: bool = True

    def inputs(self, shape, dtype=np.float32, seed=0):
        return random_array((N, *self.leading, *shape), dtype, seed)


def random_array(shape, dtype=np.float32, seed=0):
    """Small integers, so that sums are exact in any order."""
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 8, shape)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        values = values + 1j * rng.integers(0, 8, shape)
    return values.astype(dtype)


def _fold(xp, op, a):
    return getattr(xp, op)(a, axis=0).astype(a.dtype)


def _on_last(xp, value, elsewhere):
    return [elsewhere] * LAST + [value]


def _prefixes(op, xp, a):
    return [_fold(xp, op, a[: rank + 1]) for rank in range(N)]


def _reductions(op):
    case = partial(Case, reduces=True, linear=op in ("sum", "mean"))
    return {
        f"allreduce {op}": case(partial(jm.allreduce, op=op), lambda xp, a: [_fold(xp, op, a)] * N),
        f"reduce {op}": case(
            partial(jm.reduce, op=op, root=LAST),
            lambda xp, a: _on_last(xp, _fold(xp, op, a), xp.zeros_like(a[0])),
        ),
        f"reduce_scatter {op}": case(
            partial(jm.reduce_scatter, op=op), lambda xp, a: list(_fold(xp, op, a)), (N,)
        ),
        f"scan {op}": case(partial(jm.scan, op=op), partial(_prefixes, op)),
    }


def _one_way(x):
    """From the first rank to the last."""
    if R == 0:
        jm.send(x, LAST, tag=5)
    return jm.recv(x, 0) if R == LAST else jax.tree.map(jnp.zeros_like, x)


_PAIRS = [(0, LAST), (1, 0)] if N > 1 else [(0, 0)]

MOVES = {
    "bcast": Case(partial(jm.bcast, root=LAST), lambda xp, a: [a[LAST]] * N),
    "allgather": Case(jm.allgather, lambda xp, a: [a] * N),
    "gather": Case(partial(jm.gather, root=LAST), lambda xp, a: _on_last(xp, a, a[:0])),
    "scatter": Case(partial(jm.scatter, root=LAST), lambda xp, a: list(a[LAST]), (N,)),
    "alltoall": Case(jm.alltoall, lambda xp, a: list(a.swapaxes(0, 1)), (N,)),
    "shift": Case(partial(jm.shift, offset=-5), lambda xp, a: list(xp.roll(a, -5, 0))),
    "open shift": Case(
        partial(jm.shift, periodic=False), lambda xp, a: [xp.zeros_like(a[0]), *a[:-1]]
    ),
    "permute": Case(
        partial(jm.permute, pairs=_PAIRS),
        lambda xp, a: [
            next((a[s] for s, d in _PAIRS if d == rank), xp.zeros_like(a[0])) for rank in range(N)
        ],
    ),
    "sendrecv": Case(
        lambda x: jm.sendrecv(x, x, dest=RIGHT, source=LEFT, tag=R),
        lambda xp, a: list(xp.roll(a, 1, 0)),
    ),
    "send": Case(_one_way, lambda xp, a: _on_last(xp, a[0], xp.zeros_like(a[0]))),
}
SUMS = _reductions("sum") | {
    "exclusive scan": Case(
        partial(jm.scan, exclusive=True),
        lambda xp, a: [xp.zeros_like(a[0]), *_prefixes("sum", xp, a)[:-1]],
        reduces=True,
    )
}
BASIC = MOVES | SUMS
LINEAR = BASIC | _reductions("mean")
NONLINEAR = _reductions("max") | _reductions("min") | _reductions("prod")
CASES = LINEAR | NONLINEAR


def assert_same(actual, expected, tolerance=0):
    """For pytrees; shapes and dtypes count. A mismatch names its leaf."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, ours), theirs in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        ours, theirs, where = np.asarray(ours), np.asarray(theirs), jax.tree_util.keystr(path)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        if tolerance:
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=where)
        elif ours.tobytes() != theirs.tobytes():
            wide = np.complex128
            np.testing.assert_array_equal(ours.astype(wide), theirs.astype(wide), where)


def run_all(cases, inputs, transform=lambda call: call):
    """One function that applies every case to its own input."""
    return {name: transform(case.call)(inputs[name]) for name, case in cases.items()}


@contextmanager
def fails_when_run(message):
    """The error may come from the call itself or, later, from `jm.flush`."""
    with pytest.raises(Exception, match=message):
        try:
            yield
        finally:
            jm.flush()


def in_one_process(function, *arguments):
    """Rank 0 works out the answer for all."""
    results = jax.device_get(jax.jit(function)(*arguments)) if R == 0 else None
    return MPI.COMM_WORLD.bcast(results)


def own(inputs):
    return jax.tree.map(lambda a: a[R], inputs)


def expected_of(cases, inputs):
    return {
        name: jax.tree.map(lambda a: case.whole(np, a)[R], inputs[name])
        for name, case in cases.items()
    }
