"""What one device does with its block of a global array, inside `shard_map`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from heapq import heappop, heappush
from itertools import combinations, count, permutations
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, Mesh

from jaxmpi._axes import Shape
from jaxmpi._collectives import alltoall
from jaxmpi._communicator import world
from jaxmpi._decomposition import Decomposition
from jaxmpi._distributed import communicator_along
from jaxmpi.sharded._specs import Names, Spec, grid_of, names_in


@dataclass(frozen=True)
class Blocks:
    """Specs and shapes here are those of a block's last axes; any before them are batch axes."""

    mesh: Mesh
    has_ranks: bool  # each device is a rank's only one, and jaxmpi carries out the exchange

    @property
    def threads(self) -> int:
        """Each device's share of this rank's cores."""
        return max(world.node.cores // (1 if self.mesh.empty else len(self.mesh.local_devices)), 1)

    def decomposition(self, shape: Shape, spec: Spec, **options: Any) -> Decomposition | None:
        """None where the exchange is XLA's, or there is none."""
        if not (self.has_ranks and any(spec)):
            return None
        comm = communicator_along(self.mesh, names_in(spec))
        return Decomposition(shape, grid_of(self.mesh, spec), comm=comm, **options)

    def hop(self, x: Any, shape: Shape, source: Spec, target: Spec) -> Any:
        """One all-to-all. Each axis may lose its fastest mesh axes or gain some, not both. An axis
        that they do not divide is padded until they leave it."""
        first = x.ndim - len(shape)
        gained = [new[len(old) :] for old, new in zip(source, target, strict=True)]
        stacked: list[Any] = []  # the mesh axes that x's leading axes stand for
        for axis, names in enumerate(gained, first):
            for name in names:
                x = _split_off(x, len(stacked) + axis, self.mesh.shape[name], len(stacked))
                stacked.append(name)
        x = self._all_to_all(x, tuple(stacked))
        for axis, (old, new) in enumerate(zip(source, target, strict=True)):
            for kept in reversed(range(len(new), len(old))):
                place = stacked.index(old[kept])
                stacked.pop(place)
                length = _block_length(self.mesh, shape[axis], old[:kept])
                x = _join(x, place, len(stacked) + first + axis, length)
        return x

    def _all_to_all(self, x: Any, names: Names) -> Any:
        rows = jax.lax.collapse(x, 0, len(names))
        if self.has_ranks:
            return alltoall(rows, comm=communicator_along(self.mesh, names)).reshape(x.shape)
        return jax.lax.all_to_all(rows, names, 0, 0, tiled=True).reshape(x.shape)


def resized(x: Any, axis: int, length: int) -> Any:
    """Cut short, or padded with zeros."""
    if length <= x.shape[axis]:
        return jax.lax.slice_in_dim(x, 0, length, axis=axis)
    widths = [(0, 0)] * x.ndim
    widths[axis] = 0, length - x.shape[axis]
    return jnp.pad(x, widths)


def _split_off(x: Any, axis: int, parts: int, destination: int) -> Any:
    length = -(-x.shape[axis] // parts)
    shape = *x.shape[:axis], parts, length, *x.shape[axis + 1 :]
    return jnp.moveaxis(resized(x, axis, parts * length).reshape(shape), axis, destination)


def _join(x: Any, origin: int, axis: int, length: int) -> Any:
    return resized(jax.lax.collapse(jnp.moveaxis(x, origin, axis), axis, axis + 2), axis, length)


def _block_length(mesh: Any, length: int, names: Names) -> int:
    return -(-length // grid_of(mesh, (names,))[0])


def _hops_from(spec: Spec, target: Spec) -> Iterator[Spec]:
    if all(a[: len(b)] == b[: len(a)] for a, b in zip(spec, target, strict=True)):
        yield target
    for host in range(len(spec)):
        others = [axis for axis, names in enumerate(spec) if names and axis != host]
        for emptied in (c for n in range(len(others)) for c in combinations(others, n + 1)):
            rest = tuple(() if axis in emptied else names for axis, names in enumerate(spec))
            for moved in permutations(names_in(tuple(spec[axis] for axis in emptied))):
                yield *rest[:host], rest[host] + moved, *rest[host + 1 :]


@cache
def find_route(
    mesh: AbstractMesh, shape: Shape, ends: tuple[Spec, Spec], axes: Shape = (), first: int = -1
) -> tuple[tuple[Spec, Shape], ...]:
    """The cheapest hops between two specs on which each of `axes` is whole at some time, starting
    with `first`. With each spec come the axes whose time it is."""
    source, target = ends
    order = count()
    queue: list[tuple[int, int, Spec, Shape, Any]] = [(0, next(order), source, axes, ())]
    seen = set()
    while True:
        cost, _, spec, pending, route = heappop(queue)
        may_start = first not in pending or not spec[first]
        whole = tuple(axis for axis in pending if may_start and not spec[axis])
        pending = tuple(axis for axis in pending if axis not in whole)
        route = (*route, (spec, whole))
        if spec == target and not pending:
            return route
        if (spec, pending) not in seen:
            seen.add((spec, pending))
            for step in _hops_from(spec, target):
                cells = prod(map(_block_length, [mesh] * len(shape), shape, step))
                heappush(queue, (cost + cells + 1, next(order), step, pending, route))
