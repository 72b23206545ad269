"""Loads the per-record loops in `native/encode`."""

import functools
import os
from typing import Any

from wavespan import _bindings

from .errors import OutputError

ffi: Any = _bindings.ffi


@functools.cache
def library() -> Any:
    """The functions that `native/encode/*_api.h` declare. Calls release the GIL."""
    folder = os.path.dirname(_bindings.__file__)
    try:
        return ffi.dlopen(os.path.join(folder, "lib", "libwavespan_encode.so"))
    except OSError as error:
        raise OutputError(f"cannot load the encoder: {error}. Reinstall wavespan.") from error
