"""`jm.jit`: compiled calls that keep JAX's fast dispatch.

A program with an effect takes JAX's slow, Python path on every call. So an outermost function is
sealed: an effect-free primitive holds its jaxpr and threads a token of its own through it. Order
between programs holds without the effect, because a device runs programs in order.
"""

import functools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import jax

from jaxmpi import _core, _jax
from jaxmpi._jax import COMMUNICATION, core, mlir, pe
from jaxmpi._plain_jit import first_token
from jaxmpi._waiting import mark_as_seen

_sealed_p = core.Primitive("jaxmpi_sealed")
_sealed_p.multiple_results = True


def _lower(ctx: Any, *operands: Any, jaxpr: Any) -> Sequence[Any]:
    token = first_token([eqn for eqn in jaxpr.eqns if COMMUNICATION in eqn.effects])
    return _jax.lower_jaxpr(ctx, jaxpr, mlir.TokenSet({COMMUNICATION: token}), operands)[0]


def _keep_whole(*arguments: Any) -> tuple[list[bool], Any]:
    equation = arguments[-1]
    return [True] * len(equation.invars), equation


_sealed_p.def_abstract_eval(lambda *_, jaxpr: [variable.aval for variable in jaxpr.outvars])
mlir.register_lowering(_sealed_p, _lower, cacheable=False)
pe.dce_rules[_sealed_p] = _keep_whole


def _with_tracers(argument: Any, tracers: Any) -> Any:
    leaves, tree = jax.tree.flatten(argument)
    if not any(isinstance(leaf, core.Tracer) for leaf in leaves):
        return argument  # a static one, which must stay the very same object
    return jax.tree.unflatten(
        tree, [next(tracers) if isinstance(x, core.Tracer) else x for x in leaves]
    )


def sealed(function: Callable[..., Any]) -> Callable[..., Any]:
    """For `jax.jit` to trace. The result must never be called under another trace."""

    @functools.wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        if _jax.setting("disable_jit"):
            return function(*args, **kwargs)

        def flat(*tracers: Any) -> Any:
            fresh = iter(tracers)
            positional = [_with_tracers(argument, fresh) for argument in args]
            return function(*positional, **{k: _with_tracers(v, fresh) for k, v in kwargs.items()})

        leaves = jax.tree.leaves([args, list(kwargs.values())])
        tracers = [leaf for leaf in leaves if isinstance(leaf, core.Tracer)]
        jaxpr, operands, shapes = _jax.trace_open_jaxpr(flat, *tracers)
        if _jax.visible_effects(jaxpr) == {COMMUNICATION}:
            results = _sealed_p.bind(*operands, jaxpr=jaxpr)
        else:
            results = core.eval_jaxpr(jaxpr, (), *operands)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return traced


class _Jitted(_core.Jitted):
    """Calls the sealed function outside any trace, and the plain one within. Acts as a function."""

    __slots__ = ("__dict__", "__weakref__", "_parts")

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        nested: Any = jax.jit(function, **options)
        outermost: Any = jax.jit(sealed(function), **options)
        self._parts = outermost, nested, core.trace_state_strong_ref, core.eval_trace, mark_as_seen
        self.__name__ = self.__qualname__ = "call"  # for a function that has no name
        functools.update_wrapper(self, function)

        def clear_cache() -> None:
            nested.clear_cache()
            outermost.clear_cache()

        self.lower, self.trace, self.eval_shape = outermost.lower, nested.trace, nested.eval_shape
        self.clear_cache = clear_cache

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.__qualname__


def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`jax.jit`, with the same arguments, at the cost of a call that does not communicate."""
    return functools.partial(jit, **options) if function is None else _Jitted(function, options)
