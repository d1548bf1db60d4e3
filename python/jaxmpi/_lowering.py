"""Turns a call into XLA's custom call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxmpi._call import Call
from jaxmpi._callback import lower_to_callback
from jaxmpi._in_place import leaves_to_overwrite
from jaxmpi._jax import COMMUNICATION, core, hlo, mlir, sharding_impls
from jaxmpi._operation import Type
from jaxmpi._places import place_of
from jaxmpi._platforms import why_callbacks


def _check_devices(ctx: Any, what: str) -> None:
    """A rank's call must run once: not once for each of its devices, nor on a gathered array."""
    axes = ctx.module_context.axis_context
    if isinstance(axes, sharding_impls.SPMDAxisContext):
        mesh = axes.mesh
        whole = all(axis in axes.manual_axes or size == 1 for axis, size in mesh.shape.items())
        if whole and mesh.size <= jax.process_count():
            return
    elif getattr(axes, "num_devices", 1) == 1:
        return
    raise ValueError(
        f"{what} is part of a program that runs on several devices. A rank communicates the arrays "
        "of one device: use jax.shard_map over all axes of a mesh with one device in each process"
    )


def _unfused(values: Sequence[Any]) -> Sequence[Any]:
    """On a GPU, XLA would fuse a call with a slice next to it, and then crash on its token.

    It may look through a barrier that holds several arrays.
    """
    return [hlo.OptimizationBarrierOp([value]).results[0] for value in values]


def lower(ctx: Any, *operands: Any, call: Call) -> Sequence[Any]:
    operation = call.operation
    leaves, controls, _ = call.split(operands)
    leaf_avals, control_avals, _ = call.split(ctx.avals_in)
    if operation.target is None:
        ctx.set_tokens_out(ctx.tokens_in)
        return leaves
    types = list(map(Type.of, leaf_avals))
    signature, what = call.identify(types)
    _check_devices(ctx, what)

    aliases = {index: index for index in leaves_to_overwrite(call, leaves, types)}
    workspace = [core.ShapedArray(*type_) for type_ in operation.workspace(types)]
    size = sum(aval.size * aval.dtype.itemsize for aval in leaf_avals or ctx.avals_out[:-1])
    header = operation.communicator_name(), signature, place_of(call.origin.line, signature), size
    rule: Any = jax.ffi.ffi_lowering(
        operation.target, has_side_effect=True, operand_output_aliases=aliases
    )
    token = ctx.tokens_in.get(COMMUNICATION)  # None for the lone call of a sealed program
    platforms = ctx.platforms or ctx.module_context.platforms
    keep_apart = list if set(platforms) == {"cpu"} else _unfused
    if any(map(why_callbacks, platforms)):
        rule = partial(lower_to_callback, target=operation.target, in_place=aliases)
        token = hlo.create_token() if token is None else token
    tokens, token_avals = ([], []) if token is None else ([token], [core.abstract_token])
    results = rule(
        ctx.replace(
            avals_in=[*leaf_avals, *control_avals, *token_avals],
            avals_out=[*ctx.avals_out, *workspace, *token_avals],
        ),
        *keep_apart([*leaves, *controls]),
        *tokens,
        call=np.array([*header, *operation.attributes(types), *call.constant], np.int64),
        what=what,
    )
    ctx.set_tokens_out(
        ctx.tokens_in.update_tokens(mlir.TokenSet({COMMUNICATION: results[-1] if tokens else None}))
    )
    return keep_apart(results[: len(ctx.avals_out)])
