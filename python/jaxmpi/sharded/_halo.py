"""Ghost cells around each shard of a global array."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from jaxmpi import _axes
from jaxmpi._axes import Shape
from jaxmpi._box_exchange import padded
from jaxmpi._operation import Type
from jaxmpi.sharded._blocks import Blocks
from jaxmpi.sharded._primitive import GlobalCall, GlobalOperation, bind
from jaxmpi.sharded._specs import Placement, Spec, grid_of, names_in, partition_of, spec_of


class _Strip(NamedTuple):
    cells: Any
    start: int
    axis: int


def _write(x: Any, strips: list[_Strip]) -> Any:
    for cells, start, axis in strips:
        x = jax.lax.dynamic_update_slice_in_dim(x, cells, start, x.ndim + axis)
    return x


def _read(x: Any, strips: list[_Strip], axis: int, start: int, size: int) -> Any:
    """A slice of `x`, as it would be with these strips along other axes written."""
    parts = [strip._replace(cells=_cut(strip.cells, start, size, axis)) for strip in strips]
    return _write(_cut(x, start, size, axis), parts)


@dataclass(frozen=True)
class Ghosts:
    """The methods of a `Decomposition`, on XLA's collectives."""

    blocks: Blocks
    spec: Spec
    block: Shape
    periodic: tuple[bool, ...]

    def unpad(self, x: Any, widths: Shape) -> Any:
        return x[..., *(slice(w, w + n) for w, n in zip(widths, self.block, strict=True))]

    def pad(self, x: Any, widths: Shape) -> Any:
        batch = [(0, 0)] * (x.ndim - len(widths))
        return self.update_halo(jnp.pad(x, batch + [(w, w) for w in widths]), widths)

    def fold_halo(self, x: Any, widths: Shape) -> Any:
        like = jax.ShapeDtypeStruct((*x.shape[: -len(widths)], *self.block), x.dtype)
        return jax.linear_transpose(partial(self.pad, widths=widths), like)(x)[0]

    def update_halo(self, x: Any, widths: Shape) -> Any:
        """Axis by axis, so that later strips carry the corners. All are written at the end: XLA
        would copy the block each time that a strip was read from it between two writes."""
        inside = self._inside(widths)
        written: list[_Strip] = []
        for axis, (width, length) in enumerate(zip(widths, self.block, strict=True)):
            if not (width and length):
                continue
            place = axis - len(widths)
            read = partial(_read, x, list(written), place)
            for start, strip in self._strips(read, axis, width):
                if inside:
                    size = strip.shape[place]
                    masks = (_cut(mask, start, size, place) for mask in inside)
                    strip = jnp.where(reduce(jnp.logical_and, masks), strip, read(start, size))
                written.append(_Strip(strip, start, place))
        return _write(x, written)

    def clear_walls(self, x: Any, widths: Shape) -> Any:
        inside = self._inside(widths)
        return jnp.where(reduce(jnp.logical_and, inside), x, jnp.zeros_like(x)) if inside else x

    def _strips(
        self, read: Callable[[int, int], Any], axis: int, width: int
    ) -> list[tuple[int, Any]]:
        """Where each starts, and its cells. A wide halo reaches past the nearest neighbour."""
        length, strips = self.block[axis], []
        for distance, reached in enumerate(range(0, width, length), 1):
            size = min(length, width - reached)
            first, last = read(width, size), read(width + length - size, size)
            strips.append((width - reached - size, self._shift(last, axis, distance)))
            strips.append((width + length + reached, self._shift(first, axis, -distance)))
        return strips

    def _shift(self, x: Any, axis: int, offset: int) -> Any:
        n = grid_of(self.blocks.mesh, self.spec)[axis]
        if offset % n == 0:
            return x
        names = self.spec[axis]
        # Given axes in another order than the mesh's, ppermute would sort them.
        in_mesh = tuple(name for name in self.blocks.mesh.axis_names if name in names)
        numbers = np.arange(n).reshape([self.blocks.mesh.shape[name] for name in in_mesh])
        ring = numbers.transpose([in_mesh.index(name) for name in names]).ravel()
        return jax.lax.ppermute(x, in_mesh, list(zip(ring, np.roll(ring, -offset), strict=True)))

    def _inside(self, widths: Shape) -> list[Any]:
        """For each axis with walls, which cells of the padded block lie between them."""
        masks = []
        for axis, parts in enumerate(grid_of(self.blocks.mesh, self.spec)):
            width, length = widths[axis], self.block[axis]
            if width and not self.periodic[axis]:
                index = jax.lax.axis_index(self.spec[axis]) if parts > 1 else 0
                cells = index * length + jnp.arange(-width, length + width)
                shape = [-1 if other == axis else 1 for other in range(len(widths))]
                masks.append(((cells >= 0) & (cells < parts * length)).reshape(shape))
        return masks


