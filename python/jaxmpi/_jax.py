"""Every private part of JAX that we use, and what differs between its releases."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import (
    ad_util,
    config,
    core,
    dispatch,
    effects,
    sharding_impls,
    source_info_util,
    xla_bridge,
)
from jax._src.interpreters import ad, batching, mlir
from jax._src.interpreters import partial_eval as pe
from jax._src.lax.control_flow import loops
from jax._src.lib.mlir import ir
from jax._src.mesh import get_abstract_mesh

__all__ = [
    "COMMUNICATION",
    "ad",
    "ad_util",
    "batching",
    "core",
    "dispatch",
    "get_abstract_mesh",
    "ir",
    "keep_in_loops",
    "mlir",
    "pe",
    "sharding_impls",
    "source_info_util",
    "trace_open_jaxpr",
    "xla_bridge",
]


class Communication(effects.Effect):
    """Keeps operations in program order, and alive when nothing reads their results."""

    def __str__(self) -> str:
        return "MPI"


COMMUNICATION = Communication()

for _allowed in (
    effects.lowerable_effects,
    effects.ordered_effects,
    effects.shardable_ordered_effects,
    effects.control_flow_allowed_effects,
    effects.custom_derivatives_allowed_effects,
    effects.remat_allowed_effects,
    effects.partial_eval_kept_effects,
):
    _allowed.add_type(Communication)


def trace_open_jaxpr(function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[Any], Any]:
    """A jaxpr without dead code or constants, its operands, and the shapes of its results."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    jaxpr = pe.convert_constvars_jaxpr(closed.jaxpr)
    jaxpr, used = pe.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    operands = [*closed.consts, *arguments]
    return jaxpr, [operand for operand, keep in zip(operands, used, strict=True) if keep], shapes


def keep_in_loops(primitive: core.Primitive, unread_operand: Any) -> None:
    """Stops older JAX from lifting `primitive` out of a differentiated scan, effect or not.

    It lifts whatever partial evaluation finds known, so there we claim to be unknown.
    """
    if not hasattr(loops, "_scan_known_hoisting"):
        return
    lifters = {loops._scan_known_hoisting.__code__, loops._scan_partial_eval_custom.__code__}

    def is_lifting() -> bool:
        frame: Any = sys._getframe()
        while frame and frame.f_code not in lifters:
            frame = frame.f_back
        return frame is not None

    def rule(trace: Any, *tracers: Any, **params: Any) -> Sequence[Any]:
        if all(tracer.is_known() for tracer in tracers) and is_lifting():
            tracers = (*tracers, trace.instantiate_const(trace.new_const(unread_operand)))
        return trace.default_process_primitive(primitive, tracers, params)

    pe.custom_partial_eval_rules[primitive] = rule


def checks_variation() -> bool:
    """Whether shard_map is tracking along which axes values differ."""
    return config._check_vma.value


def move_batch_axis(axis_data: Any, array: Any, source: int | None, destination: int) -> Any:
    """Broadcasts an array that has none."""
    return batching.matchaxis(axis_data, source, destination, array)


def visible_effects(jaxpr: Any) -> set[Any]:
    """Without those that only record the use of a mesh axis."""
    return {effect for effect in jaxpr.effects if not isinstance(effect, core.NamedAxisEffect)}
