"""Arrays that are split over ranks, and the operations that move their cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import _axes
from jaxmpi._axes import Shape
from jaxmpi._box_exchange import BoxExchange, Kind, block_starts, padded
from jaxmpi._collectives import bcast
from jaxmpi._communicator import Comm, Communicator, resolve
from jaxmpi._core import Layout
from jaxmpi._eager import dispatch
from jaxmpi._integers import known_rank
from jaxmpi._leaves import Leaves, hide_unread
from jaxmpi._reductions import reduce
from jaxmpi._request import Request

Width = int | Sequence[int]


@dataclass(frozen=True, init=False, repr=False)
class Decomposition:
    """Which block of an array of `shape` each rank holds. Making one does not communicate.

    `grid` gives the ranks along each axis, in row-major order; entries of 0 are chosen for you.
    Blocks follow `numpy.array_split`, or `splits`: for each axis, a list of lengths or None.
    With `node_local=False`, its exchanges go through MPI even within a node.

    The methods take pytrees of blocks. Axes before those of the block are batch axes.
    """

    shape: Shape
    grid: Shape
    periodic: tuple[bool, ...]
    comm: Communicator
    node_local: bool
    layout: Layout

    def __init__(
        self,
        shape: Any,
        grid: Any = None,
        *,
        periodic: bool | Sequence[bool] = True,
        splits: Sequence[Any] | None = None,
        comm: Comm = None,
        node_local: bool = True,
    ) -> None:
        comm = resolve(comm)
        shape = _axes.counts("shape", shape)
        if not shape:
            raise ValueError("shape is (); it must have at least one axis")
        periodic = _axes.boundaries(periodic, len(shape))
        lengths = _axes.block_lengths(splits, shape)
        grid = _axes.process_grid(grid, shape, lengths, comm.size)
        vars(self).update(shape=shape, grid=grid, periodic=periodic, comm=comm)
        vars(self).update(node_local=bool(node_local), layout=Layout(shape, grid, lengths))

    @cached_property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def splits(self) -> tuple[Shape, ...]:
        """The lengths of the blocks along each axis."""
        return tuple(map(self.layout.block_lengths, range(self.ndim)))

    @cached_property
    def coordinates(self) -> Shape:
        """This rank's place in the grid."""
        return self.layout.coordinates(self.comm.rank)

    @cached_property
    def local_shape(self) -> Shape:
        return self.layout.block_shape(self.comm.rank)

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """This rank's block is `whole[slices]`."""
        return self.slices_of(self.comm.rank)

    def slices_of(self, rank: int) -> tuple[slice, ...]:
        known_rank("rank", rank, self.comm)
        sides = zip(self.layout.block_start(rank), self.layout.block_shape(rank), strict=True)
        return tuple(slice(start, start + length) for start, length in sides)

    def scatter(self, whole: Any, root: Any = 0) -> Any:
        """This rank's block of the root's array. Elsewhere `whole` is not read, and may be what
        `gather` returned there."""
        known = known_rank("root", root, self.comm)
        if known is None:
            block_starts(Leaves(whole, "whole"), "the whole array", self.shape)
            return jax.tree.map(lambda x: x[..., *self.slices], bcast(whole, root, comm=self.comm))
        whole = whole if known == self.comm.rank else hide_unread(whole)
        return dispatch(self.comm, _scatter, (self, known), whole)

    def gather(self, x: Any, root: Any = 0) -> Any:
        """The whole array on the root. Elsewhere its first decomposed axis has length 0 or, with a
        traced root, it is zeros."""
        known = known_rank("root", root, self.comm)
        if known is None:
            return _gather_to_traced_root(self, x, root)
        return dispatch(self.comm, _gather, (self, known), x)

    def allgather(self, x: Any) -> Any:
        """The whole array, on every rank."""
        return dispatch(self.comm, _allgather, self, x)

    def pad(self, x: Any, width: Width, fill: Any = 0) -> Any:
        """The block with ghost cells, edges and corners included. Those past a wall are `fill`."""
        static = self, _axes.widths(width, self.ndim)
        if type(fill) is int and fill == 0:
            return dispatch(self.comm, _pad, static, x)
        if np.shape(fill) or not isinstance(fill, jax.Array | np.ndarray | np.generic | Number):
            raise ValueError(f"fill is {fill!r}; it must be a scalar")
        return dispatch(self.comm, _pad, static, x, fill)

    def update_halo(self, padded: Any, width: Width) -> Any:
        """`padded` with its ghosts refreshed, in place if nothing else needs the old array. Ghosts
        past a wall are left as they are."""
        return dispatch(self.comm, _update_halo, (self, _axes.widths(width, self.ndim)), padded)

    def start_halo(self, padded: Any, width: Width) -> Request:
        """Starts `update_halo`. Until `wait()` gives the result, `padded` can be read as before."""
        return dispatch(self.comm, _start_halo, (self, _axes.widths(width, self.ndim)), padded)

    def fold_halo(self, padded: Any, width: Width) -> Any:
        """The block, with every ghost added to the cell that it mirrors: the adjoint of `pad`."""
        return dispatch(self.comm, _fold_halo, (self, _axes.widths(width, self.ndim)), padded)

    def unpad(self, padded: Any, width: Width) -> Any:
        """The block without its ghosts. It does not communicate."""
        return dispatch(self.comm, _unpad, (self, _axes.widths(width, self.ndim)), padded)

    def to_global(self, x: Any, mesh: jax.sharding.Mesh | None = None) -> Any:
        """The `jax.Array` whose shards are the ranks' blocks, with no copy. The default mesh has
        the automatic axes "axis0", "axis1" and so on."""
        from jaxmpi._global_arrays import to_global

        return to_global(self, x, mesh)

    def from_global(self, a: Any) -> Any:
        """This rank's block of a `jax.Array`: with no copy if that is its shard."""
        from jaxmpi._global_arrays import from_global

        return from_global(self, a)

    @cached_property
    def _hash(self) -> int:
        return hash((self.layout, self.periodic, self.comm))

    def __hash__(self) -> int:
        return self._hash

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __repr__(self) -> str:
        route = "" if self.node_local else ", node_local=False"
        return f"Decomposition({self.shape}, {_cuts(self)}, periodic={self.periodic}{route})"


