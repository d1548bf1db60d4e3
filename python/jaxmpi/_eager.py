"""Calls from plain Python, outside any trace."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax

from jaxmpi._communicator import Communicator
from jaxmpi._jax import core
from jaxmpi._sealing import sealed

_is_eager = core.trace_state_clean


def call_eagerly(
    comm: Communicator, function: Callable[..., Any], static: Hashable, *arguments: Any
) -> Any:
    """`function(static, *arguments)` as a sealed program, which `comm` keeps until it is freed."""
    program = comm.eager_programs.get((function, static))
    if program is None:
        bound = partial(function, static)
        bound.__name__ = function.__name__.lstrip("_")  # type: ignore[attr-defined]
        program = comm.eager_programs[function, static] = jax.jit(sealed(bound))
    return program(*arguments)


def dispatch(
    comm: Communicator, function: Callable[..., Any], static: Hashable, *arguments: Any
) -> Any:
    """`function(static, *arguments)`: as part of the current trace, or else compiled once."""
    if _is_eager():
        return call_eagerly(comm, function, static, *arguments)
    return function(static, *arguments)
