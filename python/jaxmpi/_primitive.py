"""The one JAX primitive, and its rules for derivatives and batching."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jaxmpi import _anchor, _jax
from jaxmpi._call import Call, Origin
from jaxmpi._checkpoint import split_equation
from jaxmpi._jax import COMMUNICATION, LAST_TRACE, ad, ad_util, batching, core, mlir, pe
from jaxmpi._operation import Arrays, Operation, Run, Type
from jaxmpi._overlap import lower_in_order
from jaxmpi._plain_jit import Sealable, lower_sealed
from jaxmpi._sealing import sealed
from jaxmpi._watch import note_thread

_communicate_p = Sealable("jaxmpi")
_communicate_p.multiple_results = True


def bind(
    operation: Operation,
    origin: Origin,
    leaves: Arrays,
    controls: Arrays = (),
    anchors: Arrays = (),
    always_batched: bool = False,
) -> list[Any]:
    note_thread()
    axes = _varying_axes(operation, [*leaves, *controls])
    leaves = [_varying(leaf, axes) for leaf in leaves]
    # A value from outside a loop or function lives on, so XLA would copy it before we wrote it.
    traces = _jax.traces_of_this_jaxpr()
    disposable = tuple(getattr(leaf, "_trace", None) in traces for leaf in leaves)
    constant = operation.constant_in(controls)
    controls = () if constant else controls
    call = Call(operation, origin, len(controls), disposable, always_batched, constant)
    return _communicate_p.bind(*leaves, *controls, *anchors, call=call)


def _varying(array: Any, axes: frozenset[Any]) -> Any:
    return core.pvary(array, tuple(axes - jax.typeof(array).mat.varying)) if axes else array


def _varying_axes(operation: Operation, operands: Arrays) -> frozenset[Any]:
    """The axes of a surrounding shard_map along which the results may differ."""
    mesh = _jax.get_abstract_mesh()
    if not (mesh.manual_axes and _jax.checks_variation()):
        return frozenset()
    types = [x if isinstance(x, core.ShapedArray) else jax.typeof(x) for x in operands]
    axes = frozenset().union(*(aval.mat.varying for aval in types))
    if operation.is_same_on_all_ranks():
        return axes
    return axes | {axis for axis in mesh.manual_axes if mesh.shape[axis] > 1}


def _abstract_eval(*operands: Any, call: Call) -> tuple[list[Any], set[Any]]:
    leaves, controls, _ = call.split(operands)
    axes = _varying_axes(call.operation, [*leaves, *controls])
    results = []
    for index, (shape, dtype) in enumerate(call.operation.results(list(map(Type.of, leaves)))):
        like = leaves[index] if index < len(leaves) else jax.typeof(_anchor.EMPTY)
        spec = ((None,) * len(shape) + tuple(like.sharding.spec))[len(like.sharding.spec) :]
        mesh = _jax.get_abstract_mesh() if axes else like.sharding.mesh
        sharding = like.sharding.update(mesh=mesh, spec=PartitionSpec(*spec))
        varying = like.mat.update(varying=axes)
        results.append(
            like.update(shape, dtype, False, sharding=sharding, manual_axis_type=varying)
        )
    return results, set() if call.is_sealed else {COMMUNICATION, LAST_TRACE}


def _rebind(call: Call, *operands: Any) -> list[Any]:
    return bind(call.operation, call.origin, *call.arguments(operands))


def _impl(*operands: Any, call: Call) -> list[Any]:
    if call.operation.target is None:
        return call.split(operands)[0]
    programs = call.operation.comm.eager_programs
    if call not in programs:
        programs[call] = jax.jit(sealed(lambda *operands: _rebind(call, *operands)))
    with jax.disable_jit(False):
        return programs[call](*operands)


def _is_inexact(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _inexact(values: Arrays, types: Arrays) -> list[Any]:
    return [value for value, type_ in zip(values, types, strict=True) if _is_inexact(type_)]


def _derive(call: Call, step: str, anchors: Arrays, always_batched: bool = False) -> Run:
    origin = replace(call.origin, derivation=(*call.origin.derivation, step))
    return lambda operation, leaves, *controls: bind(
        operation, origin, leaves, controls, anchors, always_batched
    )


def _jvp(primals: Arrays, tangents: Arrays, *, call: Call) -> tuple[Arrays, Arrays]:
    leaves, controls, anchors = call.arguments(primals)
    leaf_tangents, _, anchor_tangents = call.split(tangents)
    results = bind(call.operation, call.origin, leaves, controls, anchors)

    # Ranks may differ in which tangents are zero, so all travel. The primals' anchor lets the
    # transposed call know when they are batched or differentiated again.
    inputs = list(map(ad.instantiate_zeros, _inexact(leaf_tangents, list(map(jax.typeof, leaves)))))
    linear_anchors = [x for x in anchor_tangents if not isinstance(x, ad_util.Zero)]
    run = _derive(call, "jvp", [*_anchor.anchors_for([*leaves, *anchors]), *linear_anchors])
    outputs = iter(call.operation.tangents(run, inputs, controls, results))
    return results, [
        _varying(next(outputs), jax.typeof(y).mat.varying) if _is_inexact(y) else ad_util.p2tz(y)
        for y in results
    ]


def _transpose(cotangents: Arrays, *operands: Any, call: Call) -> list[Any]:
    leaves, controls, anchors = call.arguments(operands)
    types = [Type.of(x.aval if ad.is_undefined_primal(x) else jax.typeof(x)) for x in leaves]
    arriving = _inexact(cotangents, call.operation.results(types))
    # Under jacrev only cotangents are batched, and this rank may have none to tell it so.
    blind = call.operation.is_lopsided() or all(isinstance(x, ad_util.Zero) for x in arriving)
    known_anchors = [anchor for anchor in anchors if not ad.is_undefined_primal(anchor)]
    run = _derive(call, "transpose", known_anchors, always_batched=blind)
    inputs = list(map(ad.instantiate_zeros, arriving))
    outputs = iter(call.operation.adjoint(run, inputs, controls, _inexact(types, types)))
    for_leaves = [next(outputs) if _is_inexact(type_) else None for type_ in types]
    wanted = [
        _varying(y, x.aval.mat.varying) if ad.is_undefined_primal(x) else None
        for x, y in zip(leaves, for_leaves, strict=True)
    ]
    return wanted + [None] * (len(operands) - len(leaves))


def _batch_in_turns(axis_data: Any, operands: Arrays, axes: Arrays, call: Call) -> Arrays:
    batch = [_jax.move_batch_axis(axis_data, x, a, 0) for x, a in zip(operands, axes, strict=True)]
    return jax.lax.map(lambda member: _rebind(call, *member), batch)


def _batch(axis_data: Any, operands: Arrays, axes: Arrays, *, call: Call) -> tuple[Arrays, Arrays]:
    leaves, controls, anchors = call.arguments(operands)
    leaf_axes, control_axes, _ = call.split(axes)
    if any(axis is not None for axis in control_axes):
        results = _batch_in_turns(axis_data, operands, axes, call)
        return results, [0] * len(results)

    operation = call.operation
    anything = call.always_batched or any(axis is not None for axis in axes)
    for_all = operation.batched(axis_data.size) if anything else None
    # Which leaves of a derivative are plain zeros, and so not batched, may differ between ranks.
    all_leaves = anything and (for_all is not None or bool(call.origin.derivation))
    chosen = [all_leaves or axis is not None for axis in leaf_axes]
    axis_in, axis_out = operation.batch_axes()
    leaves = [
        _jax.move_batch_axis(axis_data, leaf, axis, axis_in) if moved else leaf
        for leaf, axis, moved in zip(leaves, leaf_axes, chosen, strict=True)
    ]
    results = bind(
        for_all or operation, call.origin, leaves, controls, anchors, call.always_batched
    )
    if all_leaves:
        chosen = [True] * (len(results) - operation.unbatched_results())
    return results, [
        axis_out if i < len(chosen) and chosen[i] else None for i in range(len(results))
    ]


def _lower(ctx: Any, *operands: Any, call: Call) -> Arrays:
    rule = partial(lower_in_order, call=call)
    return lower_sealed(rule, ctx, *operands) if call.is_sealed else rule(ctx, *operands)


_communicate_p.def_impl(_impl)
_communicate_p.def_effectful_abstract_eval(_abstract_eval)
ad.primitive_jvps[_communicate_p] = _jvp
ad.primitive_transposes[_communicate_p] = _transpose
batching.fancy_primitive_batchers[_communicate_p] = _batch
mlir.register_lowering(_communicate_p, _lower, cacheable=False)
pe.partial_eval_jaxpr_custom_rules[_communicate_p] = split_equation
_jax.keep_in_loops(_communicate_p, _anchor.EMPTY)