def redistribute(x: Any, source: Decomposition, target: Decomposition) -> Any:
    """This rank's block of `target`, from the blocks `x` of `source`. Axes keep their order."""
    for name, value in (("source", source), ("target", target)):
        if not isinstance(value, Decomposition):
            raise TypeError(f"{name} is {value!r}; it must be a Decomposition")
    return dispatch(source.comm, _redistribute, (source, target), x)


def _cuts(d: Decomposition) -> str:
    is_even = d.layout == Layout(d.shape, d.grid, [None] * d.ndim)
    return f"grid={d.grid}" if is_even else f"splits={d.splits}"


def _blocks(d: Decomposition, x: Any) -> Leaves:
    leaves = Leaves(x)
    block_starts(leaves, f"rank {d.comm.rank}'s block", d.local_shape)
    return leaves


def _padded_blocks(d: Decomposition, widths: Shape, x: Any) -> Leaves:
    leaves = Leaves(x, "padded")
    what = f"rank {d.comm.rank}'s block {d.local_shape} with ghosts of width {widths}"
    block_starts(leaves, what, padded(d.local_shape, widths))
    return leaves


def _redistribute(static: tuple[Decomposition, Decomposition], x: Any) -> Any:
    source, target = static
    if source.shape != target.shape:
        raise ValueError(
            f"target has shape {target.shape}; it must have the same shape as source, "
            f"{source.shape}"
        )
    if source.comm is not target.comm:
        raise ValueError(
            f"target is over {target.comm}; it must be over the same communicator as source, "
            f"{source.comm}"
        )
    leaves = _blocks(source, x)
    return leaves.rebuild(move_between(source, target).apply("redistribute", leaves))


def move_between(
    source: Decomposition, target: Decomposition, operation: type[BoxExchange] = BoxExchange
) -> BoxExchange:
    words = f"from {_cuts(source)} to {_cuts(target)}"
    node_local = source.node_local and target.node_local
    return operation(source.comm, Kind.move, source.layout, target.layout, words, node_local)


