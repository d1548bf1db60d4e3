"""Distributed FFTs of decomposed arrays."""

import operator
from collections.abc import Iterable
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpi import _core
from jaxmpi._anchor import anchors_for
from jaxmpi._box_exchange import block_starts
from jaxmpi._communicator import world
from jaxmpi._decomposition import Decomposition
from jaxmpi._eager import dispatch
from jaxmpi._fft_plan import Transform, find_mkl, plan_route, transform_with_xla
from jaxmpi._leaves import Leaves
from jaxmpi._options import FFT_ENGINES, settings
from jaxmpi._primitive import bind

# The forward transform is divided by the number of cells to this power.
_NORMS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
_MISSING = {
    "builtin": "its axes may have at most 32768 cells",
    "mkl": "oneMKL is not installed: pip install 'jaxmpi[fft]'",
    "fftw": "the loader does not find libfftw3.so.3 and libfftw3f.so.3",
}


class FFT:
    """The transform of the whole array that `decomposition` cuts up, as `numpy.fft.fftn` does it.

    If `real`, it is `rfftn`, which halves the last of `axes`. Axes keep their order, and `spectral`
    says which block of the result each rank holds: even blocks over `spectral_grid` or, by default,
    those that take the least exchange. `engine` overrides the option `fft_engine`.
    """

    def __init__(
        self,
        decomposition: Decomposition,
        real: bool = False,
        norm: str | None = None,
        axes: int | Iterable[int] | None = None,
        *,
        spectral_grid: Iterable[int] | None = None,
        engine: str | None = None,
    ) -> None:
        if not isinstance(decomposition, Decomposition):
            raise TypeError(f"decomposition is {decomposition!r}; it must be a jm.Decomposition")
        if not isinstance(real, int | np.bool_):
            raise TypeError(f"real is {real!r}; it must be True or False")
        checked_norm(norm)
        if engine not in (None, *FFT_ENGINES):
            raise ValueError(f"engine is {engine!r}; it must be one of {', '.join(FFT_ENGINES)}")
        self.physical, self.real, self.norm = decomposition, bool(real), norm or "backward"
        self.axes = checked_axes(axes, decomposition.shape)
        self._engine = engine
        self._spectral_grid: tuple[int, ...] = ()
        if spectral_grid is not None:
            wanted = Decomposition(decomposition.shape, spectral_grid, comm=decomposition.comm)
            self._spectral_grid = wanted.grid
        self._route = plan_route(decomposition, self.axes, self.real, self._spectral_grid)
        self.spectral = self._route[-1].after
        self._key = (decomposition, self.real, self.norm, self.axes, self._spectral_grid, engine)
        self._hash = hash(self._key)
        self._choose_engine()

    def forward(self, x: Any) -> Any:
        """The block of `spectral`, from that of `physical`. Leading axes are batch axes."""
        return dispatch(self.physical.comm, _transform, (self, False), x)

    def inverse(self, k: Any) -> Any:
        """The block of `physical`, from that of `spectral`. It is real if the transform is."""
        return dispatch(self.physical.comm, _transform, (self, True), k)

    def wavenumbers(self, spacing: Any = 1.0, dtype: Any = float) -> tuple[jax.Array, ...]:
        """`2 pi fftfreq` along each of `axes`, shaped to broadcast against this rank's modes.

        `spacing` is the distance between cells: one number, or one for each of `axes`.
        """
        several = isinstance(spacing, tuple | list) or np.ndim(spacing) > 0
        spacings = tuple(spacing) if several else (spacing,) * len(self.axes)
        if len(spacings) != len(self.axes):
            raise ValueError(
                f"spacing is {spacing!r}; it must be one number or {len(self.axes)}, one for each "
                "transformed axis"
            )
        result = []
        for axis, distance in zip(self.axes, spacings, strict=True):
            if not isinstance(distance, jax.core.Tracer) and distance == 0:
                raise ValueError(f"spacing is {spacing!r}; it must not be 0")
            frequencies = np.fft.rfftfreq if self.real and axis == self.axes[-1] else np.fft.fftfreq
            own = 2 * np.pi * frequencies(self.physical.shape[axis])[self.spectral.slices[axis]]
            shape = [len(own) if other == axis else 1 for other in range(self.physical.ndim)]
            result.append(jnp.asarray(own.reshape(shape) / distance, dtype))
        return tuple(result)

    def operation(self, inverse: bool) -> Transform | None:
        """The call into the core, or None if XLA is the engine."""
        engine = self._choose_engine()
        if engine is None:
            return None
        cells = prod(self.physical.shape[axis] for axis in self.axes)
        power = _NORMS[self.norm]
        return Transform(
            *(self.physical.comm, self.physical, self.spectral, self.axes, self._spectral_grid),
            real=self.real,
            inverse=inverse,
            scale=float(cells) ** (power - 1 if inverse else -power),
            engine=engine,
            threads=settings["fft_threads"] or world.node.cores,
        )

    def _choose_engine(self) -> _core.FftEngine | None:
        """None stands for XLA."""
        name = self._engine or settings["fft_engine"]
        if name == "xla" or (name == "auto" and jax.default_backend() != "cpu"):
            return None
        find_mkl()
        engine = _core.FftEngine[name]
        if all(_core.fft_engine_takes(engine, self.physical.shape[axis]) for axis in self.axes):
            return engine
        if name == "auto":
            return None
        raise ValueError(f"the FFT engine is {name!r}, but {_MISSING[name]}")

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, FFT) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return f"FFT({self.physical!r}, real={self.real}, norm={self.norm!r}, axes={self.axes})"


