"""What the primitive needs to know of an operation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from jaxmpi._communicator import Communicator

Arrays = Sequence[Any]


class Type(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @staticmethod
    def of(array: Any) -> "Type":
        return Type(tuple(array.shape), array.dtype)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


Types = Sequence[Type]


class Run(Protocol):
    """Applies an operation as part of another's derivative, and gives its results."""

    def __call__(self, operation: "Operation", leaves: Arrays, *controls: Any) -> Arrays: ...


@dataclass(frozen=True)
class Operation:
    """A linear map of all ranks' arrays, the leaves. Controls are integer arrays that steer it.

    The handler's operands are the leaves, then the controls; its results are ours, then the
    workspace. Unless a subclass says otherwise, result i belongs to leaf i.
    """

    comm: Communicator

    target: ClassVar[str | None]  # the XLA handler, or None for the identity
    repeatable: ClassVar[bool] = False  # jax.checkpoint may run it again, not keep its results
    starts_request: ClassVar[bool] = False  # its last results are a ticket and a receipt
    ends_request: ClassVar[bool] = False
    can_overflow: ClassVar[bool] = False  # a correct program may get an error, and try again

    def results(self, leaves: Types) -> Types:
        return leaves

    def workspace(self, leaves: Types) -> Types:
        return ()

    def attributes(self, leaves: Types) -> Sequence[int]:
        """For the handler. They must mean the same in the next run, so no addresses."""
        return ()

    def constant_in(self, controls: Arrays) -> tuple[int, ...]:
        """What the handler can take after the attributes, in place of these controls."""
        return ()

    def describe(self, leaves: Types) -> str:
        """The arguments, for messages. Ranks must agree on this text, so nothing rank-local."""
        return ", ".join(map(str, leaves))

    def communicator_name(self) -> int:
        return self.comm.name

    def in_place(self, leaves: Types) -> Sequence[bool]:
        """For each leaf, whether the handler can write its result over it."""
        return [False] * len(leaves)

    def must_be_in_place(self) -> bool:
        """Whether the handler relies on that. If not, it is done only where it saves a copy."""
        return False

    def is_same_on_all_ranks(self) -> bool:
        return False

    def is_lopsided(self) -> bool:
        """Whether some ranks may have no use for the results."""
        return False

    def tangents(self, run: Run, tangents: Arrays, controls: Arrays, results: Arrays) -> Arrays:
        """Those of the inexact results, from those of the inexact leaves."""
        return run(self, tangents, *controls)

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        """The cotangents of the inexact leaves, from those of the inexact results."""
        raise NotImplementedError

    def batch_axes(self) -> tuple[int, int]:
        """Where a batch axis goes in a leaf, and where it comes out in a result."""
        return 0, 0

    def batched(self, size: int) -> "Operation | None":
        """The operation for a batch of all leaves, or None if this one takes any mix as it is."""
        return None

    def unbatched_results(self) -> int:
        """How many results, at the end, are the same for all members of a batch."""
        return 0
