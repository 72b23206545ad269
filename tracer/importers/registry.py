"""The importers, each loaded only when no earlier one has recognised a file."""

import importlib
from typing import cast

from wavespan.importers.source import Importer, Source

IMPORTERS: dict[str, str] = {
    "wspan": "wavespan captures",
    "rocpd": "rocpd",
    "rocprofv3_json": "rocprofv3 JSON",
    "rpd": "rocmProfileData",
    "rocprof_v1.events": "rocprof v1 JSON",
    "rocprof_v1.tables": "rocprof v1 SQLite",
    "pytorch": "PyTorch profiler traces",
    "rocprof_csv": "rocprofv3 and rocprof CSV",
}
"""Module and format name, our own first. Of equally full copies of one run, the first is kept."""


def importer_named(name: str) -> Importer:
    """The module of that name."""
    return cast("Importer", importlib.import_module(f"wavespan.importers.{name}"))


def format_of(source: Source, head: bytes) -> str | None:
    """The name of the importer that reads this file."""
    return next((name for name in IMPORTERS if importer_named(name).recognises(source, head)), None)
