"""Writes a trace for Perfetto: `.pftrace`, or `.pftrace.gz`."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from wavespan.exporters.options import ExportOptions, ExportReport
from wavespan.schemas.trace import Trace, TracePart

from .outputs import Output, TraceFile
from .sink import open_sink
from .timeline import Timeline

COMFORTABLE_SPANS = 2_000_000  # the UI takes about 1 KB for each, and a browser tab has 2 to 4 GB
_VALUES_PER_SPAN = 5  # a counter's value takes about 200 bytes there


def export(trace: Trace, path: Path, options: ExportOptions) -> ExportReport:
    """Write all processes as one timeline."""
    with open_sink(path) as write:
        (output,) = Timeline(trace, [TraceFile(trace, write)], options).write()
    return _report(path, output)


def export_parts(
    trace: Trace, parts: Mapping[Path, TracePart], options: ExportOptions
) -> list[ExportReport]:
    """Write all parts of a stretch at once, so that each process is prepared once."""
    with contextlib.ExitStack() as stack:
        files = [
            TraceFile(part.rest, stack.enter_context(open_sink(path, len(parts) == 1)), part.window)
            for path, part in parts.items()
        ]
        outputs = Timeline(trace, files, options).write()
    return list(map(_report, parts, outputs))


def _report(path: Path, output: Output) -> ExportReport:
    report = ExportReport([path], output.notes)
    size, most = f"{output.spans:,} spans", f"{COMFORTABLE_SPANS:,}"
    if values := output.counter_values:
        size += f" and {values:,} counter values"
        most += f" spans, where {_VALUES_PER_SPAN} values count as one"
    if output.spans + values // _VALUES_PER_SPAN > COMFORTABLE_SPANS:
        report.notes.append(
            f"{path.name} has {size}, and Perfetto's UI may be slow or run out of memory above "
            f"about {most}. Write parts with `convert --split`, or choose a stretch with --from "
            "and --to."
        )
    return report
