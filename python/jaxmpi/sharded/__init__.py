"""FFTs and ghost cells for global `jax.Array`s, however they are sharded."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jax.sharding import PartitionSpec

from jaxmpi.sharded._dispatch import dispatch
from jaxmpi.sharded._fft import transform
from jaxmpi.sharded._halo import exchange

__all__ = ["fftn", "fold_halo", "ifftn", "irfftn", "pad", "rfftn", "unpad", "update_halo"]

_Integers = Iterable[int] | None
_Width = int | Sequence[int]
_Periodic = bool | Sequence[bool]


def _transform(a: Any, s: Any, axes: Any, norm: str | None, *, real: bool, inverse: bool) -> Any:
    try:
        s, axes = (None if x is None else tuple(map(operator.index, x)) for x in (s, axes))
    except TypeError:
        raise TypeError(
            f"s is {s!r} and axes is {axes!r}; each must be None or a sequence of whole numbers"
        ) from None
    if s and min(s) < 1:
        raise ValueError(f"s is {s}; each length must be 1 or more")
    return dispatch(transform, a, s, axes, norm, real, inverse)


def fftn(a: Any, s: _Integers = None, axes: _Integers = None, norm: str | None = None) -> Any:
    """`jax.numpy.fft.fftn`. The result may be split along other axes than `a`."""
    return _transform(a, s, axes, norm, real=False, inverse=False)


def ifftn(a: Any, s: _Integers = None, axes: _Integers = None, norm: str | None = None) -> Any:
    """`jax.numpy.fft.ifftn`."""
    return _transform(a, s, axes, norm, real=False, inverse=True)


def rfftn(a: Any, s: _Integers = None, axes: _Integers = None, norm: str | None = None) -> Any:
    """`jax.numpy.fft.rfftn`."""
    return _transform(a, s, axes, norm, real=True, inverse=False)


def irfftn(a: Any, s: _Integers = None, axes: _Integers = None, norm: str | None = None) -> Any:
    """`jax.numpy.fft.irfftn`."""
    return _transform(a, s, axes, norm, real=True, inverse=True)


def _exchange(method: str, a: Any, width: Any, periodic: Any, spec: PartitionSpec | None) -> Any:
    if not isinstance(spec, PartitionSpec | None):
        raise TypeError(f"spec is {spec!r}; it must be a PartitionSpec or None")
    width, periodic = (tuple(x) if np.iterable(x) else x for x in (width, periodic))
    return dispatch(exchange, a, method, width, periodic, spec)


def pad(
    a: Any, width: _Width, periodic: _Periodic = True, *, spec: PartitionSpec | None = None
) -> Any:
    """Each shard with ghost cells, edges and corners included. Those past a wall are zeros.

    A sequence as `width` or `periodic` is for the last axes; any before them are batch axes.
    `spec` says how `a` is split, where tracing on an automatic mesh cannot tell.
    """
    return _exchange("pad", a, width, periodic, spec)


def update_halo(
    a: Any, width: _Width, periodic: _Periodic = True, *, spec: PartitionSpec | None = None
) -> Any:
    """`a` with each shard's ghosts refreshed. Those past a wall are left as they are."""
    return _exchange("update_halo", a, width, periodic, spec)


def fold_halo(
    a: Any, width: _Width, periodic: _Periodic = True, *, spec: PartitionSpec | None = None
) -> Any:
    """Without ghosts, each added to the cell that it mirrors: the adjoint of `pad`."""
    return _exchange("fold_halo", a, width, periodic, spec)


def unpad(
    a: Any, width: _Width, periodic: _Periodic = True, *, spec: PartitionSpec | None = None
) -> Any:
    """Without ghosts. It does not communicate."""
    return _exchange("unpad", a, width, periodic, spec)
