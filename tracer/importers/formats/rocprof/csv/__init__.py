"""The CSV files of rocprofv3, of `rocpd convert`, and of rocprof v1 and v2."""

from collections.abc import Sequence

from wavespan.importers.formats.rocprof.csv.headers import CsvFile, identify
from wavespan.importers.formats.rocprof.csv.sets import group
from wavespan.importers.readers.input_file import InputFile
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

__all__ = ["group", "read_set", "recognises"]


def recognises(file: InputFile, head: bytes) -> bool:
    """Whether the file has the header of a table that we know."""
    return identify(file, head) is not None


def read_set(files: Sequence[CsvFile], spill: Spill) -> Trace:
    """Read one of the sets that `group` made."""
    from wavespan.importers.formats.rocprof.csv import reader  # loads Arrow's CSV reader

    return reader.read_set(files, spill)
