"""The collectives as operations: a row each for shapes, and their adjoints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmpi import _core
from jaxmpi._core import Collective as Kind
from jaxmpi._operation import Arrays, Operation, Run, Type, Types
from jaxmpi._reducers import SUM, Reducer

# Whether the input, and the result, has a leading axis over the ranks.
_RANK_AXES = {
    Kind.reduce_scatter: (True, False),
    Kind.scatter: (True, False),
    Kind.allgather: (False, True),
    Kind.gather: (False, True),
    Kind.alltoall: (True, True),
}
_ADJOINTS = {
    Kind.reduce: Kind.bcast,
    Kind.reduce_scatter: Kind.allgather,
    Kind.gather: Kind.scatter,
}
_ADJOINTS |= {adjoint: kind for kind, adjoint in _ADJOINTS.items()}
_REDUCING = {Kind.allreduce, Kind.reduce, Kind.reduce_scatter, Kind.scan, Kind.exclusive_scan}
_LOPSIDED = {Kind.reduce, Kind.gather, Kind.exclusive_scan, Kind.open_shift, Kind.permute}


@dataclass(frozen=True)
class Collective(Operation):
    """Its control, if it has one, holds the root, the offset or the flattened pairs."""

    kind: Kind
    reducer: Reducer = SUM
    off_root: bool = False  # a gather is known to give this rank nothing

    target = "jaxmpi_collective"

    def batch_axes(self) -> tuple[int, int]:
        split, joined = _RANK_AXES.get(self.kind, (False, False))
        return int(split), int(joined)

    def results(self, leaves: Types) -> Types:
        split, joined = self.batch_axes()
        rows = (0 if self.off_root else self.comm.size,) * joined
        return [Type(rows + shape[split:], dtype) for shape, dtype in leaves]

    def attributes(self, leaves: Types) -> Sequence[int]:
        reducer = self.reducer
        reduction = _core.REDUCTIONS.index(reducer.reduction)
        return self.kind.value, reduction, reducer.name == "mean", reducer.user_defined

    def constant_in(self, controls: Arrays) -> tuple[int, ...]:
        """To read a root or an offset from a GPU's memory, the host would wait for its stream."""
        is_known = controls and isinstance(controls[0], np.ndarray) and controls[0].size == 1
        return (controls[0].item(),) if is_known else ()

    def describe(self, leaves: Types) -> str:
        if self.kind == Kind.scatter:  # off the root the leading axis may be empty
            leaves = [Type((self.comm.size, *shape[1:]), dtype) for shape, dtype in leaves]
        qualifiers = {
            self.reducer.name: self.kind in _REDUCING,
            "exclusive": self.kind == Kind.exclusive_scan,
            "open": self.kind == Kind.open_shift,
        }
        words = [word for word, applies in qualifiers.items() if applies]
        return " ".join([*words, super().describe(leaves)])

    def in_place(self, leaves: Types) -> Sequence[bool]:
        split, joined = self.batch_axes()
        swaps = self.kind in (Kind.shift, Kind.open_shift, Kind.permute)
        swaps |= self.kind == Kind.alltoall and self.comm.size > 2
        return [split == joined and not (swaps and self.comm.spans_nodes)] * len(leaves)

    def is_same_on_all_ranks(self) -> bool:
        return self.kind in (Kind.allreduce, Kind.bcast, Kind.allgather)

    def is_lopsided(self) -> bool:
        return self.kind in _LOPSIDED

    def tangents(self, run: Run, tangents: Arrays, controls: Arrays, results: Arrays) -> Arrays:
        self.check_linear()
        return run(self, tangents, *controls)

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        self.check_linear()
        size = self.comm.size
        if self.kind in (Kind.scan, Kind.exclusive_scan):
            return mirrored(run, self, run(self, mirrored(run, self, cotangents)))
        if self.kind in (Kind.shift, Kind.open_shift):
            return run(self, cotangents, -controls[0])
        if self.kind == Kind.permute:
            return run(self, cotangents, jnp.reshape(controls[0], (-1, 2))[:, ::-1].ravel())
        if self.kind not in _ADJOINTS:
            return run(self, cotangents)
        off_root = self.kind == Kind.scatter and any(shape[0] == 0 for shape, _ in leaves)
        adjoint = replace(self, kind=_ADJOINTS[self.kind], reducer=SUM, off_root=off_root)
        if self.reducer.name == "mean":
            cotangents = [cotangent / size for cotangent in cotangents]
        return run(adjoint, cotangents, *controls)

    def check_linear(self) -> None:
        if self.reducer.name not in ("sum", "mean"):
            raise TypeError(
                f"a reduction by {self.reducer.name} is not linear: it has no such rule"
            )


def mirrored(run: Any, operation: Operation, leaves: Arrays) -> Arrays:
    """The leaves of the rank that is as far from the last as this one is from the first."""
    ranks = np.arange(operation.comm.size, dtype=np.int32)
    pairs = np.stack([ranks, ranks[::-1]], axis=1).ravel()
    return run(Collective(operation.comm, Kind.permute), leaves, pairs)


@dataclass(frozen=True)
class Total(Collective):
    """A sum that counts once, however many ranks hold it."""

    kind: Kind = Kind.allreduce

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        return run(Shared(self.comm), cotangents)


@dataclass(frozen=True)
class Shared(Operation):
    """Turns a value that counts once into a copy on each rank."""

    target = None

    def is_same_on_all_ranks(self) -> bool:
        return True

    def adjoint(self, run: Run, cotangents: Arrays, controls: Arrays, leaves: Types) -> Arrays:
        return run(Total(self.comm), cotangents)
