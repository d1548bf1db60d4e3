"""Which mesh axes split each axis of an array."""

from collections.abc import Iterable, Sequence
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxmpi import _jax
from jaxmpi._axes import Shape

Names = tuple[Any, ...]  # of mesh axes, the slowest first
Spec = tuple[Names, ...]


class Placement(NamedTuple):
    mesh: AbstractMesh
    spec: Spec
    is_certain: bool


def spec_of(partition: Iterable[Any], ndim: int) -> Spec:
    entries = [() if x is None else x if isinstance(x, tuple) else (x,) for x in partition]
    return (*entries, *[()] * (ndim - len(entries)))


def partition_of(spec: Spec) -> PartitionSpec:
    return PartitionSpec(*(names[0] if len(names) == 1 else names or None for names in spec))


def names_in(spec: Spec) -> Names:
    return tuple(chain.from_iterable(spec))


def only(allowed: Iterable[Any], spec: Spec) -> Spec:
    kept = set(allowed)
    return tuple(tuple(name for name in names if name in kept) for names in spec)


def splitting_axes(mesh: Any) -> Names:
    return tuple(name for name, size in mesh.shape.items() if size > 1)


def grid_of(mesh: Any, spec: Spec) -> Shape:
    return tuple(prod(mesh.shape[name] for name in names) for names in spec)


def carried(spec: Spec, carriers: Sequence[int]) -> Spec:
    """Axis `i` gets the mesh axes of axis `carriers[i]`."""
    return tuple(spec[carrier] for carrier in carriers)


def fitted(mesh: Any, spec: Spec, shape: Shape) -> Spec:
    """JAX's shards are equal, so a mesh axis that does not divide its axis goes to one that it
    does divide, or nowhere."""
    result: list[Names] = [()] * len(spec)

    def place(name: Any, axis: int) -> bool:
        names = (*result[axis], name)
        fits = shape[axis] % grid_of(mesh, (names,))[0] == 0
        if fits:
            result[axis] = names
        return fits

    homeless = [name for axis, names in enumerate(spec) for name in names if not place(name, axis)]
    for name in homeless:
        any(place(name, axis) for axis in range(len(shape)))
    return tuple(result)


def placement_of(array: Any) -> Placement:
    """JAX traces a function on an automatic mesh before it knows how arrays are split. Then we
    take the array to be split like the function's arguments, or else in the order of the mesh."""
    aval = jax.typeof(array)
    if not isinstance(array, _jax.core.Tracer):
        sharding = array.sharding if isinstance(array.sharding, NamedSharding) else aval.sharding
        return Placement(sharding.mesh.abstract_mesh, spec_of(sharding.spec, aval.ndim), True)
    mesh = _jax.get_abstract_mesh() if aval.sharding.mesh.empty else aval.sharding.mesh
    if mesh.manual_axes or not (mesh.empty or set(mesh.auto_axes) & set(splitting_axes(mesh))):
        return Placement(mesh, spec_of(aval.sharding.spec, aval.ndim), True)
    in_order = spec_of(mesh.axis_names[-aval.ndim :], aval.ndim)
    return Placement(mesh, fitted(mesh, _like_arguments(mesh, aval) or in_order, aval.shape), False)


def _like_arguments(mesh: AbstractMesh, aval: Any) -> Spec | None:
    similar = None
    for argument in _jax.arguments_being_traced():
        sharding = getattr(argument, "sharding", None)
        if isinstance(sharding, NamedSharding) and sharding.mesh.shape_tuple == mesh.shape_tuple:
            spec = spec_of(sharding.spec, argument.ndim)[-aval.ndim :]
            if argument.shape[-aval.ndim :] == aval.shape:
                return spec
            if argument.ndim == aval.ndim and any(spec):
                similar = similar or spec
    return similar
