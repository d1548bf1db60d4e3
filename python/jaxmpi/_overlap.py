"""Keeps the work that is written between a start and its wait between them.

XLA is free to run such work before the start, or to fuse it into something after the wait. So each
stretch of it is lowered as a branch that only the request's ticket can select, and the next call
waits for that branch. A branch reads its operands in place, so this copies nothing. JAX goes on to
lower the stretch in its usual way too, and that copy is left unused.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from jaxmpi import _jax
from jaxmpi._call import Call
from jaxmpi._dataflow import once_per_jaxpr, variables
from jaxmpi._jax import core, hlo, ir, mlir
from jaxmpi._lowering import lower
from jaxmpi._operation import Operation

_FLAG = core.ShapedArray((), np.dtype(np.int32))
_FINISHED = object()  # under this key, the values of the last stretch wait for the next call


@dataclass(frozen=True)
class _Fence(Operation):
    target = "jaxmpi_fence"

    def communicator_name(self) -> int:
        return self.comm.message_name


@dataclass(frozen=True)
class _Stretch:
    ticket: Any
    work: Any  # a jaxpr, whose variables are those of the one that it was cut from


def _cut(jaxpr: Any, first: int, stop: int, last_use: dict[Any, int]) -> Any:
    """None if there is nothing to keep."""
    eqns = jaxpr.eqns[first:stop]
    made = dict.fromkeys(var for eqn in eqns for var in eqn.outvars)
    read = dict.fromkeys(var for eqn in eqns for var in variables(eqn.invars) if var not in made)
    needed = [var for var in made if last_use.get(var, 0) >= stop]
    if not needed or not all(isinstance(var.aval, core.ShapedArray) for var in needed):
        return None
    return core.Jaxpr(
        (), list(read), needed, eqns, debug_info=jaxpr.debug_info.with_unknown_names()
    )


@once_per_jaxpr
def _stretches(jaxpr: Any, primitive: Any) -> dict[int, _Stretch]:
    """The work between two calls while a request is open, by the id of the call before it."""
    calls = [
        (index, eqn)
        for index, eqn in enumerate(jaxpr.eqns)
        if eqn.primitive is primitive or _jax.visible_effects(eqn)
    ]
    ours = [eqn.params["call"].operation for _, eqn in calls if eqn.primitive is primitive]
    if not any(operation.starts_request for operation in ours):
        return {}
    uses = [*(eqn.invars for eqn in jaxpr.eqns), jaxpr.outvars]
    last_use = {var: index for index, atoms in enumerate(uses) for var in variables(atoms)}
    found, tickets = {}, []
    for (index, eqn), (stop, following) in pairwise(calls):
        if eqn.primitive is not primitive:
            continue
        if eqn.params["call"].operation.starts_request and eqn.outvars[-2].aval.size:
            tickets.append(eqn.outvars[-2])
        tickets = [ticket for ticket in tickets if last_use.get(ticket, 0) >= stop]
        is_closed = following.primitive is primitive
        if tickets and is_closed and (work := _cut(jaxpr, index + 1, stop, last_use)) is not None:
            found[id(eqn)] = _Stretch(tickets[-1], work)
    return found


def _filled(type_: Any, value: Any) -> Any:
    scalar = hlo.convert(ir.RankedTensorType.get((), type_.element_type), value)
    return hlo.broadcast_in_dim(type_, scalar, mlir.dense_int_array([]))


def _lower_as_branch(ctx: Any, work: Any, ticket: Any, operands: Sequence[Any]) -> Sequence[Any]:
    """The work's results, then a flag that exists only once they do."""
    zero, one = (mlir.ir_constant(np.int32(value)) for value in (0, 1))
    zeros, ones = (mlir.dense_int_array([value] * ticket.type.rank) for value in (0, 1))
    first = hlo.slice(ticket, zeros, ones, ones) if ticket.type.rank else ticket
    index = hlo.convert(
        zero.type, hlo.reshape(_jax.ir_type(ctx, _FLAG.update(dtype=np.float32)), first)
    )
    types = [_jax.ir_type(ctx, var.aval) for var in work.outvars]
    case = hlo.CaseOp([*types, zero.type], index=index, num_branches=2)
    never, always = (region.blocks.append() for region in case.regions)  # no ticket is 0
    with ir.InsertionPoint(never):
        hlo.return_([*(_filled(type_, zero) for type_ in types), zero])
    with ir.InsertionPoint(always):
        results, _ = _jax.lower_jaxpr(ctx, work, mlir.TokenSet(), operands)
        hlo.return_([*results, one])
    return list(case.results)


def _lower_call(ctx: Any, operands: Sequence[Any], call: Call) -> list[Any]:
    """A start hands its leaves on to the wait as they are, which no custom call could."""
    carried = len(ctx.avals_out) - 2 if call.operation.starts_request else 0
    inner = ctx.replace(avals_out=ctx.avals_out[carried:])
    results = lower(inner, *operands, call=call)
    ctx.set_tokens_out(inner.tokens_out)
    return [*operands[:carried], *results]


def lower_in_order(ctx: Any, *operands: Any, call: Call) -> Sequence[Any]:
    jaxpr, eqn, values = _jax.lowering_state()
    if eqn.params.get("call") is not call:
        return _lower_call(ctx, operands, call)
    finished = values.pop(_FINISHED, {})
    values.update(finished)
    operands = tuple(
        finished.get(atom, operand) if isinstance(atom, core.Var) else operand
        for atom, operand in zip(eqn.invars, operands, strict=True)
    )
    stretch = _stretches(jaxpr, eqn.primitive).get(id(eqn))
    if stretch is None:
        return _lower_call(ctx, operands, call)

    before = ctx.replace()
    results = _lower_call(before, operands, call)
    values.update(zip(eqn.outvars, results, strict=True))
    inputs = [values[var] for var in stretch.work.invars]
    *outputs, flag = _lower_as_branch(ctx, stretch.work, values[stretch.ticket], inputs)
    values[_FINISHED] = dict(zip(stretch.work.outvars, outputs, strict=True))
    fence = ctx.replace(avals_in=[_FLAG], avals_out=[], tokens_in=before.tokens_out)
    lower(fence, flag, call=Call(_Fence(call.operation.comm), call.origin, 1, ()))
    ctx.set_tokens_out(fence.tokens_out)
    return results
