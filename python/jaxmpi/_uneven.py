"""Exchanges of rows, of which each rank has its own number. A pytree's leaves share axis 0."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi._communicator import Comm, Communicator, resolve
from jaxmpi._eager import dispatch
from jaxmpi._integers import LARGEST, control, known_integer, known_rank, narrowed
from jaxmpi._jax import core
from jaxmpi._leaves import Leaves, hide_unread
from jaxmpi._primitive import bind
from jaxmpi._row_exchange import Allgatherv, Alltoallv, Gatherv, Route, Routing, Scatterv

Counts = tuple[int, ...]


def _check_rows(leaves: Leaves, reason: str, *allowed: int) -> None:
    for name, leaf in zip(leaves.names, leaves.originals, strict=True):
        if not leaf.shape or leaf.shape[0] not in allowed:
            raise ValueError(
                f"{name} has shape {leaf.shape}; it needs a leading axis of {allowed[0]}, {reason}"
            )


def _static_count(argument: str, value: Any) -> int:
    count = known_integer(argument, value)
    if count is None:
        raise TypeError(f"{argument} is traced; it sets a shape, so it must be a known integer")
    if count < 0:
        raise ValueError(f"{argument} is {count}; it must not be negative")
    return count


def _static_counts(counts: Iterable[int], comm: Communicator) -> Counts:
    if isinstance(counts, jax.Array) and not isinstance(counts, core.Tracer):
        counts = np.asarray(counts)
    if not isinstance(counts, Iterable) or getattr(counts, "ndim", 1) != 1:
        raise TypeError(f"counts is {counts!r}; it must hold an integer for each rank")
    known = tuple(_static_count("an entry of counts", count) for count in counts)
    if len(known) != comm.size:
        raise ValueError(
            f"counts has {len(known)} entries; it needs {comm.size}, one for each rank"
        )
    return known


def _own_rows(x: Any, counts: Counts, comm: Communicator) -> Leaves:
    leaves = Leaves(x)
    _check_rows(leaves, f"which is counts[{comm.rank}]", counts[comm.rank])
    return leaves


def _allgatherv(static: tuple[Communicator, Counts], x: Any) -> Any:
    comm, counts = static
    leaves = _own_rows(x, counts, comm)
    operation = Allgatherv(comm, counts[comm.rank], sum(counts), counts)
    return leaves.rebuild(bind(operation, leaves.origin("allgatherv"), leaves.arrays))


def allgatherv(x: Any, counts: Iterable[int], *, comm: Comm = None) -> Any:
    """All ranks' `x`, concatenated along axis 0. Rank `i` has `counts[i]` rows."""
    comm = resolve(comm)
    return dispatch(comm, _allgatherv, (comm, _static_counts(counts, comm)), x)


def _gatherv(static: tuple[Communicator, Counts, int | None], x: Any, *traced_root: Any) -> Any:
    comm, counts, root = static
    leaves = _own_rows(x, counts, comm)
    whole = sum(counts) if root in (None, comm.rank) else 0
    operation = Gatherv(comm, counts[comm.rank], whole, counts)
    controls = [control(*traced_root or [root])]
    return leaves.rebuild(bind(operation, leaves.origin("gatherv"), leaves.arrays, controls))


def gatherv(x: Any, counts: Iterable[int], root: Any = 0, *, comm: Comm = None) -> Any:
    """All ranks' `x`, concatenated along axis 0, on the root. Rank `i` has `counts[i]` rows.

    The other ranks get no rows or, with a traced root, as many rows of zeros.
    """
    comm = resolve(comm)
    static = comm, _static_counts(counts, comm), known_rank("root", root, comm)
    return _gatherv(static, x, root) if static[-1] is None else dispatch(comm, _gatherv, static, x)


