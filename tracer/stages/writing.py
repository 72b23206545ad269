"""Writes a prepared trace to a file, in the format that the file's name asks for."""

import contextlib
from pathlib import Path

from wavespan.exporters import exporter_for, is_perfetto, suffix_of
from wavespan.exporters.options import ExportOptions, ExportReport
from wavespan.schemas.errors import InputError
from wavespan.schemas.trace import Trace
from wavespan.stages.pipeline import for_display
from wavespan.stages.split import parts, stretches

_STORED_RECORDS_ONLY = (".wspan", ".parquet", ".pprof")


def refuse_overwriting(trace: Trace, path: Path) -> None:
    """Raise if `path` is one of the trace's input files, under any name."""
    for source in trace.files if path.exists() else ():
        with contextlib.suppress(OSError):
            if path.samefile(source):
                raise InputError(f"{path} is one of the inputs. Choose another name for -o.")


def _write_file(trace: Trace, path: Path, options: ExportOptions) -> ExportReport:
    refuse_overwriting(trace, path)
    shown = trace if suffix_of(path) in _STORED_RECORDS_ONLY else for_display(trace)
    report = exporter_for(path)(shown, path, options)
    known = set(trace.notes)
    report.notes += [note for note in shown.notes if note not in known]
    return report


def _part_path(path: Path, number: int) -> Path:
    cut = len(path.name) - len(suffix_of(path))
    return path.with_name(f"{path.name[:cut]}.part{number:03}{path.name[cut:]}")


def write(trace: Trace, path: Path, options: ExportOptions) -> ExportReport:
    """The report's notes and losses are those that the trace did not have yet."""
    size = options.part_size
    windows = stretches(trace, size) if size and is_perfetto(path) else []
    if len(windows) < 2:
        return _write_file(trace, path, options)
    report = ExportReport()
    for number, part in enumerate(parts(trace, windows), 1):
        written = _write_file(part, _part_path(path, number), options)
        report.paths += written.paths
        report.notes += written.notes
        report.losses += written.losses
    if (stale := _part_path(path, len(windows) + 1)).exists():
        report.notes.append(f"{stale.name} and any later parts are from an earlier conversion.")
    return report
