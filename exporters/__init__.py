"""A module or folder per output format, each with a function `export`."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from wavespan.exporters.options import ExportOptions, ExportReport
from wavespan.schemas.errors import InputError

if TYPE_CHECKING:
    from wavespan.schemas.trace import Trace

Exporter = Callable[["Trace", Path, ExportOptions], ExportReport]

MODULE_OF_SUFFIX = {
    ".pftrace": "perfetto",
    ".pftrace.gz": "perfetto",
    ".jsonl": "otlp",
    ".wspan": "wspan",
    ".parquet": "parquet",
    ".pprof": "pprof",
}


def suffix_of(path: Path) -> str:
    """The ending of the name that chooses the output's format."""
    for suffix in MODULE_OF_SUFFIX:
        if path.name.lower().endswith(suffix):
            return suffix
    raise InputError(
        f"cannot tell the format of {path} from its name. "
        f"End it with one of {', '.join(MODULE_OF_SUFFIX)}."
    )


def is_perfetto(path: Path) -> bool:
    """Whether the name asks for a Perfetto trace, compressed or not."""
    return MODULE_OF_SUFFIX[suffix_of(path)] == "perfetto"


def exporter_for(path: Path) -> Exporter:
    """The function that writes a trace to this file."""
    module = importlib.import_module(f"{__name__}.{MODULE_OF_SUFFIX[suffix_of(path)]}")
    export: Exporter = module.export
    return export
