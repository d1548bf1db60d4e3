"""Runs a distributed FFT: as one call into the core, or as XLA's FFT between exchanges."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from math import prod
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxmpi import _core
from jaxmpi._box_exchange import BoxExchange
from jaxmpi._decomposition import Decomposition, move_between
from jaxmpi._leaves import Leaves
from jaxmpi._operation import Arrays, Operation, Run, Type, Types

_MOST_XLA_AXES = 3


class Stage(NamedTuple):
    """Axes that are whole on every rank. An exchange leads from one stage to the next."""

    before: Decomposition
    axes: tuple[int, ...]  # a real axis comes first
    after: Decomposition


def plan_route(
    physical: Decomposition, axes: Sequence[int], real: bool, spectral_grid: Sequence[int] = ()
) -> tuple[Stage, ...]:
    def described(layout: _core.Layout) -> Decomposition:
        splits = [layout.block_lengths(axis) for axis in range(physical.ndim)]
        shape = tuple(map(sum, splits))
        return Decomposition(
            shape,
            tuple(map(len, splits)),
            periodic=physical.periodic,
            splits=[None if _is_even(lengths) else lengths for lengths in splits],
            comm=physical.comm,
            node_local=physical.node_local,
        )

    return tuple(
        Stage(described(before), tuple(done), described(after))
        for before, done, after in _core.fft_route(physical.layout, axes, real, spectral_grid)
    )


def _is_even(lengths: Sequence[int]) -> bool:
    return list(lengths) == sorted(lengths, reverse=True) and lengths[0] - lengths[-1] <= 1


@dataclass(frozen=True)
class Transform(Operation):
    physical: Decomposition
    spectral: Decomposition
    axes: tuple[int, ...]
    spectral_grid: tuple[int, ...]  # as it was asked for, or empty
    real: bool
    inverse: bool
    scale: float
    engine: _core.FftEngine
    threads: int
    transposed: bool = False

    target: ClassVar[str] = "jaxmpi_fft"
    repeatable: ClassVar[bool] = True

    def _batch(self, leaf: Type) -> tuple[int, ...]:
        return leaf.shape[: len(leaf.shape) - self.physical.ndim]

    def results(self, leaves: Types) -> Types:
        (leaf,) = leaves
        if self.inverse == self.transposed:
            dtype = np.result_type(leaf.dtype, np.complex64)
            return [Type((*self._batch(leaf), *self.spectral.local_shape), dtype)]
        dtype = np.finfo(leaf.dtype).dtype if self.real else leaf.dtype
        return [Type((*self._batch(leaf), *self.physical.local_shape), dtype)]

    def attributes(self, leaves: Types) -> tuple[int, ...]:
        (leaf,) = leaves
        return (
            *(self.real, np.finfo(leaf.dtype).bits == 64, self.inverse, self.transposed),
            *struct.unpack("q", struct.pack("d", self.scale)),
            *(prod(self._batch(leaf)), self.engine.value, self.threads, self.physical.node_local),
            *(len(self.axes), *self.axes, len(self.spectral_grid), *self.spectral_grid),
            *self.physical.layout.words,
        )

    def workspace(self, leaves: Types) -> Types:
        size = _core.fft_workspace_bytes(self.attributes(leaves), self.comm.rank)
        return [Type((size,), np.dtype(np.uint8))]

    def describe(self, leaves: Types) -> str:
        (leaf,) = leaves
        return (
            f"{'real' if self.real else 'complex'} {Type(self._batch(leaf), leaf.dtype)} "
            f"over axes {self.axes} of {self.physical}, scaled by {self.scale:.9g}"
            + (f", spectral_grid={self.spectral_grid}" if self.spectral_grid else "")
        )

    def is_lopsided(self) -> bool:
        layout = self.spectral if self.inverse == self.transposed else self.physical
        return any(0 in lengths for lengths in layout.splits)

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        return run(replace(self, transposed=not self.transposed), cotangents)


@dataclass(frozen=True)
class _Transpose(BoxExchange):
    repeatable: ClassVar[bool] = True  # as a whole `Transform` is


def transform_with_xla(name: str, x: Any, route: Sequence[Stage], real: bool, inverse: bool) -> Any:
    """With NumPy's default norm. JAX knows the derivatives of every step."""
    real_stage = next(stage for stage in route if stage.axes) if real else None
    layout = None
    for stage in reversed(route) if inverse else route:
        source, target = (stage.after, stage.before) if inverse else (stage.before, stage.after)
        if layout is not None:
            (x,) = move_between(layout, source, _Transpose).apply(name, Leaves(x))
        x = _transform_locally(x, stage, stage is real_stage, inverse)
        layout = target
    return x


def _transform_locally(x: Any, stage: Stage, real: bool, inverse: bool) -> Any:
    ndim = stage.before.ndim
    if x.size == 0:  # XLA refuses it; this keeps the result dependent on it
        if real:
            x = x.real if inverse else x.astype(jnp.result_type(x.dtype, np.complex64))
        return x.reshape(*x.shape[:-ndim], *(stage.before if inverse else stage.after).local_shape)
    starts = range(0, len(stage.axes), _MOST_XLA_AXES)
    for start in reversed(starts) if inverse else starts:
        axes = [axis - ndim for axis in reversed(stage.axes[start : start + _MOST_XLA_AXES])]
        if real and start == 0:
            function = jnp.fft.irfftn if inverse else jnp.fft.rfftn
        else:
            function = jnp.fft.ifftn if inverse else jnp.fft.fftn
        x = function(x, [stage.before.shape[axis] for axis in axes], axes)
    return x


@cache
def find_mkl() -> None:
    """The `fft` extra puts oneMKL outside the loader's path."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("mkl") or ():
            if file.name.startswith("libmkl_rt.so"):
                _core.set_mkl_path(str(file.locate()))
