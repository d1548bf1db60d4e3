"""Calls into the core that stay on one device of the CPU. They have no effect, and so are in no
order with those of the process's other devices."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxmpi._names import stable_name
from jaxmpi._operation import Operation, Type


def _call(target: str, operation: Operation, _: tuple[()], x: Any) -> Any:
    types = [Type.of(x)]
    results = [
        jax.ShapeDtypeStruct(*t) for t in (*operation.results(types), *operation.workspace(types))
    ]
    attributes = operation.attributes(types)
    header = operation.comm.message_name, stable_name(attributes), 0, 0
    call = np.array([*header, *attributes], np.int64)
    return jax.ffi.ffi_call(target, results)(x, call=call, what=operation.describe(types))[0]


def run_locally(target: str, operation: Operation, adjoint: Operation, x: Any) -> Any:
    forward, backward = (partial(_call, target, each) for each in (operation, adjoint))
    return jax.custom_derivatives.linear_call(forward, backward, (), x)
