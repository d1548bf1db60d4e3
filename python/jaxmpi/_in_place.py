"""Whether a call may write its result over an operand.

That saves a loop a copy of its carry. But if the operand lives on, XLA must copy it first.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from jaxmpi import _anchor, _jax
from jaxmpi._call import Call
from jaxmpi._jax import core, ir

_last_readers: WeakKeyDictionary[Any, dict[Any, tuple[int, int]]] = WeakKeyDictionary()


def _find_last_readers(jaxpr: Any, primitive: Any) -> dict[Any, tuple[int, int]]:
    """For each variable that only calls read, the id of the last and the place among its operands.

    XLA keeps calls in order, but may put off any other reader.
    """
    readers: dict[Any, tuple[int, int]] = {}
    shared = [*jaxpr.outvars]
    for eqn in jaxpr.eqns:
        variables = {atom: at for at, atom in enumerate(eqn.invars) if isinstance(atom, core.Var)}
        if eqn.primitive is primitive:
            readers |= {variable: (id(eqn), at) for variable, at in variables.items()}
        elif not _anchor.is_anchor(eqn):
            shared += variables
    for atom in shared:
        if isinstance(atom, core.Var):
            readers.pop(atom, None)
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


def can_overwrite(call: Call, leaves: Sequence[Any], index: int) -> bool:
    """For the lowering rule of `call`, whose leaves have these values."""
    if not (call.disposable[index] and _is_free_to_write(leaves[index])):
        return False
    jaxpr, eqn, _ = _jax.lowering_state()
    if jaxpr not in _last_readers:
        _last_readers[jaxpr] = _find_last_readers(jaxpr, eqn.primitive)
    atom = eqn.invars[index]
    return isinstance(atom, core.Var) and _last_readers[jaxpr].get(atom) == (id(eqn), index)
