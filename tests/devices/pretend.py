"""Import this before jaxmpi, and every call runs on a pretended accelerator.

It plays JAX's plugin: it is loaded and started as one, takes jaxmpi's handlers for its platform,
and has the CPU backend call those in place of the CPU's. The environment describes the machine:

DOUBLES          the folder with the libraries that conftest.py builds
DOUBLES_PLUGIN   cuda (the default), oneapi or sycl
DOUBLES_GPUS     how many GPUs the node has
DOUBLES_FAILING  the functions of the doubles that fail, or "kernels" for kernels that do nothing
DOUBLES_AWARE    1, for a GPU-aware MPI
"""

import ctypes
import os

import jax
from jax._src import xla_bridge
from jaxlib import xla_client

_PLATFORM = os.environ.get("DOUBLES_PLUGIN", "cuda")
_register = jax.ffi.register_ffi_target
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

_handlers = {}
client_options = {}  # with which JAX has started the plugin


def _load(name, mode=ctypes.RTLD_LOCAL):
    return ctypes.CDLL(os.path.join(os.environ["DOUBLES"], name), mode)


def _take_handler(name, capsule, *_):
    if name.startswith("jaxmpi"):
        _handlers[name] = ctypes.c_void_p(_address_in(capsule, None))


def _register_unless_ours(name, handler, platform="cpu", **options):
    if platform != "cpu" or not name.startswith("jaxmpi"):
        _register(name, handler, platform, **options)


def _start():
    client_options.update(xla_bridge._options_from_jax_configs(_PLATFORM))
    os.environ["DOUBLES_GPU"] = str(client_options.get("visible_devices", [0])[0])
    _plugin.wrap_handler.restype = ctypes.c_void_p
    for name, handler in _handlers.items():
        _register(name, jax.ffi.pycapsule(ctypes.c_void_p(_plugin.wrap_handler(handler))))
    raise RuntimeError("the CPU backend stands in for it")


_plugin = _load("cuda_plugin.so" if _PLATFORM == "cuda" else "sycl_plugin.so")
if _PLATFORM == "cuda":
    _load("libnccl.so.2")
if os.environ.get("DOUBLES_AWARE") == "1":
    _load("aware_mpi.so", ctypes.RTLD_GLOBAL)  # before the real one, whose names it takes
    from mpi4py import MPI

    os.environ["DOUBLES_MPI4PY"] = MPI.__file__

jax.ffi.register_ffi_target = _register_unless_ours
xla_client.register_custom_call_handler(_PLATFORM.upper(), _take_handler)
xla_bridge.hardware_utils.has_visible_nvidia_gpu = lambda: True
xla_bridge._plugin_callbacks.clear()  # JAX's own would want a real C API
xla_bridge.register_backend_factory(_PLATFORM, _start, fail_quietly=True, c_api=object())
