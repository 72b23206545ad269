"""Tells the profilers' SQLite files apart. rocpd and rpd both name their tables `rocpd_*`."""

import re

from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.sqlite.database import open_database

_MAGIC = b"SQLite format 3\0"
_PROFILERS = {
    "rocpd": re.compile(rb"CREATE TABLE\W{1,3}rocpd_(kernel_dispatch|info_process)"),
    "rpd": re.compile(rb"CREATE TABLE\W{1,3}rocpd_(op|api)\b"),
    "legacy": re.compile(rb'CREATE TABLE\W{1,3}\w+\W{0,2}\([^()\0]{0,4000}"?(BeginNs|KernelName)'),
}


def _profiler_in(schema: bytes) -> str | None:
    return next((name for name, pattern in _PROFILERS.items() if pattern.search(schema)), None)


def profiler_of(file: InputFile, head: bytes) -> str | None:
    """Which profiler's database this is: `rocpd`, `rpd` or `legacy`."""
    if not head.startswith(_MAGIC):
        return None
    if profiler := _profiler_in(head):  # the usual case, which spares expanding a gzipped file
        return profiler
    with open_database(file) as database:
        return _profiler_in("\0".join(database.tables.values()).encode())
