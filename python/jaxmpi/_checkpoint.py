"""What `jax.checkpoint` does with an operation: keeps its results, or repeats it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxmpi._jax import core, pe


def split_equation(
    policy: Callable[..., Any], unknown: Sequence[bool], at_hand: Sequence[bool], eqn: Any
) -> tuple[Any, Any, list[bool], list[bool], list[Any]]:
    """The equations for the forward and the backward pass, whether each result is unknown in the
    first and at hand in the second, and what must be kept between them."""
    no, yes = [False] * len(eqn.outvars), [True] * len(eqn.outvars)
    operands = zip(eqn.invars, at_hand, strict=True)
    missing = [atom for atom, present in operands if not present and type(atom) is core.Var]
    if any(unknown):
        return None, eqn, yes, yes, missing
    if eqn.params["call"].operation.repeatable:
        wish = policy(eqn.primitive, *(atom.aval for atom in eqn.invars), **eqn.params)
        if pe.ensure_enum(wish) is pe.Recompute:
            return eqn, eqn, no, yes, missing
    if not any(jnp.issubdtype(var.aval.dtype, jnp.complexfloating) for var in eqn.outvars):
        return eqn, None, no, no, []

    # JAX fails on a complex value that is both kept and used, so we keep a second name for it.
    kept = [core.Var(var.aval) for var in eqn.outvars]
    twice = _equation(
        lambda *operands: eqn.primitive.bind(*operands, **eqn.params) * 2,
        eqn.invars,
        [*eqn.outvars, *kept],
    )
    return twice, _equation(lambda *results: results, kept, eqn.outvars), no, yes, kept


def _equation(function: Callable[..., Any], inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
    (eqn,) = jax.make_jaxpr(jax.jit(function))(*(atom.aval for atom in inputs)).eqns
    return eqn.replace(invars=list(inputs), outvars=list(outputs))
