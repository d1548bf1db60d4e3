"""Every private part of JAX that we use, and what differs between its releases."""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax._src import (
    ad_util,
    config,
    core,
    dispatch,
    distributed,
    effects,
    sharding_impls,
    source_info_util,
    xla_bridge,
)
from jax._src.callback import emit_python_callback
from jax._src.interpreters import ad, batching, mlir
from jax._src.interpreters import partial_eval as pe
from jax._src.lax.control_flow import loops
from jax._src.lib import _jax as jaxlib
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo
from jax._src.mesh import get_abstract_mesh

__all__ = [
    "COMMUNICATION",
    "LAST_TRACE",
    "ad",
    "ad_util",
    "batching",
    "core",
    "dispatch",
    "emit_python_callback",
    "get_abstract_mesh",
    "hlo",
    "ir",
    "is_eager",
    "keep_in_loops",
    "mlir",
    "pe",
    "sharding_impls",
    "source_info_util",
    "trace_open_jaxpr",
    "xla_bridge",
]

is_eager = core.trace_state_clean

# For `jit(inline=...)`. In newer JAX, True inlines only while lowering.
INLINE_WHILE_TRACING: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True


class Communication(effects.Effect):
    """Keeps operations in program order, and alive when nothing reads their results."""

    def __str__(self) -> str:
        return "MPI"


class LastTrace(core.InternalMutableArrayEffect):
    """Has JAX trace an outermost function once more before lowering, as it does to remove refs."""


COMMUNICATION = Communication()
LAST_TRACE = LastTrace()

effects.lowerable_effects.add_type(LastTrace)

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


def traces_of_this_jaxpr() -> list[Any]:
    """The one that records the innermost loop or function, and the transformations within it."""
    with core.take_current_trace() as trace:
        traces = [trace]
    while not isinstance(trace, pe.DynamicJaxprTrace) and hasattr(trace, "parent_trace"):
        traces.append(trace := trace.parent_trace)
    return traces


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


def lowering_state() -> tuple[Any, Any, dict[Any, Any]]:
    """The jaxpr and the equation that are being lowered, and the values of the variables so far."""
    frame: Any = sys._getframe()
    while frame.f_code is not mlir.jaxpr_subcomp.__code__:
        frame = frame.f_back
    names = frame.f_locals
    return names["jaxpr"], names["eqn"], names["env"]


def jaxpr_in_last_trace() -> Any:
    """For `get_bind_params`: the jaxpr that JAX is about to compile, if the equation is its own."""
    evaluator = "_eval_jaxpr_discharge_state"
    frame: Any = sys._getframe(2)
    if frame.f_code.co_name != evaluator:
        return None
    callers = {caller.f_code.co_name for caller, _ in traceback.walk_stack(frame.f_back)}
    expected = {"_discharge_refs_jaxpr", "_discharge_internal_refs"}
    return frame.f_locals["jaxpr"] if expected <= callers and evaluator not in callers else None


def lower_jaxpr(ctx: Any, jaxpr: Any, tokens: Any, operands: Sequence[Any]) -> tuple[Any, Any]:
    """In line, for a lowering rule."""
    return mlir.jaxpr_subcomp(
        ctx.module_context,
        jaxpr,
        ctx.name_stack,
        tokens,
        (),
        *operands,
        dim_var_values=ctx.dim_var_values,
        const_lowering=ctx.const_lowering,
        outer_traceback=None,
    )


def ir_type(ctx: Any, aval: Any) -> Any:
    convert: Callable[..., Any] = mlir.aval_to_ir_type
    return convert(ctx.module_context, aval) if convert.__code__.co_argcount == 2 else convert(aval)


def setting(name: str) -> Any:
    """As this thread sees it."""
    return getattr(jax.config, f"jax_{name}")


def has_plugin(platform: str) -> bool:
    """Whether JAX has loaded one. It need not have started it."""
    return platform in xla_bridge._backend_factories


def platform_of(device: Any) -> str:
    """As lowering names it: "cuda" where the device says "gpu"."""
    return next(name for name, client in xla_bridge.backends().items() if client is device.client)


def checks_variation() -> bool:
    """Whether shard_map is tracking along which axes values differ."""
    return config._check_vma.value


def move_batch_axis(axis_data: Any, array: Any, source: int | None, destination: int) -> Any:
    """Broadcasts an array that has none."""
    return batching.matchaxis(axis_data, source, destination, array)


def visible_effects(jaxpr: Any) -> set[Any]:
    """Without those that do nothing at run time."""
    return {e for e in jaxpr.effects if not isinstance(e, core.NamedAxisEffect | LastTrace)}


def arguments_being_traced() -> Iterator[Any]:
    """The arrays that were passed to the calls of `jit`, `grad` and the like that we are in."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__") in ("jax._src.api", "jax._src.pjit"):
            passed = [frame.f_locals.get(name) for name in ("args", "kwargs", "primals")]
            yield from (x for x in jax.tree.leaves(passed) if not isinstance(x, core.Tracer))


def partition_in(mesh: jax.sharding.Mesh, sharding: Any, ndim: int) -> Any:
    """The PartitionSpec of a sharding that XLA has chosen."""
    return sharding_impls.parse_flatten_op_sharding(sharding._to_xla_hlo_sharding(ndim), mesh)[0]


def bind_gloo(host: str) -> None:
    """JAX has no public way to choose where its CPU collectives listen."""

    def make_client() -> Any:
        if config.cpu_collectives_implementation.value != "gloo":
            return xla_bridge.make_cpu_client()
        client: Any = distributed.global_state.client
        return xla_bridge.make_cpu_client(client and jaxlib.make_gloo_tcp_collectives(client, host))

    xla_bridge.register_backend_factory("cpu", make_client, fail_quietly=False)