def _scatter(static: tuple[Decomposition, int], whole: Any) -> Any:
    d, root = static
    gathered, is_root = d.layout.gathered(root), root == d.comm.rank
    leaves = Leaves(whole, "whole", readable=is_root)
    axes = block_starts(leaves, "the whole array", d.shape, gathered.block_shape(d.comm.rank))
    arrays = [
        array if is_root else jax.lax.slice_in_dim(array, 0, 0, axis=axis)
        for array, axis in zip(leaves.arrays, axes, strict=True)
    ]
    words = f"{_cuts(d)} root={root}"
    exchange = BoxExchange(d.comm, Kind.move, gathered, d.layout, words, d.node_local)
    return leaves.rebuild(exchange.apply("Decomposition.scatter", leaves, arrays))


def _gather(static: tuple[Decomposition, int], x: Any) -> Any:
    d, root = static
    leaves, words = _blocks(d, x), f"{_cuts(d)} root={root}"
    exchange = BoxExchange(
        d.comm, Kind.move, d.layout, d.layout.gathered(root), words, d.node_local
    )
    return leaves.rebuild(exchange.apply("Decomposition.gather", leaves))


def _gather_to_traced_root(d: Decomposition, x: Any, root: Any) -> Any:
    reduce(np.False_, "or", root, comm=d.comm)  # checks the root, and that the ranks agree on it
    whole = Leaves(d.allgather(x))
    is_root = root == d.comm.rank
    return whole.rebuild([jax.lax.select(is_root, a, jnp.zeros_like(a)) for a in whole.arrays])


def _allgather(d: Decomposition, x: Any) -> Any:
    leaves, replicated = _blocks(d, x), d.layout.replicated()
    exchange = BoxExchange(d.comm, Kind.replicate, d.layout, replicated, _cuts(d), d.node_local)
    return leaves.rebuild(exchange.apply("Decomposition.allgather", leaves))


def _halo(d: Decomposition, widths: Shape, kind: Kind, backward: bool = False) -> BoxExchange:
    words = f"{_cuts(d)} width={widths} periodic={d.periodic}"
    return BoxExchange(
        d.comm, kind, d.layout, d.layout, words, d.node_local, widths, d.periodic, backward
    )


def _fill_walls(d: Decomposition, widths: Shape, array: Any, fill: Any) -> Any:
    """A rank far from the walls writes empty slabs, so that JAX sees all depend on `fill`."""
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return array
    for axis, (cut, length, width) in enumerate(zip(d.slices, d.shape, widths, strict=True)):
        if d.periodic[axis] and length:
            continue
        place = array.ndim - d.ndim + axis
        before, after = max(width - cut.start, 0), max(cut.stop + width - length, 0)
        for start, thickness in ((0, before), (array.shape[place] - after, after)):
            shape = (*array.shape[:place], thickness, *array.shape[place + 1 :])
            wall = jnp.full(shape, fill, array.dtype)
            array = jax.lax.dynamic_update_slice_in_dim(array, wall, start, place)
    return array


def _pad(static: tuple[Decomposition, Shape], x: Any, fill: Any = None) -> Any:
    leaves = _blocks(static[0], x)
    result = leaves.rebuild(_halo(*static, Kind.pad).apply("pad", leaves))
    if fill is None:
        return result
    return jax.tree.map(lambda array: _fill_walls(*static, array, fill), result)


def _update_halo(static: tuple[Decomposition, Shape], x: Any) -> Any:
    leaves = _padded_blocks(*static, x)
    return leaves.rebuild(_halo(*static, Kind.update_halo).apply("update_halo", leaves))


def _start_halo(static: tuple[Decomposition, Shape], x: Any) -> Request:
    return _halo(*static, Kind.update_halo).begin("start_halo", _padded_blocks(*static, x))


def _fold_halo(static: tuple[Decomposition, Shape], x: Any) -> Any:
    leaves = _padded_blocks(*static, x)
    return leaves.rebuild(_halo(*static, Kind.pad, backward=True).apply("fold_halo", leaves))


def _unpad(static: tuple[Decomposition, Shape], x: Any) -> Any:
    d, widths = static
    inside = [slice(w, w + length) for w, length in zip(widths, d.local_shape, strict=True)]
    leaves = _padded_blocks(d, widths, x)
    blocks = [leaf[..., *inside] for leaf in leaves.originals]
    return jax.tree.unflatten(jax.tree.structure(x), blocks)
