"""Imports for the command, which has the process to itself."""

import gc
import importlib
import sys
from types import ModuleType


def import_for_good(name: str) -> ModuleType:
    """Modules never die, and searching them for garbage takes a fifth of a small job."""
    if name in sys.modules:
        return importlib.import_module(name)  # which waits for another thread's import
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
