"""Moving boxes of cells between two layouts of an array, as an operation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from math import prod
from typing import Any, Self

from jaxmpi._axes import Shape
from jaxmpi._core import Layout
from jaxmpi._leaves import Leaves
from jaxmpi._operation import Arrays, Operation, Run, Type, Types
from jaxmpi._primitive import bind
from jaxmpi._request import Halves, Request, inexact, start


class Kind(Enum):
    move = auto()  # each cell goes to one place, so the adjoint moves it back
    replicate = auto()
    pad = auto()
    update_halo = auto()


def padded(block: Shape, widths: Shape) -> Shape:
    return tuple(length + 2 * width for length, width in zip(block, widths, strict=True))


def block_starts(leaves: Leaves, what: str, *allowed: Shape) -> list[int]:
    """For each leaf, the axis at which its block starts. That must have an allowed shape."""
    ndim = len(allowed[0])
    for name, leaf in zip(leaves.names, leaves.originals, strict=True):
        if leaf.shape[-ndim:] not in allowed:
            raise ValueError(
                f"{name} has shape {leaf.shape}; after any batch axes it must have "
                f"{allowed[0]}, the shape of {what}"
            )
    return [leaf.ndim - ndim for leaf in leaves.originals]


@dataclass(frozen=True)
class BoxExchange(Operation):
    """A leaf's axes are its batch axes, those of the block and, in a key's data, the key's own."""

    kind: Kind
    start: Layout
    end: Layout
    arguments: str  # in words
    node_local: bool
    widths: Shape = ()
    periodic: tuple[bool, ...] = ()
    backward: bool = False  # from `end` to `start`, adding up the copies of each cell
    key_axes: tuple[int, ...] = ()  # how many each leaf has; empty if none has any

    target = "jaxmpi_box_exchange"

    def _fitted(self, name: str, leaves: Leaves) -> Self:
        pairs = zip(leaves.arrays, leaves.originals, strict=True)
        key_axes = tuple(array.ndim - original.ndim for array, original in pairs)
        if self.backward and any(key_axes):
            raise TypeError(f"{name} adds cells up; it takes numbers, not PRNG keys")
        self.comm.check_open()
        return replace(self, key_axes=key_axes) if any(key_axes) else self

    def apply(self, name: str, leaves: Leaves, arrays: Arrays | None = None) -> list[Any]:
        """To the arrays of `leaves`, or to others that stand in for them."""
        operation = self._fitted(name, leaves)
        return bind(operation, leaves.origin(name), leaves.arrays if arrays is None else arrays)

    def begin(self, name: str, leaves: Leaves) -> Request:
        """Only a halo update has a non-blocking form."""
        halves = _HaloHalves(self._fitted(name, leaves), tuple(map(Type.of, leaves.arrays)))
        return start(halves, leaves.origin(name), leaves.arrays, leaves)

    def _parts(self, leaves: Types) -> Iterator[tuple[Shape, Shape]]:
        """The axes before and after each leaf's block."""
        for index, (shape, _) in enumerate(leaves):
            stop = len(shape) - (self.key_axes[index] if self.key_axes else 0)
            yield shape[: stop - len(self.start.shape)], shape[stop:]

    def _with_block(self, leaves: Types, block: Shape) -> Types:
        return [
            Type(batch + block + key, leaf.dtype)
            for leaf, (batch, key) in zip(leaves, self._parts(leaves), strict=True)
        ]

    def results(self, leaves: Types) -> Types:
        if self.kind == Kind.update_halo:
            return leaves
        block = (self.start if self.backward else self.end).block_shape(self.comm.rank)
        adds_ghosts = self.kind == Kind.pad and not self.backward
        return self._with_block(leaves, padded(block, self.widths) if adds_ghosts else block)

    def attributes(self, leaves: Types) -> Sequence[int]:
        parts = list(self._parts(leaves))
        sizes = [[prod(part[side]) for part in parts] for side in (0, 1)]
        lists = [self.start.words, self.end.words, self.widths, self.periodic, *sizes]
        words = [word for values in lists for word in (len(values), *values)]
        return self.kind == Kind.update_halo, self.backward, self.node_local, *words

    def describe(self, leaves: Types) -> str:
        types = super().describe(self._with_block(leaves, self.start.shape))
        return f"{types} {self.arguments}{'' if self.node_local else ' node_local=False'}"

    def in_place(self, leaves: Types) -> Sequence[bool]:
        return [self.kind == Kind.update_halo] * len(leaves)

    def is_same_on_all_ranks(self) -> bool:
        return self.kind == Kind.replicate and not self.backward

    def is_lopsided(self) -> bool:
        layout = self.start if self.backward else self.end
        return any(0 in layout.block_lengths(axis) for axis in range(len(layout.shape)))

    def tangents(self, run: Run, tangents: Arrays, controls: Arrays, results: Arrays) -> Arrays:
        return run(replace(self, key_axes=()), tangents)

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        if self.kind == Kind.move:
            return run(replace(self, start=self.end, end=self.start, key_axes=()), cotangents)
        return run(replace(self, backward=not self.backward, key_axes=()), cotangents)


@dataclass(frozen=True)
class _HaloHalves(Halves):
    def carries_leaves(self) -> bool:
        return True

    def for_tangents(self) -> Self:
        return replace(self, twin=replace(self.twin, key_axes=()), sent=inexact(self.sent))

    def for_cotangents(self) -> Self:
        twin = replace(self.twin, backward=not self.twin.backward)
        return replace(self, twin=twin).for_tangents()
