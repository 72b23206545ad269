"""Files in, and what they say out. `registry` lists the importers, which are in `formats`."""

from wavespan.importers.discovery import RunFiles, find_runs
from wavespan.importers.reading import read_files

__all__ = ["RunFiles", "find_runs", "read_files"]
