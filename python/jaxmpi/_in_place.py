"""Whether a call may write its result over an operand.

That saves a loop a copy of its carry. But if the operand lives on, XLA must copy it first.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from jaxmpi import _anchor, _jax
from jaxmpi._call import Call
from jaxmpi._dataflow import once_per_jaxpr, variables
from jaxmpi._jax import core, ir
from jaxmpi._operation import Types


@once_per_jaxpr
def _last_readers(jaxpr: Any, primitive: Any) -> dict[Any, tuple[int, int]]:
    """For each variable that only calls read, the id of the last and the place among its operands.

    XLA keeps calls in order, but may put off any other reader.
    """
    readers: dict[Any, tuple[int, int]] = {}
    shared = [*jaxpr.outvars]
    for eqn in jaxpr.eqns:
        places = {atom: at for at, atom in enumerate(eqn.invars) if isinstance(atom, core.Var)}
        if eqn.primitive is primitive:
            readers |= {variable: (id(eqn), at) for variable, at in places.items()}
        elif not _anchor.is_anchor(eqn):
            shared += places
    for variable in variables(shared):
        readers.pop(variable, None)
    return readers


def _is_free_to_write(value: Any) -> bool:
    """False for a constant, and for an argument that is not donated."""
    while not isinstance(value.owner, ir.Block):
        producer = value.owner.operation
        if producer.name != "stablehlo.reshape":
            return producer.name != "stablehlo.constant"
        value = producer.operands[0]
    function: Any = value.owner.owner.operation
    if function.name != "func.func" or function.attributes["sym_name"].value != "main":
        return True
    if "arg_attrs" not in function.attributes:
        return False
    attributes = function.attributes["arg_attrs"][ir.BlockArgument(value).arg_number]
    return "tf.aliasing_output" in attributes or "jax.buffer_donor" in attributes


def spent_among(places: Iterable[int], operands: Sequence[Any]) -> list[int]:
    """For a lowering rule: the places of those operands that nothing needs afterwards."""
    jaxpr, eqn, _ = _jax.lowering_state()
    readers = _last_readers(jaxpr, eqn.primitive)
    return [
        index
        for index in places
        if _is_free_to_write(operands[index])
        and isinstance(eqn.invars[index], core.Var)
        and readers.get(eqn.invars[index]) == (id(eqn), index)
    ]


def leaves_to_overwrite(call: Call, leaves: Sequence[Any], types: Types) -> list[int]:
    """For the lowering rule of `call`, whose leaves have these values."""
    operation = call.operation
    possible = [index for index, can in enumerate(operation.in_place(types)) if can]
    if not possible or operation.must_be_in_place():
        return possible
    return spent_among((index for index in possible if call.disposable[index]), leaves)
