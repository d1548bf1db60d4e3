"""One use of an operation in a program: the parameter of the primitive."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from jaxmpi._names import stable_name
from jaxmpi._operation import Arrays, Operation, Types
from jaxmpi._places import Line, current_line

T = TypeVar("T")

_LONGEST_TEXT = 240


@dataclass(frozen=True)
class Origin:
    """What the user called."""

    name: str
    structure: str = ""  # of the pytree
    derivation: tuple[str, ...] = ()  # "jvp" and "transpose", in the order in which JAX did them
    line: Line | None = field(default_factory=current_line)


@dataclass(frozen=True, repr=False)
class Call:
    operation: Operation
    origin: Origin
    control_count: int
    disposable: tuple[bool, ...]  # for each leaf, whether it was made where it is used
    always_batched: bool = False  # other ranks may see a batch where this one sees none
    constant: tuple[int, ...] = ()  # the control, if it is among the attributes and not an operand
    is_sealed: bool = False  # it has dropped its effects, in a program that is about to be compiled

    def split(self, operands: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """Into leaves, controls and anchors."""
        first = len(self.disposable)
        second = first + self.control_count
        return list(operands[:first]), list(operands[first:second]), list(operands[second:])

    def arguments(self, operands: Arrays) -> tuple[Arrays, Arrays, Arrays]:
        """The leaves, controls and anchors with which the call was made."""
        leaves, controls, anchors = self.split(operands)
        return leaves, [np.array(self.constant, np.int32)] if self.constant else controls, anchors

    def identify(self, leaves: Types) -> tuple[int, str]:
        """A signature that the ranks must agree on, and the same in words."""
        origin = self.origin
        steps = [f"{step} of" for step in reversed(origin.derivation)]
        parts = [*steps, origin.name, self.operation.describe(leaves), origin.structure]
        text = " ".join(filter(None, parts))
        signature = stable_name(text)
        if len(text) > _LONGEST_TEXT:
            text = f"{text[:_LONGEST_TEXT]}... ({len(leaves)} arrays, hash {signature % 2**24:06x})"
        return signature, text

    def __repr__(self) -> str:
        return " ".join([self.origin.name, *self.origin.derivation])
