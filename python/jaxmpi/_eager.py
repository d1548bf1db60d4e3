"""Calls from plain Python, outside any trace."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import CodeType
from typing import Any

import jax
import numpy as np

from jaxmpi import _core, _places
from jaxmpi._call import Origin
from jaxmpi._communicator import Communicator
from jaxmpi._jax import is_eager
from jaxmpi._operation import Operation
from jaxmpi._primitive import bind
from jaxmpi._sealing import sealed
from jaxmpi._waiting import mark_as_seen

_place_arrays: dict[tuple[CodeType, int], jax.Array] = {}


@dataclass(frozen=True)
class _MarkPlace(Operation):
    """Tells the core which line has called, so that one program serves them all."""

    target = "jaxmpi_place"

    def communicator_name(self) -> int:
        return self.comm.message_name


@functools.lru_cache(maxsize=1024)
def kept_on_device(integers: tuple[int, ...]) -> jax.Array:
    """For eager calls. JAX takes longer to pass a NumPy array than to run a short program."""
    return jax.device_put(np.array(integers, np.int32))


@functools.cache
def _place_array(where: str) -> jax.Array:
    number = _place_array.cache_info().currsize + 1
    _core.name_place(number, where)
    return kept_on_device((number,))


def _compile(comm: Communicator, function: Callable[..., Any], static: Hashable) -> Any:
    def program(place: jax.Array, *arguments: Any) -> Any:
        bind(_MarkPlace(comm), Origin("an eager call"), [], [place])
        return function(static, *arguments)

    _places.boundaries.add(program.__code__)
    program.__name__ = function.__name__.lstrip("_")
    return jax.jit(sealed(program))


def dispatch(
    comm: Communicator, function: Callable[..., Any], static: Hashable, *arguments: Any
) -> Any:
    """`function(static, *arguments)`: as part of the current trace, or else compiled once.

    `comm` keeps the compiled program until it is freed.
    """
    if not is_eager():
        return function(static, *arguments)
    program = comm.eager_programs.get((function, static))
    if program is None:
        program = comm.eager_programs[function, static] = _compile(comm, function, static)
    frame = _places.user_frame(3)
    place = _place_arrays.get((frame.f_code, frame.f_lasti))
    if place is None:
        place = _place_array(str(_places.line_of(frame)))
        _place_arrays[frame.f_code, frame.f_lasti] = place
    try:
        return program(place, *arguments)
    except Exception as error:
        mark_as_seen(error)
        raise
