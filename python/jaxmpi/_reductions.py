"""The collectives that combine values. `n` is the number of ranks, `S` a leaf's shape."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmpi._collective import Collective, Kind, Shared, Total
from jaxmpi._collectives import check_leading_axis
from jaxmpi._communicator import Comm, Communicator, resolve
from jaxmpi._eager import dispatch
from jaxmpi._integers import control, known_rank
from jaxmpi._leaves import Leaves
from jaxmpi._mpi import MPI
from jaxmpi._nonlinear import needs_own_derivative, reduce_nonlinearly
from jaxmpi._operation import Arrays
from jaxmpi._primitive import bind
from jaxmpi._reducers import SUM, Reducer, prepared, reducer_for

Op = str | MPI.Op


def prepare(reducer: Reducer, leaves: Leaves) -> Arrays:
    parts = zip(leaves.names, leaves.originals, leaves.arrays, strict=True)
    return [prepared(reducer, *part) for part in parts]


def _running_mean(operation: Collective, leaves: Leaves, arrays: Arrays) -> Arrays:
    wide = [x.astype(np.float32) if x.dtype.itemsize < 4 else x for x in arrays]
    sums = bind(operation, leaves.origin("scan of the mean by"), wide)
    count = max(operation.comm.rank + (operation.kind == Kind.scan), 1)
    return [(y / count).astype(x.dtype) for x, y in zip(arrays, sums, strict=True)]


def _within_range(result: Any, original: Any) -> Any:
    """The identity of max or min is that of int8, to which narrower integers were widened."""
    if result.dtype == original.dtype or not jnp.issubdtype(original.dtype, jnp.integer):
        return result
    return jnp.clip(result, jnp.iinfo(original.dtype).min, jnp.iinfo(original.dtype).max)


def _reduce(static: tuple[Communicator, Kind, Reducer, int | None], x: Any, *traced: Any) -> Any:
    """The root is the last static value or, if that is None, traced."""
    comm, kind, reducer, root = static
    scans = kind in (Kind.scan, Kind.exclusive_scan)
    leaves = Leaves(x)
    arrays = prepare(reducer, leaves)
    if kind == Kind.reduce_scatter:
        check_leading_axis(kind.name, leaves, comm.size)
    if scans and reducer.name == "mean":
        return leaves.rebuild(_running_mean(Collective(comm, kind), leaves, arrays))

    roots = traced if root is None else (root,)
    results = (reduce_nonlinearly if needs_own_derivative(reducer, arrays) else bind)(
        Collective(comm, kind, reducer),
        leaves.origin("scan" if scans else kind.name),
        arrays,
        [control(*roots)] if roots else [],
    )
    if reducer.logical:
        results = [y.astype(x.dtype) for x, y in zip(leaves.arrays, results, strict=True)]
    if kind == Kind.exclusive_scan and reducer.name in ("max", "min"):
        results = list(map(_within_range, results, leaves.originals))
    return leaves.rebuild(results)


def allreduce(x: Any, op: Op = "sum", *, comm: Comm = None) -> Any:
    """All ranks' `x` combined, with the same bits on every rank and in every run."""
    comm = resolve(comm)
    return dispatch(comm, _reduce, (comm, Kind.allreduce, reducer_for(op), None), x)


def reduce(x: Any, op: Op = "sum", root: Any = 0, *, comm: Comm = None) -> Any:
    """All ranks' `x` combined on the root; zeros elsewhere."""
    comm = resolve(comm)
    known = known_rank("root", root, comm)
    traced = [root] if known is None else []
    return dispatch(comm, _reduce, (comm, Kind.reduce, reducer_for(op), known), x, *traced)


def reduce_scatter(x: Any, op: Op = "sum", *, comm: Comm = None) -> Any:
    """Row `rank` of all ranks' `(n, *S)` combined."""
    comm = resolve(comm)
    return dispatch(comm, _reduce, (comm, Kind.reduce_scatter, reducer_for(op), None), x)


def scan(x: Any, op: Op = "sum", *, exclusive: bool = False, comm: Comm = None) -> Any:
    """The `x` of ranks 0 to `rank` combined. If exclusive, this rank's own is left out."""
    comm, reducer = resolve(comm), reducer_for(op)
    if exclusive and reducer.user_defined:
        raise ValueError("an exclusive scan needs an identity, and a user-defined MPI.Op has none")
    kind = Kind.exclusive_scan if exclusive else Kind.scan
    return dispatch(comm, _reduce, (comm, kind, reducer, None), x)


def _total(comm: Communicator, x: Any) -> Any:
    leaves = Leaves(x)
    return leaves.rebuild(bind(Total(comm), leaves.origin("total"), prepare(SUM, leaves)))


def total(x: Any, *, comm: Comm = None) -> Any:
    """The sum over ranks, counted once: the gradient of a total loss has no factor `n`."""
    comm = resolve(comm)
    return dispatch(comm, _total, comm, x)


def shared(p: Any, *, comm: Comm = None) -> Any:
    """Marks a value that all ranks hold alike. It is the identity; its gradient is summed."""
    leaves = Leaves(p, "p")
    return leaves.rebuild(bind(Shared(resolve(comm)), leaves.origin("shared"), leaves.arrays))
