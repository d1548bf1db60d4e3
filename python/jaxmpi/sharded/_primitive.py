"""The primitive for global arrays. Only when it is lowered are the devices behind a mesh known."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding

from jaxmpi import _jax
from jaxmpi._checkpoint import split_equation
from jaxmpi._collectives import bcast
from jaxmpi._distributed import alone, spans_the_ranks
from jaxmpi._in_place import spent_among
from jaxmpi._jax import COMMUNICATION, ad, batching, core, mlir, pe
from jaxmpi._operation import Type
from jaxmpi._sealing import sealed
from jaxmpi.sharded._blocks import Blocks
from jaxmpi.sharded._specs import (
    Spec,
    carried,
    fitted,
    grid_of,
    names_in,
    only,
    partition_of,
    spec_of,
    splitting_axes,
)


@dataclass(frozen=True)
class GlobalOperation:
    """A linear map of the last axes of a global array."""

    source: Type
    target: Type

    repeatable: ClassVar[bool] = True

    def on_blocks(self, blocks: Blocks, x: Any, source: Spec, target: Spec) -> Any:
        """The specs hold the same mesh axes, and none of size 1."""
        raise NotImplementedError


@dataclass(frozen=True)
class GlobalCall:
    operation: GlobalOperation
    mesh: AbstractMesh
    carriers: tuple[int, ...]  # for each axis of the result, the operand's whose split it takes
    specs: tuple[Spec, Spec] | None  # of the operand and the result; None leaves them to XLA
    assumption: str = ""  # if the operand's spec is one, what to say should it be wrong
    transposed: bool = False

    @property
    def types(self) -> tuple[Type, Type]:
        source, target = self.operation.source, self.operation.target
        return (target, source) if self.transposed else (source, target)

    def transpose(self) -> "GlobalCall":
        carriers = tuple(np.argsort(self.carriers).tolist())
        specs = self.specs and (self.specs[1], self.specs[0])
        return GlobalCall(self.operation, self.mesh, carriers, specs, "", not self.transposed)

    def specs_for(self, given: Spec, wanted: Spec | None = None) -> tuple[Spec, Spec]:
        """For a whole operand that is split as `given`, batch axes included."""
        batch = given[: -len(self.carriers)]
        if self.specs:
            batch = only(set(names_in(batch)) - set(names_in(self.specs[0])), batch)
            return batch + self.specs[0], batch + self.specs[1]
        source = fitted(self.mesh, given[len(batch) :], self.types[0].shape)
        target = wanted and wanted[len(batch) :]
        if not target or set(names_in(target)) != set(names_in(source)):
            target = carried(source, self.carriers)
        return batch + source, batch + fitted(self.mesh, target, self.types[1].shape)


_global_p = core.Primitive("jaxmpi_global")


def bind(array: Any, call: GlobalCall) -> Any:
    if call.mesh.manual_axes and not call.mesh.are_all_axes_manual:
        raise ValueError(
            f"this is inside a shard_map over {call.mesh.manual_axes} alone; a global array needs "
            "all axes of the mesh, and a block none"
        )
    return _global_p.bind(array, call=call)


def _has_ranks(call: GlobalCall) -> bool:
    return spans_the_ranks(call.mesh) and not call.mesh.manual_axes


def _abstract_eval(aval: Any, *, call: GlobalCall) -> tuple[Any, set[Any]]:
    shape, dtype = call.types[1]
    _, spec = call.specs_for(spec_of(aval.sharding.spec, aval.ndim))
    sharding = NamedSharding(call.mesh, partition_of(only(call.mesh.explicit_axes, spec)))
    result = aval.update((*aval.shape[: -len(shape)], *shape), dtype, False, sharding=sharding)
    return result, {COMMUNICATION} if _has_ranks(call) else set()


def _on_blocks(call: GlobalCall, mesh: Mesh, specs: tuple[Spec, Spec], x: Any) -> Any:
    ndim = len(call.carriers)
    source, target = (spec[-ndim:] for spec in (specs[::-1] if call.transposed else specs))

    def forward(block: Any) -> Any:
        return call.operation.on_blocks(Blocks(mesh, _has_ranks(call)), block, source, target)

    if not call.transposed:
        return forward(x)
    shape, dtype = call.operation.source
    block = [length // parts for length, parts in zip(shape, grid_of(mesh, source), strict=True)]
    like = jax.ShapeDtypeStruct((*x.shape[:-ndim], *block), dtype)
    return jax.linear_transpose(forward, like)(x)[0]


def _in_common(mesh: Mesh, specs: tuple[Spec, Spec]) -> tuple[Spec, Spec]:
    names = set(splitting_axes(mesh)).intersection(*map(names_in, specs))
    return only(names, specs[0]), only(names, specs[1])


def _mapped(call: GlobalCall, mesh: Mesh, given: Spec, x: Any, spent: bool) -> Any:
    specs = _in_common(mesh, call.specs_for(given))
    source, target = map(partition_of, specs)
    # A block that is also a result is not written over, so XLA need not copy it first.
    y, _ = jax.shard_map(
        lambda block: (_on_blocks(call, mesh, specs, block), None if spent else block),
        mesh=mesh.abstract_mesh,
        in_specs=source,
        out_specs=(target, source),
        check_vma=False,
    )(x)
    return y


def _stamp(ticket: Any) -> Any:
    """XLA's partitioner takes no tokens. A value that passes through operations of ours on both
    sides of the partitioned code keeps that code in program order instead."""
    return bcast(ticket, comm=alone())


def _partitioned(call: GlobalCall, mesh: Mesh, result: Any, x: Any, spent: bool) -> Any:
    """Waits until XLA has found out how `x` is split."""
    call = replace(call, mesh=call.mesh if _has_ranks(call) else mesh.abstract_mesh)
    has_ranks, has_x64 = _has_ranks(call), _jax.setting("enable_x64")
    everywhere = partition_of(())

    def sharding(spec: Spec) -> NamedSharding:
        return NamedSharding(mesh, partition_of(spec))

    def spec_in(value: Any) -> Spec:
        found = value.sharding and _jax.partition_in(mesh, value.sharding, x.ndim)
        return spec_of(found or (), x.ndim)

    def partition(_: Any, operands: Any, results: Any) -> Any:
        given = spec_in(operands[0])
        specs = _in_common(mesh, call.specs_for(given, spec_in(results[0])))
        if call.assumption and specs[0] != given:
            raise ValueError(call.assumption.format(actual=partition_of(given)))

        on_block: Any = partial(_on_blocks, call, mesh, specs)
        if spent and has_ranks:  # calls write over a function's argument, but not a program's
            on_block = jax.jit(on_block)

        def run(block: Any, ticket: Any) -> tuple[Any, Any]:
            stamp = _stamp if has_ranks else lambda ticket: ticket
            with jax.enable_x64(has_x64):  # XLA may call this from another thread
                ticket = stamp(ticket)
                return on_block(block), stamp(ticket)

        source, target = ((sharding(spec), sharding(())) for spec in specs)
        return mesh, sealed(run), target, source

    def infer(_: Any, operands: Any, __: Any) -> tuple[NamedSharding, NamedSharding]:
        return sharding(call.specs_for(spec_in(operands[0]))[1]), sharding(())

    axes = [f"a{axis}" for axis in range(x.ndim)]
    result_axes = axes[: -len(call.carriers)] + [
        axes[c - len(call.carriers)] for c in call.carriers
    ]
    function = custom_partitioning(lambda _, ticket: (jnp.zeros_like(result), ticket))
    function.def_partition(
        partition,
        infer_sharding_from_operands=infer,
        decode_shardings=False,
        sharding_rule=f"{' '.join(axes)}, t -> {' '.join(result_axes)}, t",
    )
    ticket = jnp.zeros(1, np.int32)
    if not has_ranks:
        return function(x, ticket)[0]
    stamp = jax.shard_map(
        _stamp, mesh=mesh.abstract_mesh, in_specs=everywhere, out_specs=everywhere, check_vma=False
    )
    y, ticket = function(x, stamp(ticket))
    stamp(ticket)
    return y


def _mesh_of_program(context: Any, call: GlobalCall) -> Mesh | None:
    """With automatic axes. None if the code that is being lowered is that of one device."""
    if call.mesh.manual_axes or getattr(context, "num_devices", 1) == 1:
        return None
    axes = context.abstract_mesh if call.mesh.empty else call.mesh
    if axes is None:
        return None
    devices = np.reshape(context.device_assignment, axes.axis_sizes)
    return Mesh(devices, axes.axis_names, (AxisType.Auto,) * devices.ndim)


def _lower(ctx: Any, operand: Any, *, call: GlobalCall) -> Any:
    (aval,), (result,) = ctx.avals_in, ctx.avals_out
    given = spec_of(aval.sharding.spec, aval.ndim)
    mesh = _mesh_of_program(ctx.module_context.axis_context, call)
    spent = bool(spent_among([0], [operand]))

    def function(x: Any) -> Any:
        if mesh is None:
            whole = ((),) * aval.ndim
            return _on_blocks(call, Mesh(np.empty((), object), ()), (whole, whole), x)
        unplaced = set(splitting_axes(mesh)) - {*call.mesh.explicit_axes}
        unplaced -= set(names_in(call.specs[0] if call.specs else ()))
        is_open = call.assumption or not call.specs or (unplaced and x.ndim > len(call.carriers))
        if is_open:
            like = jax.ShapeDtypeStruct(result.shape, result.dtype)
            return _partitioned(call, mesh, like, x, spent)
        return _mapped(call, mesh, given, x, spent)

    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh if mesh else AbstractMesh((), ())):
        plain = ctx.replace(avals_in=[core.ShapedArray(aval.shape, aval.dtype)])
        (value,) = mlir.lower_fun(function, multiple_results=False)(plain, operand)
    ctx.set_tokens_out(plain.tokens_out)
    return [mlir.lower_with_sharding_in_types(ctx, value, result)]


def _batch(operands: Any, axes: Any, *, call: GlobalCall) -> tuple[Any, int]:
    return bind(jnp.moveaxis(operands[0], axes[0], 0), call), 0


def _jvp(tangent: Any, _: Any, *, call: GlobalCall) -> Any:
    return bind(tangent, replace(call, assumption=""))


def _transpose(cotangent: Any, _: Any, *, call: GlobalCall) -> list[Any]:
    return [None if isinstance(cotangent, ad.Zero) else bind(cotangent, call.transpose())]


_compiled = jax.jit(sealed(bind), static_argnums=1)


def _impl(array: Any, *, call: GlobalCall) -> Any:
    with jax.disable_jit(False):
        return _compiled(array, call)


_global_p.def_impl(_impl)
_global_p.def_effectful_abstract_eval(_abstract_eval)
ad.defjvp(_global_p, _jvp)
ad.primitive_transposes[_global_p] = _transpose
batching.primitive_batchers[_global_p] = _batch
pe.partial_eval_jaxpr_custom_rules[_global_p] = split_equation
mlir.register_lowering(_global_p, _lower, cacheable=False)
_jax.dispatch.prim_requires_devices_during_lowering.add(_global_p)