def _scatterv(static: tuple[Communicator, Counts, int | None], x: Any, *traced_root: Any) -> Any:
    comm, counts, root = static
    off_root = root not in (None, comm.rank)
    leaves = Leaves(x, readable=not off_root)
    _check_rows(leaves, "which is the sum of counts", sum(counts), *[0] * off_root)
    arrays = [jax.lax.slice_in_dim(a, 0, 0) for a in leaves.arrays] if off_root else leaves.arrays
    operation = Scatterv(comm, 0 if off_root else sum(counts), counts[comm.rank], counts)
    controls = [control(*traced_root or [root])]
    return leaves.rebuild(bind(operation, leaves.origin("scatterv"), arrays, controls))


def scatterv(x: Any, counts: Iterable[int], root: Any = 0, *, comm: Comm = None) -> Any:
    """This rank's `counts[rank]` rows of the root's `x`, which holds them rank after rank.

    Elsewhere `x` is not read, and may have no rows.
    """
    comm = resolve(comm)
    known = known_rank("root", root, comm)
    static = comm, _static_counts(counts, comm), known
    if known is None:
        return _scatterv(static, x, root)
    return dispatch(comm, _scatterv, static, x if known == comm.rank else hide_unread(x))


def _integer_vector(argument: str, value: Any) -> Any:
    """Its values are left to the core, which refuses them on every rank."""
    if not isinstance(value, jax.Array | np.ndarray):
        traced = any(isinstance(entry, core.Tracer) for entry in jax.tree.leaves(value))
        value = jnp.asarray(value) if traced else np.asarray(value)
        value = value if value.size else value.astype(np.int32)
    if value.ndim != 1 or value.dtype.kind not in "iu":
        raise TypeError(
            f"{argument} has shape {value.shape} and dtype {value.dtype}; "
            "it must be a vector of integers"
        )
    return narrowed(value) if isinstance(value, np.ndarray) else value


def _send_rows(static: tuple[Communicator, type[Routing], int], x: Any, steering: Any) -> Any:
    comm, kind, capacity = static
    leaves = Leaves(x)
    if kind is Route:
        rows, reason = len(steering), "one row for each entry of dest"
    else:
        if len(steering) != comm.size:
            raise ValueError(
                f"counts has {len(steering)} entries; it needs {comm.size}, one for each rank"
            )
        rows = next((leaf.shape[0] for leaf in leaves.originals if leaf.shape), 0)
        reason = "as all leaves must share it"
    _check_rows(leaves, reason, rows)
    if max(rows, capacity) > LARGEST:
        raise ValueError(f"x has {rows} rows and capacity is {capacity}; the limit is {LARGEST}")
    origin = leaves.origin(kind.__name__.lower())
    operation = kind(comm, rows, capacity)
    *results, received = bind(operation, origin, leaves.arrays, [narrowed(steering)])
    return leaves.rebuild(results), received


def alltoallv(x: Any, counts: Any, *, capacity: int, comm: Comm = None) -> tuple[Any, jax.Array]:
    """Sends the first `counts[0]` rows to rank 0, the next `counts[1]` to rank 1, and so on.

    `counts` may be traced, and rows past their sum are padding. It gives `capacity` rows, by source
    rank and then zeros, and how many came from each rank. Overflow is an error on all ranks.
    """
    comm = resolve(comm)
    static = comm, Alltoallv, _static_count("capacity", capacity)
    return dispatch(comm, _send_rows, static, x, _integer_vector("counts", counts))


def route(x: Any, dest: Any, *, capacity: int, comm: Comm = None) -> tuple[Any, jax.Array]:
    """Sends row `i` to rank `dest[i]`, or drops it as padding if that is -1.

    `dest` may be traced. It gives `capacity` rows, ordered by source rank and source row and then
    zeros, and how many of them came. Overflow is an error on all ranks.
    """
    comm = resolve(comm)
    static = comm, Route, _static_count("capacity", capacity)
    return dispatch(comm, _send_rows, static, x, _integer_vector("dest", dest))
