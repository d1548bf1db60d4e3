"""What a call's lowering needs to know of the jaxpr around it."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from jaxmpi._jax import core

_Found = TypeVar("_Found")


def once_per_jaxpr(find: Callable[[Any, Any], _Found]) -> Callable[[Any, Any], _Found]:
    """For `find(jaxpr, primitive)`, which every call in the jaxpr asks for."""
    found: WeakKeyDictionary[Any, _Found] = WeakKeyDictionary()

    @wraps(find)
    def remembering(jaxpr: Any, primitive: Any) -> _Found:
        if jaxpr not in found:
            found[jaxpr] = find(jaxpr, primitive)
        return found[jaxpr]

    return remembering


def variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if isinstance(atom, core.Var)]
