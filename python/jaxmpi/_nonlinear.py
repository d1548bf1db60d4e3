"""Derivatives of the reductions that are not linear: max, min and prod."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi._call import Origin
from jaxmpi._collective import Collective, Kind, mirrored
from jaxmpi._operation import Arrays, Operation
from jaxmpi._primitive import bind
from jaxmpi._reducers import SUM, Reducer

COMBINE = {"max": jnp.maximum, "min": jnp.minimum, "prod": jnp.multiply}


def needs_own_derivative(reducer: Reducer, arrays: Arrays) -> bool:
    return reducer.name in COMBINE and any(jnp.issubdtype(x.dtype, jnp.inexact) for x in arrays)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def reduce_nonlinearly(
    operation: Collective, origin: Origin, leaves: Arrays, controls: Arrays
) -> Arrays:
    return bind(operation, origin, leaves, controls)


def _run(origin: Origin, operation: Operation, leaves: Arrays, *controls: Any) -> Arrays:
    return bind(operation, origin, leaves, controls)


def _shares_of_extreme(operation: Collective, origin: Origin, leaves: Arrays) -> Arrays:
    """Ranks that tie share the derivative equally, as elements do in `jnp.max`."""
    leaves = jax.lax.stop_gradient(leaves)
    everywhere = replace(operation, kind=Kind.allreduce)
    extremes = bind(everywhere, origin, leaves)
    wins = [
        ((x == y) | jnp.isnan(x)).astype(np.int32) for x, y in zip(leaves, extremes, strict=True)
    ]
    winners = bind(replace(everywhere, reducer=SUM), origin, wins)
    return [
        won.astype(x.dtype) / count.astype(x.dtype)
        for x, won, count in zip(leaves, wins, winners, strict=True)
    ]


def _product_of_others(operation: Collective, origin: Origin, leaves: Arrays) -> Arrays:
    """Without a division, so that zeros are no special case."""
    before = partial(reduce_nonlinearly, replace(operation, kind=Kind.exclusive_scan), origin)
    mirror = partial(mirrored, partial(_run, origin), operation)
    return list(map(jnp.multiply, before(leaves, ()), mirror(before(mirror(leaves), ()))))


def _scan_by_shifts(operation: Collective, origin: Origin, leaves: Arrays) -> Arrays:
    """The same scan in a logarithmic number of steps that JAX can differentiate."""

    def from_below(values: Arrays, offset: int) -> Arrays:
        shift = Collective(operation.comm, Kind.open_shift)
        return bind(shift, origin, values, [np.array([offset], np.int32)])

    for step in range((operation.comm.size - 1).bit_length()):
        earlier = from_below(leaves, 1 << step)
        if operation.comm.rank >= 1 << step:
            leaves = list(map(COMBINE[operation.reducer.name], earlier, leaves))
    return from_below(leaves, 1) if operation.kind == Kind.exclusive_scan else leaves


@reduce_nonlinearly.defjvp
def _jvp(
    operation: Collective, origin: Origin, primals: Arrays, tangents: Arrays
) -> tuple[Arrays, Arrays]:
    leaves, controls = primals
    results = reduce_nonlinearly(operation, origin, leaves, controls)
    inexact = [index for index, x in enumerate(leaves) if jnp.issubdtype(x.dtype, jnp.inexact)]
    xs, dxs = ([values[index] for index in inexact] for values in (leaves, tangents[0]))
    origin = replace(origin, name=f"derivative of {origin.name}")

    if operation.kind in (Kind.scan, Kind.exclusive_scan):
        _, dys = jax.jvp(partial(_scan_by_shifts, operation, origin), (xs,), (dxs,))
    else:
        weigh = _product_of_others if operation.reducer.name == "prod" else _shares_of_extreme
        terms = list(map(jnp.multiply, weigh(operation, origin, xs), dxs))
        dys = bind(replace(operation, reducer=SUM), origin, terms, controls)

    found = dict(zip(inexact, dys, strict=True))
    nothing = partial(np.zeros, dtype=jax.dtypes.float0)
    return results, [found[i] if i in found else nothing(y.shape) for i, y in enumerate(results)]
