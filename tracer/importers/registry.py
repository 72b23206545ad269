"""The importers, each loaded only when no earlier one has recognised a file."""

import importlib
from typing import Protocol, cast

from wavespan.importers.readers.input_file import InputFile
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

IMPORTERS: dict[str, str] = {
    "wspan": "wavespan captures",
    "rocprof.rocpd": "rocpd",
    "rocprof.v3_json": "rocprofv3 JSON",
    "rpd": "rocmProfileData",
    "rocprof.v1.events": "rocprof v1 JSON",
    "rocprof.v1.tables": "rocprof v1 SQLite",
    "pytorch": "PyTorch profiler traces",
    "rocprof.csv": "rocprofv3, rocprof and rocprof-compute CSV",
}
"""Module and format name, our own first. Of equally full copies of one run, the first is kept."""


class Importer(Protocol):
    """A module that reads one format.

    Each file is read, or fails, on its own. If files belong together, the module has two functions
    in place of `read`: `group(files)` parts those of one folder into a list of sets, and
    `read_set(files, spill)` reads one of them. With `TAKES_RANKS`, that also gets the ranks that
    the user chose.
    """

    def recognises(self, file: InputFile, head: bytes) -> bool:
        """Whether the file, which starts with `head`, is of this format."""

    def read(self, file: InputFile, spill: Spill) -> Trace:
        """Read a file that it recognised."""


def importer_named(name: str) -> Importer:
    """The module of that name."""
    return cast("Importer", importlib.import_module(f"wavespan.importers.formats.{name}"))


def format_of(file: InputFile, head: bytes) -> str | None:
    """The name of the importer that reads this file."""
    return next((name for name in IMPORTERS if importer_named(name).recognises(file, head)), None)
