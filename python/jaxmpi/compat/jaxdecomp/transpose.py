"""jaxDecomp's transposes between pencils."""

from dataclasses import dataclass
from typing import Any

from jaxmpi._axes import Shape
from jaxmpi._decomposition import redistribute
from jaxmpi._operation import Type
from jaxmpi.compat.jaxdecomp._constants import check_backend, config
from jaxmpi.compat.jaxdecomp._pencils import LEFT, RIGHT, UNCHANGED, turned, with_batch
from jaxmpi.compat.jaxdecomp._rotation import rotated
from jaxmpi.sharded._blocks import Blocks, find_route
from jaxmpi.sharded._dispatch import dispatch
from jaxmpi.sharded._primitive import GlobalCall, GlobalOperation, bind
from jaxmpi.sharded._specs import Placement, Spec, carried, fitted, names_in

# The two axes that swap their splits.
_SWAP_01, _SWAP_02, _SWAP_12 = (1, 0, 2), (2, 1, 0), (0, 2, 1)


@dataclass(frozen=True)
class _Reshard(GlobalOperation):
    def on_blocks(self, blocks: Blocks, x: Any, source: Spec, target: Spec) -> Any:
        shape = self.source.shape
        start, end = blocks.decomposition(shape, source), blocks.decomposition(shape, target)
        if start and end and source != target and names_in(source) == names_in(target):
            return redistribute(x, start, end)
        for step, _ in find_route(blocks.mesh.abstract_mesh, shape, (source, target))[1:]:
            x, source = blocks.hop(x, shape, source, step), step
        return x


def _transpose(x: Any, placement: Placement, order: Shape, swap: Shape) -> Any:
    """Permuted results always bring the whole axis last, so `order` says which one is freed."""
    before = after = UNCHANGED
    if config.transpose_axis_contiguous:
        # Either way, the exchange then cuts or joins the first axis, whose parts are contiguous.
        before, after = (RIGHT, UNCHANGED) if order == RIGHT else (UNCHANGED, LEFT)
        swap = _SWAP_02
    mesh, spec, is_certain = placement
    spec, exchanged = turned(spec, before), Type(turned(x.shape, before), x.dtype)
    carriers = with_batch(swap, x.ndim)
    specs = (spec, fitted(mesh, carried(spec, carriers), exchanged.shape)) if is_certain else None
    call = GlobalCall(_Reshard(exchanged, exchanged), mesh, carriers, specs)
    return bind(x, rotated(call, before, after) if config.transpose_axis_contiguous else call)


def transposeXtoY(x: Any, backend: str = "jax") -> Any:
    """From pencils along X to pencils along Y."""
    check_backend(backend)
    return dispatch(_transpose, x, RIGHT, _SWAP_12)


def transposeYtoX(x: Any, backend: str = "jax") -> Any:
    """From pencils along Y to pencils along X."""
    check_backend(backend)
    return dispatch(_transpose, x, LEFT, _SWAP_12)


def transposeYtoZ(x: Any, backend: str = "jax") -> Any:
    """From pencils along Y to pencils along Z."""
    check_backend(backend)
    return dispatch(_transpose, x, RIGHT, _SWAP_01)


def transposeZtoY(x: Any, backend: str = "jax") -> Any:
    """From pencils along Z to pencils along Y."""
    check_backend(backend)
    return dispatch(_transpose, x, LEFT, _SWAP_01)


def transposeXtoZ(x: Any, backend: str = "jax") -> Any:
    """From pencils along X to pencils along Z."""
    check_backend(backend)
    return dispatch(_transpose, x, LEFT, _SWAP_02)


def transposeZtoX(x: Any, backend: str = "jax") -> Any:
    """From pencils along Z to pencils along X."""
    check_backend(backend)
    return dispatch(_transpose, x, RIGHT, _SWAP_02)
