"""Checks and completes the arguments that have an entry for each axis."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxmpi import _core

Shape = tuple[int, ...]


def counts(name: str, values: Any) -> Shape:
    """Whole numbers of at least 0, from one or several."""
    try:
        result = tuple(map(operator.index, _entries(values)))
    except TypeError:
        raise TypeError(
            f"{name} is {values!r}; it must be whole numbers that are known at trace time"
        ) from None
    if any(value < 0 for value in result):
        raise ValueError(f"{name} is {values!r}; each entry must be 0 or more")
    return result


def widths(width: Any, ndim: int) -> Shape:
    if type(width) is int and width >= 0:
        return (width,) * ndim
    result = counts("width", width)
    return _one_per_axis("width", result, ndim) if _is_several(width) else result * ndim


def boundaries(periodic: Any, ndim: int) -> tuple[bool, ...]:
    flags = _entries(periodic)
    if not all(isinstance(flag, int | np.bool_ | np.integer) for flag in flags):
        raise TypeError(f"periodic is {periodic!r}; it must be a bool, or one for each axis")
    result = tuple(map(bool, flags))
    return _one_per_axis("periodic", result, ndim) if _is_several(periodic) else result * ndim


def block_lengths(splits: Any, shape: Shape) -> list[Shape | None]:
    if splits is None:
        return [None] * len(shape)
    lists = _entries(splits)
    if len(shape) == 1 and not any(entry is None or _is_several(entry) for entry in lists):
        lists = (lists,)
    result: list[Shape | None] = []
    for axis, entry in enumerate(_one_per_axis("splits", lists, len(shape))):
        lengths = None if entry is None else counts(f"splits[{axis}]", entry)
        if lengths is not None and (not lengths or sum(lengths) != shape[axis]):
            raise ValueError(
                f"splits[{axis}] is {lengths}, which adds up to {sum(lengths)}; it must be block "
                f"lengths that add up to {shape[axis]}, the length of that axis"
            )
        result.append(lengths)
    return result


def process_grid(grid: Any, shape: Shape, splits: list[Shape | None], ranks: int) -> Shape:
    wanted = [0] * len(shape)
    if grid is not None:
        entries = tuple(0 if entry is None else entry for entry in _entries(grid))
        wanted = list(_one_per_axis("grid", counts("grid", entries), len(shape)))
    for axis, lengths in enumerate(splits):
        if lengths is None:
            continue
        if wanted[axis] not in (0, len(lengths)):
            raise ValueError(
                f"splits[{axis}] has {len(lengths)} blocks; it must have {wanted[axis]}, "
                f"as grid[{axis}] says"
            )
        wanted[axis] = len(lengths)
    grids = _core.candidate_grids(shape, ranks, wanted) if max(wanted) <= ranks else []
    if not grids:
        origin = " (with the blocks of splits)" if any(splits) else ""
        raise ValueError(
            f"the grid is {tuple(wanted)}{origin}; it must multiply to {ranks}, the number of "
            "ranks (an entry of 0 is chosen for you)"
        )
    return tuple(grids[0])


def _is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def _entries(value: Any) -> tuple[Any, ...]:
    return tuple(value) if _is_several(value) else (value,)


def _one_per_axis(name: str, values: tuple[Any, ...], ndim: int) -> tuple[Any, ...]:
    if len(values) != ndim:
        raise ValueError(f"{name} is {values}; it must have {ndim} entries, one for each axis")
    return values
