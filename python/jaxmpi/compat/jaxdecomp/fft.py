"""jaxDecomp's three-dimensional FFTs."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxmpi._fft import as_operand
from jaxmpi.compat.jaxdecomp._constants import check_backend, config
from jaxmpi.compat.jaxdecomp._pencils import (
    LEFT,
    RIGHT,
    UNCHANGED,
    fft_carriers,
    pencil_type_of,
    settled,
    turned,
    with_batch,
)
from jaxmpi.compat.jaxdecomp._rotation import rotated
from jaxmpi.sharded._dispatch import dispatch
from jaxmpi.sharded._fft import bind_fft, call_of, describe
from jaxmpi.sharded._specs import Placement

__all__ = ["fftfreq3d", "pfft3d", "pifft3d", "rfftfreq3d"]


def _pfft(a: Any, placement: Placement, norm: str | None, inverse: bool) -> Any:
    pencil_type = pencil_type_of(placement.mesh)
    carriers = with_batch(fft_carriers(pencil_type, inverse), a.ndim)
    turn = (RIGHT if inverse else LEFT) if config.transpose_axis_contiguous else UNCHANGED
    before, after = (turn, UNCHANGED) if inverse else (UNCHANGED, turn)
    a = as_operand(False, "a", a)
    field = jax.ShapeDtypeStruct(turned(a.shape, before), a.dtype)
    placement = placement._replace(spec=turned(placement.spec, before))
    placement = settled(
        field, placement, fft_carriers(pencil_type, False) if inverse else UNCHANGED
    )
    fft = describe(field, None, (-3, -2, -1), norm, False, inverse)
    return bind_fft(a, rotated(call_of(fft, placement, carriers), before, after))


def pfft3d(a: Any, norm: str | None = "backward", backend: str = "JAX") -> Any:
    """The FFT of a field with axes (X, Y, Z). The result's are (Y, Z, X), unless
    `config.transpose_axis_contiguous` is off."""
    check_backend(backend)
    return dispatch(_pfft, a, norm, False)


def pifft3d(a: Any, norm: str | None = "backward", backend: str = "JAX") -> Any:
    """The inverse of `pfft3d`."""
    check_backend(backend)
    return dispatch(_pfft, a, norm, True)


def _wavenumbers(array: Any, d: float, along_second: Any) -> tuple[Any, Any, Any]:
    if not jnp.iscomplexobj(array):
        raise TypeError(f"array has dtype {array.dtype}; it must be complex, as pfft3d gives it")
    dtype = jnp.finfo(array.dtype).dtype
    first, second, third = (
        2 * jnp.pi * frequencies(length, d, dtype=dtype)
        for frequencies, length in zip(
            (jnp.fft.fftfreq, along_second, jnp.fft.fftfreq), array.shape[-3:], strict=True
        )
    )
    return third[None, None, :], first[:, None, None], second[None, :, None]


def fftfreq3d(array: Any, d: float = 1.0) -> tuple[Any, Any, Any]:
    """`2 pi fftfreq` along the modes' axes 2, 0 and 1, shaped to broadcast against them."""
    return _wavenumbers(array, d, jnp.fft.fftfreq)


def rfftfreq3d(array: Any, d: float = 1.0) -> tuple[Any, Any, Any]:
    """As `fftfreq3d`, but with `rfftfreq` along axis 1."""
    return _wavenumbers(array, d, jnp.fft.rfftfreq)
