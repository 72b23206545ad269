"""A module or folder per input format: files in, `Trace` out. `registry` lists them."""

from wavespan.importers.discovery import Run, find_runs
from wavespan.importers.reading import read_files

__all__ = ["Run", "find_runs", "read_files"]
