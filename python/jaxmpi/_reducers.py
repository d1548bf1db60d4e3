"""The values of `op=`, and the dtypes that each takes and gives."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import _core
from jaxmpi._mpi import MPI
from jaxmpi._names import stable_name


class Reducer(NamedTuple):
    name: str
    reduction: str  # one of `_core.REDUCTIONS`
    logical: bool = False  # numbers count as true or false
    user_defined: int = 0  # the name under which the core knows an MPI.Op


_BY_NAME = {name: Reducer(name, name) for name in _core.REDUCTIONS}
_BY_NAME["mean"] = Reducer("mean", "sum")
SUM = _BY_NAME["sum"]

_BY_HANDLE = {
    MPI.SUM.handle: SUM,
    MPI.PROD.handle: _BY_NAME["prod"],
    MPI.MAX.handle: _BY_NAME["max"],
    MPI.MIN.handle: _BY_NAME["min"],
    MPI.BAND.handle: _BY_NAME["and"],
    MPI.BOR.handle: _BY_NAME["or"],
    MPI.BXOR.handle: _BY_NAME["xor"],
    MPI.LAND.handle: Reducer("logical and", "and", logical=True),
    MPI.LOR.handle: Reducer("logical or", "or", logical=True),
    MPI.LXOR.handle: Reducer("logical xor", "xor", logical=True),
}
# Keeping each object keeps its id, and the place from which the core reads its handle.
_USER_DEFINED: dict[int, tuple[MPI.Op, Reducer]] = {}


def _user_defined(op: MPI.Op) -> Reducer:
    if id(op) not in _USER_DEFINED:
        name = stable_name("MPI.Op", len(_USER_DEFINED))
        _core.add_user_operator(name, MPI._addressof(op))
        _USER_DEFINED[id(op)] = op, Reducer("a user-defined MPI.Op", "sum", user_defined=name)
    return _USER_DEFINED[id(op)][1]


def reducer_for(op: str | MPI.Op) -> Reducer:
    if isinstance(op, str):
        if reducer := _BY_NAME.get(op) or _BY_NAME.get(op.lower()):
            return reducer
    elif isinstance(op, MPI.Op) and op:
        if reducer := _BY_HANDLE.get(op.handle):
            return reducer
        if not op.is_predefined:
            return _user_defined(op)
    error = ValueError if isinstance(op, str | MPI.Op) else TypeError
    names = ", ".join(map(repr, _BY_NAME))
    raise error(f"op is {op!r}; it must be {names}, MPI's twin of one, or made by MPI.Op.Create")


def _refusal(reducer: Reducer, dtype: Any) -> str | None:
    if not (jnp.issubdtype(dtype, jnp.number) or dtype == np.bool_):
        return "only numbers and booleans can be reduced"
    if reducer.user_defined:
        is_numpys = issubclass(dtype.type, np.number | np.bool_) and dtype != np.float16
        return None if is_numpys else "MPI has no such datatype; convert it to float32"
    if reducer.logical:
        return None
    if reducer.name in ("max", "min") and jnp.issubdtype(dtype, jnp.complexfloating):
        return "complex numbers have no order; reduce their abs() or .real"
    if reducer.name in ("and", "or", "xor") and jnp.issubdtype(dtype, jnp.inexact):
        return "it takes integers or booleans"
    return None


def prepared(reducer: Reducer, name: str, original: Any, carried: Any) -> Any:
    """A leaf in the dtype that it is reduced in. Promotion follows `jnp.sum` and `jnp.mean`."""
    if original.dtype == jax.dtypes.float0:
        return carried
    if reason := _refusal(reducer, original.dtype):
        raise TypeError(f"{name} has dtype {original.dtype}, and op is {reducer.name!r}: {reason}")
    if reducer.logical:
        return carried != 0
    if reducer.name == "mean" and not jnp.issubdtype(carried.dtype, jnp.inexact):
        return carried.astype(np.float64 if carried.dtype.itemsize == 8 else np.float32)
    if reducer.name in ("sum", "prod") and carried.dtype == np.bool_:
        return carried.astype(np.int32)
    return carried
