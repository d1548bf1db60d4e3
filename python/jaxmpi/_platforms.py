"""Gives the handlers to each of JAX's platforms, and remembers which of them have refused.

An accelerator's plugin gets them only once it has been loaded. Handed in earlier, they would wait
in JAX's queue, and a refusal would come out of the plugin's own start and disable it.
"""

import functools
import os

import jax

from jaxmpi import _core, _cray, _gpu_aware, _gpu_choice
from jaxmpi._jax import has_plugin, xla_bridge
from jaxmpi._options import settings

# By JAX's name for a platform: XLA's name, and the core's for the runtime behind it.
_ACCELERATORS = {"cuda": ("CUDA", "cuda"), "oneapi": ("ONEAPI", "sycl"), "sycl": ("SYCL", "sycl")}
SYCL_MODULE = os.path.join(os.path.dirname(_core.__file__), "libjaxmpi_sycl.so")

_refusals: dict[str, str] = {}


def _register(xla_name: str, runtime: str) -> None:
    for target, handler in _core.handlers(runtime).items():
        jax.ffi.register_ffi_target(target, handler, platform=xla_name)


@functools.cache
def _sycl_problem() -> str | None:
    if not os.path.exists(SYCL_MODULE):
        return "jaxmpi was built without its SYCL module"
    try:
        _core.load_sycl_module(SYCL_MODULE)
    except RuntimeError as error:
        return f"the SYCL module does not load: {error}"
    if len(runtimes := _cray.loaded_libraries("libsycl.so")) > 1:
        return f"the plugin and the SYCL module use different runtimes: {sorted(runtimes)}"
    return None


@functools.cache
def _set_up(platform: str) -> None:
    xla_name, runtime = _ACCELERATORS[platform]
    if not xla_bridge.backends_are_initialized():
        _gpu_choice.choose_before_start(platform)
    if runtime == "sycl" and _sycl_problem():
        return
    _core.set_mpi_objection(runtime, _gpu_aware.objection(runtime))
    try:
        _register(xla_name, runtime)
    except Exception as error:
        _refusals[platform] = str(error)


def _on_plugin(**_: object) -> None:
    for platform in filter(has_plugin, _ACCELERATORS):
        _set_up(platform)


def why_callbacks(platform: str) -> str | None:
    """Why calls on a platform go through host callbacks, or None if they use the handlers."""
    if settings["host_callbacks"]:
        return "the option host_callbacks is on"
    if platform == "cpu":
        return None
    if platform not in _ACCELERATORS:
        return f"jaxmpi has no handlers for {platform}"
    _on_plugin()  # one that was loaded by hand, without a C API, has not called
    if platform in _refusals:
        raise RuntimeError(
            f"JAX's {platform} plugin has refused jaxmpi's handlers: {_refusals[platform]}. Use a "
            "plugin of the same release as jaxlib, or set JAXMPI_HOST_CALLBACKS=1, which is slower."
        )
    return _sycl_problem() if _ACCELERATORS[platform][1] == "sycl" else None


_register("cpu", "cpu")
xla_bridge.register_plugin_callbacks(_on_plugin)
_gpu_choice.choose_after_start()
