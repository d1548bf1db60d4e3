"""Calls on global arrays, from plain Python or under a trace."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp

from jaxmpi import _jax
from jaxmpi._sealing import jit
from jaxmpi.sharded._specs import Placement, placement_of


def _apply(array: Any, function: Callable[..., Any], placement: Placement, static: Any) -> Any:
    return function(array, placement, *static)


# Inlined under a trace, where a call can then see whether its operand lives on.
_compiled = jit(_apply, static_argnums=(1, 2, 3), inline=_jax.INLINE_WHILE_TRACING)


def dispatch(function: Callable[..., Any], tree: Any, *static: Hashable) -> Any:
    """`function(array, placement, *static)` for each array, compiled once."""

    def apply(leaf: Any) -> Any:
        array = leaf if isinstance(leaf, jax.Array) else jnp.asarray(leaf)
        return _compiled(array, function, placement_of(array), static)

    return jax.tree.map(apply, tree)
