"""The collector's functions, where this process is being recorded."""

import os

TYPE_CHECKING = False  # saves importing `typing`
if TYPE_CHECKING:
    import ctypes


def _loaded() -> "ctypes.PyDLL | None":
    if not (os.environ.get("WAVESPAN_OUTPUT") or os.environ.get("WAVESPAN_DORMANT")):
        return None
    import ctypes

    # These calls are short, so they keep the interpreter's lock: taking it back could be slow.
    process = ctypes.PyDLL(None)
    if not hasattr(process, "wavespan_python_begin"):
        return None
    process.wavespan_python_begin.restype = ctypes.c_void_p
    process.wavespan_python_end.argtypes = [ctypes.c_void_p]
    for name in ("end", "mark", "pause", "resume", "link", "unlink", "find_trace"):
        getattr(process, f"wavespan_python_{name}").restype = None
    return process


collector = _loaded()
