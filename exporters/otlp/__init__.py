"""OpenTelemetry's protocol, as JSON Lines files or sent to a collector.

Importing this package loads nothing heavy, since `record` checks its settings before it starts
the program.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wavespan.exporters.options import ExportOptions, ExportReport
    from wavespan.schemas.trace import Trace


def export(trace: "Trace", path: Path, options: "ExportOptions") -> "ExportReport":
    """Write spans to `path`, and any metrics to a file beside it."""
    from .files import write_json_lines

    return write_json_lines(trace, path, options)
