"""Writes a trace for Perfetto: `.pftrace`, or `.pftrace.gz`."""

from pathlib import Path

from wavespan.exporters.options import ExportOptions, ExportReport
from wavespan.schemas.trace import Trace

from .sink import open_sink
from .timeline import Timeline

COMFORTABLE_SPANS = 2_000_000  # the UI takes about 1 KB for each, and a browser tab has 2 to 4 GB


def export(trace: Trace, path: Path, options: ExportOptions) -> ExportReport:
    """Write all processes as one timeline."""
    with open_sink(path) as write:
        timeline = Timeline(trace, write, options)
        timeline.write()
    report = ExportReport([path], timeline.notes)
    if timeline.spans > COMFORTABLE_SPANS:
        report.notes.append(
            f"{path.name} has {timeline.spans:,} spans, and Perfetto's UI may be slow or run out "
            f"of memory above about {COMFORTABLE_SPANS:,}. Write parts with `convert --split`, "
            "or choose a stretch with --from and --to."
        )
    return report