def checked_norm(norm: Any) -> float:
    if not isinstance(norm, str | None) or norm not in _NORMS:
        raise ValueError(f"norm is {norm!r}; it must be None, 'backward', 'ortho' or 'forward'")
    return _NORMS[norm]


def checked_axes(axes: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    ndim = len(shape)
    try:
        listed = range(ndim) if axes is None else axes if np.iterable(axes) else [axes]
        given = tuple(map(operator.index, listed))
    except TypeError:
        raise TypeError(f"axes is {axes!r}; it must be None or whole numbers") from None
    result = tuple(axis % ndim for axis in given if -ndim <= axis < ndim)
    if not given or len(set(result)) != len(given):
        raise ValueError(
            f"axes is {axes!r}; it must be one or more different axes of the decomposition, "
            f"from {-ndim} to {ndim - 1}"
        )
    if any(shape[axis] == 0 for axis in result):
        raise ValueError(f"the shape is {shape}; an axis that is transformed must have a cell")
    return result


def as_operand(real: bool, name: str, array: Any) -> Any:
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(f"{name} has dtype {array.dtype}; an FFT needs numbers")
    # Integers are promoted as jax.numpy.fft does it.
    wide = array.dtype in (np.float64, np.complex128, np.int64, np.uint64)
    if not real:
        return array.astype(np.complex128 if wide else np.complex64)
    if jnp.iscomplexobj(array):
        raise TypeError(f"{name} has dtype {array.dtype}; with real=True it must be real")
    return array.astype(np.float64 if wide else np.float32)


def _transform(static: tuple[FFT, bool], x: Any) -> Any:
    fft, inverse = static
    leaves = Leaves(x, "k" if inverse else "x")
    d, space = (fft.spectral, "spectral") if inverse else (fft.physical, "physical")
    block_starts(leaves, f"rank {d.comm.rank}'s block of fft.{space}", d.local_shape)
    d.comm.check_open()
    arrays = [
        as_operand(fft.real and not inverse, name, array)
        for name, array in zip(leaves.names, leaves.originals, strict=True)
    ]
    operation, what = fft.operation(inverse), "FFT.inverse" if inverse else "FFT.forward"
    if operation is None:
        results = [transform_with_xla(what, y, fft._route, fft.real, inverse) for y in arrays]
        if power := _NORMS[fft.norm]:
            cells = prod(fft.physical.shape[axis] for axis in fft.axes)
            results = [y * cells ** (power if inverse else -power) for y in results]
    else:
        origin = leaves.origin(what)
        anchors = anchors_for(arrays) if len(arrays) > 1 else []
        results = [bind(operation, origin, [array], anchors=anchors)[0] for array in arrays]
    return jax.tree.unflatten(jax.tree.structure(x), results)
