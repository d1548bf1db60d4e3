"""The interface of jaxDecomp 0.3, on `jm.sharded`."""

from typing import Any, NoReturn

from jaxmpi.compat.jaxdecomp._constants import (
    CONSTANTS,
    HaloCommBackend,
    JAXDecompConfig,
    TransposeCommBackend,
    config,
)
from jaxmpi.compat.jaxdecomp._pencils import (
    get_fft_output_sharding,
    get_output_specs,
    validate_spec_matches_mesh,
)
from jaxmpi.compat.jaxdecomp.fft import fftfreq3d, pfft3d, pifft3d, rfftfreq3d
from jaxmpi.compat.jaxdecomp.halo import halo_exchange
from jaxmpi.compat.jaxdecomp.transpose import (
    transposeXtoY,
    transposeXtoZ,
    transposeYtoX,
    transposeYtoZ,
    transposeZtoX,
    transposeZtoY,
)

__version__ = "0.3.5"

__all__ = [
    "HaloCommBackend",
    "JAXDecompConfig",
    "TransposeCommBackend",
    "config",
    "fftfreq3d",
    "finalize",
    "get_autotuned_config",
    "get_fft_output_sharding",
    "get_output_specs",
    "get_pencil_info",
    "halo_exchange",
    "init",
    "make_config",
    "pfft3d",
    "pifft3d",
    "rfftfreq3d",
    "transposeXtoY",
    "transposeXtoZ",
    "transposeYtoX",
    "transposeYtoZ",
    "transposeZtoX",
    "transposeZtoY",
    "validate_spec_matches_mesh",
]
__all__ += CONSTANTS
globals().update(CONSTANTS)


def init() -> None:
    """Importing this module has started MPI, so nothing is left to do."""


def finalize() -> None:
    """MPI ends with the program, so nothing is left to do."""


def _needs_cudecomp(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        "this call configures cuDecomp, which jaxmpi does not use; jm.autotune finds the fastest "
        "grid, and a jm.Decomposition describes its pencils"
    )


get_autotuned_config = get_pencil_info = make_config = _needs_cudecomp
