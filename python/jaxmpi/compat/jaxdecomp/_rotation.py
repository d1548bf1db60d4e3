"""jaxDecomp's results have their last three axes rotated, which XLA does slowly on the CPU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import jax
import jax.numpy as jnp

from jaxmpi import _core
from jaxmpi._axes import Shape
from jaxmpi._distributed import alone
from jaxmpi._operation import Operation, Type, Types
from jaxmpi.compat.jaxdecomp._pencils import LEFT, RIGHT, UNCHANGED, turned, with_batch
from jaxmpi.sharded._blocks import Blocks
from jaxmpi.sharded._local import run_locally
from jaxmpi.sharded._primitive import GlobalCall, GlobalOperation
from jaxmpi.sharded._specs import Spec

_OPPOSITES: dict[Shape, Shape] = {UNCHANGED: UNCHANGED, LEFT: RIGHT, RIGHT: LEFT}


def _turned_type(type_: Type, order: Shape) -> Type:
    return Type(turned(type_.shape, order), type_.dtype)


@dataclass(frozen=True)
class _BlockRotation(Operation):
    """Transposes the matrices whose rows are the axes that go to the end."""

    order: Shape
    threads: int

    def results(self, leaves: Types) -> Types:
        return [_turned_type(leaves[0], self.order)]

    def attributes(self, leaves: Types) -> Sequence[int]:
        shape, cut = leaves[0].shape, self.order[0] - 3
        return prod(shape[:-3]), prod(shape[-3:cut]), prod(shape[cut:]), self.threads


def _rotate(blocks: Blocks, x: Any, order: Shape) -> Any:
    if order == UNCHANGED or jax.default_backend() != "cpu" or x.dtype.name not in _core.DTYPES:
        return jnp.transpose(x, with_batch(order, x.ndim))
    rotation = _BlockRotation(alone(), order, blocks.threads)
    return run_locally(
        "jaxmpi_local_transpose", rotation, replace(rotation, order=_OPPOSITES[order]), x
    )


@dataclass(frozen=True)
class _Rotated(GlobalOperation):
    inner: GlobalOperation
    before: Shape
    after: Shape

    def on_blocks(self, blocks: Blocks, x: Any, source: Spec, target: Spec) -> Any:
        specs = turned(source, self.before), turned(target, _OPPOSITES[self.after])
        y = self.inner.on_blocks(blocks, _rotate(blocks, x, self.before), *specs)
        return _rotate(blocks, y, self.after)


def rotated(call: GlobalCall, before: Shape, after: Shape) -> GlobalCall:
    """`call`, with one rotation of the operand before it and one of the result after it."""
    inner, undone = call.operation, _OPPOSITES[before]
    types = _turned_type(inner.source, undone), _turned_type(inner.target, after)
    axes = turned(range(len(call.carriers)), before)
    return replace(
        call,
        operation=_Rotated(*types, inner, before, after),
        carriers=tuple(axes[carrier] for carrier in turned(call.carriers, after)),
        specs=call.specs and (turned(call.specs[0], undone), turned(call.specs[1], after)),
    )
