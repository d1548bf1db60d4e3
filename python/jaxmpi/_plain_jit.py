"""Gives plain `jax.jit` its fast dispatch, if no call is inside a loop, a branch or another `jit`.

The effect must stay while JAX may still nest or transform the function. Just before it compiles an
outermost one, JAX traces it once more if an effect asks for that. There each call seals itself: it
drops its effects, and its lowering takes the token from the call before.
"""

from dataclasses import replace
from typing import Any

from jaxmpi import _jax
from jaxmpi._dataflow import once_per_jaxpr
from jaxmpi._jax import COMMUNICATION, core, hlo
from jaxmpi._waiting import join_effects_barrier

_TOKEN = object()  # its key among the values of a jaxpr that is being lowered


class Sealable(core.Primitive):
    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        jaxpr = _jax.jaxpr_in_last_trace()
        if jaxpr is None:
            return params
        return {"call": replace(params["call"], is_sealed=_can_be_sealed(jaxpr, self))}


@once_per_jaxpr
def _can_be_sealed(jaxpr: Any, primitive: Sealable) -> bool:
    def can_do_without_effects(eqn: Any) -> bool:
        if eqn.primitive is not primitive:
            return not _jax.visible_effects(eqn)
        # The fast dispatch would turn an error that programs catch into a ValueError.
        return not eqn.params["call"].operation.can_overflow

    join_effects_barrier()
    return all(map(can_do_without_effects, jaxpr.eqns))


def first_token(calls: list[Any]) -> Any:
    """A lone call has no order to keep, and a token would cost it an allocation in every run."""
    is_lone = len(calls) == 1 and isinstance(calls[0].primitive, Sealable)
    return None if is_lone else hlo.create_token()


def lower_sealed(rule: Any, ctx: Any, *operands: Any) -> Any:
    if ctx.module_context.lowering_parameters.for_export:
        raise ValueError("jax.export cannot keep a function's communication in order")
    jaxpr, _, values = _jax.lowering_state()
    if _TOKEN not in values:
        values[_TOKEN] = first_token([e for e in jaxpr.eqns if isinstance(e.primitive, Sealable)])
    inner = ctx.replace(tokens_in=_jax.mlir.TokenSet({COMMUNICATION: values[_TOKEN]}))
    results = rule(inner, *operands)
    values[_TOKEN] = inner.tokens_out.get(COMMUNICATION)
    return results
