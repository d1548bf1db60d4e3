"""Modules that stand in for mpi4jax and jaxDecomp."""

import importlib
import os
import sys

# On the module path, this does what `install` does, at the first import of either package.
REDIRECTS = os.path.join(os.path.dirname(__file__), "redirects")

_MODULES = (
    "mpi4jax",
    "jaxdecomp",
    *(f"jaxdecomp.{part}" for part in ("fft", "halo", "transpose", "typing")),
)


def install() -> None:
    """From now on, `import mpi4jax` and `import jaxdecomp` give jaxmpi's modules."""
    for name in _MODULES:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not file.startswith(os.path.dirname(__file__)):
            raise ImportError(
                f"{name} has already been imported from {file}; call jaxmpi.compat.install() "
                "before that, or start the program with `jaxmpi run --compat`"
            )
    sys.modules.update({name: importlib.import_module(f"{__name__}.{name}") for name in _MODULES})
