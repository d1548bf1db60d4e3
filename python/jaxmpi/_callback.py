"""Runs a handler from a host callback, for a platform on which XLA cannot call it."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxmpi import _core
from jaxmpi._jax import emit_python_callback


def _described(arrays: Sequence[np.ndarray]) -> list[tuple[int, int, int]]:
    return [(x.ctypes.data, x.nbytes, _core.DTYPES.index(x.dtype.name)) for x in arrays]


def lower_to_callback(
    ctx: Any, *operands: Any, target: str, in_place: Collection[int], call: np.ndarray, what: str
) -> list[Any]:
    """As the custom call would be: the last operand and the last result are tokens."""
    operand_avals, result_avals = ctx.avals_in[:-1], ctx.avals_out[:-1]
    numbers = call.tolist()

    def run(*arguments: Any) -> list[np.ndarray]:
        inputs = [
            np.array(x, order="C", copy=index in in_place or None)
            for index, x in enumerate(arguments)
        ]
        outputs = [
            inputs[index] if index in in_place else np.empty(aval.shape, aval.dtype)
            for index, aval in enumerate(result_avals)
        ]
        _core.run_on_host(target, numbers, what, _described(inputs), _described(outputs))
        return outputs

    results, token, _ = emit_python_callback(
        ctx.replace(avals_in=operand_avals, avals_out=result_avals),
        run,
        operands[-1],
        list(operands[:-1]),
        operand_avals,
        result_avals,
        has_side_effect=True,
    )
    return [*results, token]