def _cut(x: Any, start: int, size: int, axis: int) -> Any:
    return x if x.shape[axis] == 1 else jax.lax.slice_in_dim(x, start, start + size, axis=axis)


@dataclass(frozen=True)
class GlobalHalo(GlobalOperation):
    method: str  # of `Decomposition`
    block: Shape
    widths: Shape
    periodic: tuple[bool, ...]
    clears_walls: bool

    def on_blocks(self, blocks: Blocks, x: Any, source: Spec, target: Spec) -> Any:
        ghosts = Ghosts(blocks, source, self.block, self.periodic)
        grid = grid_of(blocks.mesh, source)
        shape = tuple(n * parts for n, parts in zip(self.block, grid, strict=True))
        d = blocks.decomposition(shape, source, periodic=self.periodic)
        y = getattr(d or ghosts, self.method)(x, self.widths)
        return ghosts.clear_walls(y, self.widths) if self.clears_walls else y


def exchange(
    a: Any,
    placement: Placement,
    method: str,
    width: int | Shape,
    periodic: bool | tuple[bool, ...],
    partition: PartitionSpec | None,
    clears_walls: bool = False,
) -> Any:
    mesh, spec, is_certain = placement
    if partition is not None:
        spec, is_certain = spec_of(partition, a.ndim), True
        if len(spec) > a.ndim or not set(names_in(spec)) <= set(mesh.axis_names):
            raise ValueError(
                f"spec is {partition}; it must name axes of the mesh, {mesh.axis_names}, and have "
                f"at most {a.ndim} entries"
            )
    ndim = max((len(x) for x in (width, periodic) if isinstance(x, tuple)), default=a.ndim)
    if not 0 < ndim <= a.ndim:
        raise ValueError(f"a has shape {a.shape}; it must have {max(ndim, 1)} axes or more")
    batch = a.ndim - ndim
    widths = (0,) * batch + _axes.widths(width, ndim)
    boundaries = (True,) * batch + _axes.boundaries(periodic, ndim)

    grid = grid_of(mesh, spec)
    shard = tuple(n // parts for n, parts in zip(a.shape, grid, strict=True))
    block = shard if method == "pad" else padded(shard, tuple(-w for w in widths))
    if min(block) < 0 or any(n % parts for n, parts in zip(a.shape, grid, strict=True)):
        raise ValueError(
            f"a has shape {a.shape}; it must be {grid} equal shards"
            + ("" if method == "pad" else f", each with ghosts of width {widths} on both sides")
        )
    result = padded(block, widths) if method in ("pad", "update_halo") else block
    target = Type(tuple(n * parts for n, parts in zip(result, grid, strict=True)), a.dtype)
    halo = GlobalHalo(Type.of(a), target, method, block, widths, boundaries, clears_walls)
    assumption = "" if is_certain else _ASSUMPTION.replace("{assumed}", str(partition_of(spec)))
    return bind(a, GlobalCall(halo, mesh, tuple(range(a.ndim)), (spec, spec), assumption))


_ASSUMPTION = (
    "jaxmpi: ghost cells were laid out for shards by {assumed}, but the array turns out to be "
    "split by {actual}. On an automatic mesh JAX tells that only after tracing; give it as spec= "
    "to the call of jm.sharded, or use a mesh with explicit axes"
)
