"""A pytree as a list of arrays that the core can carry, and back."""

import re
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import _core
from jaxmpi._call import Origin
from jaxmpi._operation import Arrays


@jax.tree_util.register_static
@dataclass(frozen=True)
class Unread:
    """A `jax.ShapeDtypeStruct` in a form that can pass through `jax.jit`."""

    shape: tuple[int, ...]
    dtype: Any


Outline = tuple[Any, tuple[Unread, ...]]  # a pytree without its values


def hide_unread(tree: Any) -> Any:
    """For an argument that need not be read, before it goes to `dispatch`."""
    return jax.tree.map(
        lambda x: Unread(x.shape, x.dtype) if type(x) is jax.ShapeDtypeStruct else x, tree
    )


def _as_array(leaf: Any, where: str, readable: bool) -> Any:
    if isinstance(leaf, Unread | jax.ShapeDtypeStruct):
        if readable:
            raise TypeError(f"{where} is a ShapeDtypeStruct, but this rank must send its values")
        dtype: Any = jax.dtypes.canonicalize_dtype(leaf.dtype, True)
        return jnp.zeros(leaf.shape, dtype)
    if getattr(leaf, "dtype", None) == jax.dtypes.float0:
        return leaf
    if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float | complex):
        raise TypeError(f"{where} is {leaf!r}; it must be an array or a number")
    return jnp.asarray(leaf)


def _is_key(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jax.dtypes.prng_key)


def _carried(array: Any) -> Any:
    if _is_key(array.dtype):
        return jax.random.key_data(array)
    if array.dtype == jax.dtypes.float0:
        return jnp.zeros(array.shape, bool)
    if array.dtype.name in _core.DTYPES:
        return array
    return array.astype(np.int8 if jnp.issubdtype(array.dtype, jnp.integer) else np.float32)


def _restored(result: Any, original: Any) -> Any:
    if _is_key(original.dtype):
        return jax.random.wrap_key_data(result, impl=jax.random.key_impl(original))
    if original.dtype == jax.dtypes.float0:
        return np.zeros(result.shape, jax.dtypes.float0)
    if original.dtype.name in _core.DTYPES or result.dtype != _carried(original).dtype:
        return result
    return result.astype(original.dtype)


class Leaves:
    """`arrays` hold keys as their data, and dtypes narrower than a byte widened."""

    def __init__(self, tree: Any, argument: str = "x", readable: bool = True) -> None:
        found, self._tree = jax.tree.flatten_with_path(tree, lambda x: isinstance(x, Unread))
        # Addresses in the keys of custom nodes differ between ranks.
        self._paths = [re.sub(r" at 0x\w+", "", jax.tree_util.keystr(path)) for path, _ in found]
        self.names = [argument + path for path in self._paths]
        self.originals = [
            _as_array(leaf, name, readable)
            for (_, leaf), name in zip(found, self.names, strict=True)
        ]
        self.arrays = list(map(_carried, self.originals))

    def outline(self) -> Outline:
        return self._tree, tuple(Unread(leaf.shape, leaf.dtype) for leaf in self.originals)

    @staticmethod
    def from_outline(outline: Outline) -> "Leaves":
        return Leaves(jax.tree.unflatten(*outline), readable=False)

    def origin(self, name: str) -> Origin:
        """Of a call to `name` with this pytree, on whose structure the ranks must agree."""
        labels = [
            path if original.dtype == array.dtype else f"{path}:{original.dtype}"
            for path, original, array in zip(self._paths, self.originals, self.arrays, strict=True)
        ]
        return Origin(name, f"as {', '.join(labels)}" if any(labels) else "")

    def rebuild(self, results: Arrays) -> Any:
        return jax.tree.unflatten(self._tree, map(_restored, results, self.originals))
