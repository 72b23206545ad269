"""Writes a prepared trace to a file, in the format that the file's name asks for."""

import contextlib
from pathlib import Path

from wavespan.exporters import exporter_for, suffix_of
from wavespan.exporters.options import ExportOptions, ExportReport
from wavespan.schemas.errors import InputError
from wavespan.schemas.trace import Trace
from wavespan.stages.pipeline import for_display

_STORED_RECORDS_ONLY = (".wspan", ".parquet", ".pprof")


def refuse_overwriting(trace: Trace, path: Path) -> None:
    """Raise if `path` is one of the trace's input files, under any name."""
    for source in trace.files if path.exists() else ():
        with contextlib.suppress(OSError):
            if path.samefile(source):
                raise InputError(f"{path} is one of the inputs. Choose another name for -o.")


def write(trace: Trace, path: Path, options: ExportOptions) -> ExportReport:
    """The report's notes and losses are those that the trace did not have yet."""
    refuse_overwriting(trace, path)
    shown = trace if suffix_of(path) in _STORED_RECORDS_ONLY else for_display(trace)
    report = exporter_for(path)(shown, path, options)
    known = set(trace.notes)
    report.notes += [note for note in shown.notes if note not in known]
    return report
