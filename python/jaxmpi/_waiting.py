"""Waits for the programs that JAX is still running."""

import os
import weakref
from contextlib import suppress

import jax
import numpy as np

from jaxmpi import _core
from jaxmpi._jax import core, dispatch, xla_bridge

_marker = jax.jit(lambda flag: ~flag)


def wait_for_programs() -> None:
    """A device runs programs in order, so the end of a new one is the end of all."""
    if not xla_bridge.backends_are_initialized():
        return
    with core.eval_context(), jax.disable_jit(False), jax.transfer_guard("allow"):
        for device in {*jax.local_devices(), *jax.local_devices(backend="cpu")}:
            _marker(jax.device_put(np.False_, device)).block_until_ready()


class _BarrierToken:
    """Stands in for the tokens that sealed programs do not give to `jax.effects_barrier`."""

    def __init__(self) -> None:
        self._process = os.getpid()

    def block_until_ready(self) -> None:
        if self._process != os.getpid():  # a forked child has none of XLA's threads
            return
        weakref.finalize(self, join_effects_barrier)  # JAX drops a token that it has waited for
        wait_for_programs()
        if error := _core.peek_error():
            raise jax.errors.JaxRuntimeError(f"jaxmpi: {error}")


def join_effects_barrier() -> None:
    """For this thread, as JAX's tokens are."""
    dispatch.runtime_tokens.output_runtime_tokens.setdefault("jaxmpi", _BarrierToken())


def mark_as_seen(raised: BaseException) -> None:
    """An error that reaches the caller need not wait for `flush`."""
    if (error := _core.peek_error()) and error in str(raised):
        _core.take_error()
        if isinstance(raised, ValueError):  # as JAX's fast path has it
            raise jax.errors.JaxRuntimeError(str(raised)) from None


def flush() -> None:
    """Waits for all communication so far, and raises its first error."""
    wait_for_programs()
    if error := _core.take_error():
        # JAX's own tokens carry the same error, and would fail every later call with it.
        with suppress(Exception):
            dispatch.runtime_tokens.block_until_ready()
        dispatch.runtime_tokens.clear()
        raise jax.errors.JaxRuntimeError(f"jaxmpi: {error}")
