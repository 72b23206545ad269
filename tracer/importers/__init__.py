"""Files in, and what they say out. `registry` lists the importers, which are in `formats`."""

from wavespan.importers.discovery import Run, find_runs
from wavespan.importers.reading import read_files

__all__ = ["Run", "find_runs", "read_files"]
