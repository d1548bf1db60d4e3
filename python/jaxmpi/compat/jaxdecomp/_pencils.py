"""How jaxDecomp lays out a field and its modes. A field's axes are an array's last three."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.lax import FftType
from jax.sharding import NamedSharding, PartitionSpec

from jaxmpi._axes import Shape
from jaxmpi.compat.jaxdecomp._constants import Decomposition, config
from jaxmpi.sharded._specs import Placement, Spec, carried, fitted, spec_of

UNCHANGED, LEFT, RIGHT = (0, 1, 2), (1, 2, 0), (2, 0, 1)

# For each axis of the modes, before they are permuted, the axis of the field whose split it takes.
_CARRIERS = {
    Decomposition.SLAB_XY: (2, 1, 0),
    Decomposition.SLAB_YZ: (0, 2, 1),
    Decomposition.PENCILS: RIGHT,
    Decomposition.NO_DECOMP: RIGHT,
}


def pencil_type_of(mesh: Any) -> Decomposition:
    rows, columns = (*mesh.axis_sizes[-2:], 1, 1)[:2]
    if rows > 1:
        return Decomposition.PENCILS if columns > 1 else Decomposition.SLAB_XY
    return Decomposition.SLAB_YZ if columns > 1 else Decomposition.NO_DECOMP


def fft_carriers(pencil_type: Decomposition, inverse: bool) -> Shape:
    carriers = _CARRIERS[pencil_type]
    return tuple(np.argsort(carriers).tolist()) if inverse else carriers


def with_batch(order: Shape, ndim: int) -> Shape:
    if ndim < 3:
        raise ValueError(f"the array has {ndim} axes; it must have 3, after any batch axes")
    return (*range(ndim - 3), *(axis + ndim - 3 for axis in order))


def turned(entries: Sequence[Any], order: Shape) -> tuple[Any, ...]:
    """A shape or a spec, with its last three entries in this order."""
    return carried(tuple(entries), with_batch(order, len(entries)))


def settled(a: Any, placement: Placement, carriers: Shape = UNCHANGED) -> Placement:
    """Where tracing cannot tell, a field is split along the mesh's last two axes, in order."""
    if placement.is_certain:
        return placement
    mesh = placement.mesh
    spec: Spec = ((),) * (a.ndim - 3) + carried(spec_of(mesh.axis_names[-2:], 3), carriers)
    return placement._replace(spec=fitted(mesh, spec, a.shape))


def get_output_specs(
    fft_type: FftType, pencil_type: Decomposition, spec: Any, backend: str = "JAX"
) -> tuple[Any, ...]:
    """The three entries of the PartitionSpec of a transform's result, from its operand's."""
    entries = (*spec, None, None, None)[:3]
    inverse = fft_type in (FftType.IFFT, FftType.IRFFT)
    order = fft_carriers(pencil_type, inverse)
    if config.transpose_axis_contiguous:
        order = tuple(RIGHT[i] for i in order) if inverse else tuple(order[i] for i in LEFT)
    return tuple(entries[axis] for axis in order)


def get_fft_output_sharding(fft_sharding: NamedSharding) -> NamedSharding:
    """That of `pfft3d` of an array with this one."""
    mesh, spec = fft_sharding.mesh, tuple(fft_sharding.spec)
    first = mesh.axis_names[-2:][0] if mesh.axis_names else None
    has_batch = len(spec) > 3 or (first is not None and spec[1:2] == (first,))
    field = get_output_specs(FftType.FFT, pencil_type_of(mesh), spec[has_batch:])
    return NamedSharding(mesh, PartitionSpec(*spec[:has_batch], *field))


def validate_spec_matches_mesh(spec: Any, mesh: Any) -> None:
    """Raises unless `spec` names the mesh's axes in order, or None for one of size 1."""
    names = (*mesh.axis_names, None, None, None)[:3]
    for entry, name in zip((*spec, None, None, None), names, strict=False):
        if entry != name and not (entry is None and mesh.shape[name] == 1):
            raise ValueError(f"spec {spec} does not match the mesh's axes, {mesh.axis_names}")
