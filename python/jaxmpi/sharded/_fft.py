"""FFTs of global arrays."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmpi._axes import Shape
from jaxmpi._decomposition import Decomposition
from jaxmpi._distributed import alone
from jaxmpi._fft import FFT, as_operand, checked_axes, checked_norm
from jaxmpi._operation import Type
from jaxmpi.sharded._blocks import Blocks, find_route, resized
from jaxmpi.sharded._local import run_locally
from jaxmpi.sharded._primitive import GlobalCall, GlobalOperation, bind
from jaxmpi.sharded._specs import (
    Placement,
    Spec,
    carried,
    fitted,
    grid_of,
    names_in,
)


@dataclass(frozen=True)
class GlobalFFT(GlobalOperation):
    axes: Shape
    lengths: Shape  # of all axes in physical space, once they are cut short or padded
    real: bool
    inverse: bool
    norm: str | None

    @property
    def modes(self) -> Shape:
        return _modes(self.lengths, self.axes, self.real)

    def on_blocks(self, blocks: Blocks, x: Any, source: Spec, target: Spec) -> Any:
        physical, spectral = (target, source) if self.inverse else (source, target)
        d = blocks.decomposition(self.lengths, physical)
        is_resized = self.source.shape != (self.modes if self.inverse else self.lengths)
        if d is None or is_resized or names_in(source) != names_in(target):
            return self._in_hops(blocks, x, (physical, spectral))
        grid = grid_of(blocks.mesh, spectral)
        fft = FFT(d, self.real, self.norm, self.axes, spectral_grid=grid)
        return fft.inverse(x) if self.inverse else fft.forward(x)

    def _in_hops(self, blocks: Blocks, x: Any, ends: tuple[Spec, Spec]) -> Any:
        real_axis = self.axes[-1] if self.real else -1
        route = find_route(blocks.mesh.abstract_mesh, self.modes, ends, self.axes, real_axis)
        shape, spec = list(self.source.shape), ends[self.inverse]
        for step, axes in route[::-1] if self.inverse else route:
            if step != spec:
                x, spec = blocks.hop(x, tuple(shape), spec, step), step
            for axis in axes:
                x = resized(x, axis - len(shape) + x.ndim, self._entering(axis))
                shape[axis] = self.target.shape[axis]
            if axes:
                x = self._transform_whole_axes(blocks, x, axes, real_axis in axes)
        return x

    def _entering(self, axis: int) -> int:
        return (self.modes if self.inverse else self.lengths)[axis]

    def _transform_whole_axes(self, blocks: Blocks, x: Any, axes: Shape, real: bool) -> Any:
        block = x.shape[-len(self.lengths) :]
        shape = [self.lengths[axis] if axis in axes else n for axis, n in enumerate(block)]
        fft = FFT(Decomposition(shape, comm=alone()), real, self.norm, axes)
        operation = fft.operation(self.inverse)
        if operation is None:
            return fft.inverse(x) if self.inverse else fft.forward(x)
        operation = replace(operation, threads=min(operation.threads, blocks.threads))
        return run_locally("jaxmpi_local_fft", operation, replace(operation, transposed=True), x)


def _modes(lengths: Shape, axes: Shape, real: bool) -> Shape:
    return tuple(n // 2 + 1 if real and axis == axes[-1] else n for axis, n in enumerate(lengths))


def describe(
    a: Any, s: Shape | None, axes: Shape | None, norm: str | None, real: bool, inverse: bool
) -> GlobalFFT:
    """From the arguments of `jax.numpy.fft`, for an array that `as_operand` has converted."""
    checked_norm(norm)
    if s is not None and axes is None:
        axes = tuple(range(-len(s), 0))
    axes = checked_axes(axes, a.shape)
    lengths = list(a.shape)
    if real and inverse:
        lengths[axes[-1]] = 2 * (lengths[axes[-1]] - 1)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s is {s}; it must have a length for each of the axes {axes}")
    for axis, length in zip(axes, s or (), strict=False):
        lengths[axis] = length
    shape = tuple(lengths)
    checked_axes(axes, shape)
    if inverse:
        target = Type(shape, np.finfo(a.dtype).dtype if real else a.dtype)
    else:
        target = Type(_modes(shape, axes, real), np.result_type(a.dtype, np.complex64))
    return GlobalFFT(Type.of(a), target, axes, shape, real, inverse, norm)


def call_of(fft: GlobalFFT, placement: Placement, *choices: Shape) -> GlobalCall:
    """`choices` are carriers: the first with which the shards of the result are equal is used."""
    mesh, spec, is_certain = placement
    for carriers in choices:
        wanted = carried(spec, carriers)
        target = fitted(mesh, wanted, fft.target.shape)
        if target == wanted:
            break
    if len(spec) == 1:  # its mesh axes have no other axis to go to
        specs: tuple[Spec, Spec] | None = spec, ((),)
    else:
        specs = (spec, target) if is_certain or target != wanted else None
    return GlobalCall(fft, mesh, carriers, specs)


def bind_fft(a: Any, call: GlobalCall) -> Any:
    return bind(a, call) if a.size else jnp.zeros(*call.operation.target)


def transform(
    a: Any,
    placement: Placement,
    s: Shape | None,
    axes: Shape | None,
    norm: str | None,
    real: bool,
    inverse: bool,
) -> Any:
    if () in (axes, s, a.shape) and not (axes or s):
        return a
    if real and not inverse and jnp.iscomplexobj(a):
        raise ValueError(f"a has dtype {a.dtype}; rfftn needs real numbers")
    a = as_operand(real and not inverse, "a", a)
    fft = describe(a, s, axes, norm, real, inverse)
    kept, swapped = list(range(a.ndim)), list(range(a.ndim))
    grid = grid_of(placement.mesh, placement.spec)
    pair = sorted(fft.axes[:-1] if real else fft.axes)[:2]
    # Slabs need one exchange if they may end along another axis. Pencils need two anyway.
    if len(pair) == 2 and sum(grid[axis] > 1 for axis in fft.axes) <= 1:
        swapped[pair[0]], swapped[pair[1]] = pair[::-1]
    return bind_fft(a, call_of(fft, placement, tuple(swapped), tuple(kept)))
