"""Roots, peers, offsets and tags, which may be Python integers or traced ones."""

import operator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmpi._communicator import Communicator
from jaxmpi._jax import core

LARGEST = 2**31 - 1


def known_integer(argument: str, value: Any) -> int | None:
    """The value, or None if it is traced."""
    if type(value) is int:
        return value
    if isinstance(value, core.Tracer):
        if value.shape == () and jnp.issubdtype(value.dtype, jnp.integer):
            return None
    elif not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{argument} is {value!r}; it must be an integer")


def known_rank(argument: str, value: Any, comm: Communicator, hint: str = "") -> int | None:
    rank = known_integer(argument, value)
    if rank is not None and not 0 <= rank < comm.size:
        raise ValueError(f"{argument} is {rank}; it must be a rank from 0 to {comm.size - 1}{hint}")
    return rank


def narrowed(value: Any) -> Any:
    """As int32. What is out of range stays so, and is refused by the core."""
    xp: Any = jnp if isinstance(value, core.Tracer) else np
    value = xp.asarray(value)
    if not np.can_cast(value.dtype, np.int32):
        value = xp.clip(value, max(jnp.iinfo(value.dtype).min, -LARGEST - 1), LARGEST)
    return xp.asarray(value, np.int32)


def control(*values: Any) -> Any:
    """The operand that carries checked integers to the core."""
    if any(isinstance(value, core.Tracer) for value in values):
        return jnp.stack(list(map(narrowed, values)))
    return np.array(values, np.int32)
