"""A module or folder per input format: files in, `Trace` out. `registry` lists them."""

from wavespan.importers.discovery import Run, find_runs
from wavespan.importers.reading import read_inputs

__all__ = ["Run", "find_runs", "read_inputs"]
