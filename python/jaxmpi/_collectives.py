"""The collectives that move values unchanged. `n` is the number of ranks, `S` a leaf's shape."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxmpi._call import Origin
from jaxmpi._collective import Collective, Kind
from jaxmpi._communicator import Comm, Communicator, resolve
from jaxmpi._eager import dispatch
from jaxmpi._integers import control, known_integer, known_rank
from jaxmpi._leaves import Leaves, hide_unread
from jaxmpi._primitive import bind

_NAMES = {Kind.open_shift: "shift"}


def check_leading_axis(function: str, leaves: Leaves, *allowed: int) -> None:
    for name, leaf in zip(leaves.names, leaves.originals, strict=True):
        if not leaf.shape or leaf.shape[0] not in allowed:
            raise ValueError(
                f"{name} has shape {leaf.shape}; {function} needs a leading axis of {allowed[0]}, "
                "with one block for each rank"
            )


def _move(static: tuple[Communicator, Kind, int | None], x: Any, *traced: Any) -> Any:
    """The root or offset is the last static value or, if that is None, traced."""
    comm, kind, known = static
    name = _NAMES.get(kind, kind.name)
    off_root = kind in (Kind.bcast, Kind.gather, Kind.scatter) and known not in (None, comm.rank)
    leaves = Leaves(x, readable=not off_root or kind == Kind.gather)
    arrays = leaves.arrays
    if kind in (Kind.scatter, Kind.alltoall):
        check_leading_axis(name, leaves, comm.size, *[0] * off_root)
        if off_root:
            arrays = [jax.lax.slice_in_dim(array, 0, 0) for array in arrays]
    integers = traced if known is None else (known,)
    operation = Collective(comm, kind, off_root=off_root and kind == Kind.gather)
    controls = [control(*integers)] if integers else []
    return leaves.rebuild(bind(operation, leaves.origin(name), arrays, controls))


def _rooted(kind: Kind, x: Any, root: Any, comm: Comm) -> Any:
    comm = resolve(comm)
    known = known_rank("root", root, comm)
    if known is None:
        return _move((comm, kind, None), x, root)
    return dispatch(comm, _move, (comm, kind, known), x if known == comm.rank else hide_unread(x))


def bcast(x: Any, root: Any = 0, *, comm: Comm = None) -> Any:
    """The root's `x`, on every rank. Elsewhere only its shapes and dtypes are read."""
    return _rooted(Kind.bcast, x, root, comm)


def gather(x: Any, root: Any = 0, *, comm: Comm = None) -> Any:
    """All ranks' `x`, stacked to `(n, *S)` on the root and `(0, *S)` elsewhere.

    With a traced root, the other ranks get `(n, *S)` zeros.
    """
    return _rooted(Kind.gather, x, root, comm)


def scatter(x: Any, root: Any = 0, *, comm: Comm = None) -> Any:
    """Row `rank` of the root's `(n, *S)`. Elsewhere `x` is not read, and may be `(0, *S)`."""
    return _rooted(Kind.scatter, x, root, comm)


def allgather(x: Any, *, comm: Comm = None) -> Any:
    """All ranks' `x`, stacked to `(n, *S)`."""
    comm = resolve(comm)
    return dispatch(comm, _move, (comm, Kind.allgather, None), x)


def alltoall(x: Any, *, comm: Comm = None) -> Any:
    """Row `i` of the result is row `rank` of rank `i`'s `(n, *S)`."""
    comm = resolve(comm)
    return dispatch(comm, _move, (comm, Kind.alltoall, None), x)


def shift(x: Any, offset: Any = 1, *, periodic: bool = True, comm: Comm = None) -> Any:
    """The `x` of rank `rank - offset`: round a ring, or else zeros past the ends."""
    comm = resolve(comm)
    kind, size = Kind.shift if periodic else Kind.open_shift, comm.size
    known = known_integer("offset", offset)
    if known is None:
        wide = offset.astype(np.int32) if offset.dtype.itemsize < 4 else offset
        return _move((comm, kind, None), x, wide % size if periodic else wide)
    return dispatch(
        comm, _move, (comm, kind, known % size if periodic else max(-size, min(known, size))), x
    )


def _permute(static: tuple[Communicator, tuple[Any, ...]], x: Any) -> Any:
    comm, ranks = static
    for side, role in enumerate(("source", "destination")):
        known = [rank for rank in ranks[side::2] if isinstance(rank, int)]
        if len(set(known)) < len(known):
            twice = next(rank for rank in known if known.count(rank) > 1)
            raise ValueError(f"rank {twice} is the {role} of two pairs; it may be that of one")
    leaves = Leaves(x)
    operation = Collective(comm, Kind.permute)
    return leaves.rebuild(
        bind(operation, leaves.origin("permute"), leaves.arrays, [control(*ranks)])
    )


def permute(x: Any, pairs: Iterable[Any], *, comm: Comm = None) -> Any:
    """Sends `x` along each `(source, destination)`. A rank that is no destination gets zeros."""
    comm = resolve(comm)
    checked = []
    for pair in pairs:
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(f"pairs holds {pair!r}; each must be (source, destination)")
        known = [known_rank("a rank in pairs", rank, comm) for rank in pair]
        checked.append(tuple(pair[side] if known[side] is None else known[side] for side in (0, 1)))
    if all(isinstance(rank, int) for pair in checked for rank in pair):
        checked.sort()  # ranks may list the same pairs in different orders
    return dispatch(comm, _permute, (comm, tuple(rank for pair in checked for rank in pair)), x)


def _barrier(comm: Communicator) -> Any:
    bind(Collective(comm, Kind.barrier), Origin("barrier"), [])
    return np.False_  # something to wait for


def barrier(*, comm: Comm = None) -> None:
    """Waits for all ranks. Outside a compiled function, it returns only once they have come."""
    comm = resolve(comm)
    jax.block_until_ready(dispatch(comm, _barrier, comm))
