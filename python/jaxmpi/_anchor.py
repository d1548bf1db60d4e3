"""An empty array that depends on others without reading them.

JAX skips an operation's derivative, or its batching, when no operand is affected, but the other
ranks may be waiting for it. An anchor as an extra operand passes that state on at no cost.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi._jax import ad, ad_util, batching, core, mlir

EMPTY = np.zeros(0, np.float32)

_anchor_p = core.Primitive("jaxmpi_anchor")


def anchors_for(arrays: Sequence[Any]) -> list[Any]:
    """One anchor, or none if no array is being traced."""
    tracers = [array for array in arrays if isinstance(array, core.Tracer)]
    return [_anchor_p.bind(*tracers)] if tracers else []


def is_anchor(eqn: Any) -> bool:
    return eqn.primitive is _anchor_p


def _jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    present = [tangent for tangent in tangents if not isinstance(tangent, ad_util.Zero)]
    return _anchor_p.bind(*primals), _anchor_p.bind(*present)


def _transpose(_cotangent: Any, *operands: Any) -> list[None]:
    return [None] * len(operands)


def _batch(operands: Sequence[Any], axes: Sequence[int | None]) -> tuple[Any, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    return jax.lax.broadcast(_anchor_p.bind(*operands), (size,)), 0


_anchor_p.def_impl(lambda *_: EMPTY)
_anchor_p.def_abstract_eval(lambda *_: jax.typeof(EMPTY))
ad.primitive_jvps[_anchor_p] = _jvp
ad.primitive_transposes[_anchor_p] = _transpose
batching.primitive_batchers[_anchor_p] = _batch
mlir.register_lowering(_anchor_p, mlir.lower_fun(lambda *_: jnp.asarray(EMPTY), False))
