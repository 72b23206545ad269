"""Gives a wall clock to processes whose input has only time since boot."""

import contextlib
import dataclasses
import time
from collections import defaultdict
from datetime import datetime, timezone

from wavespan.schemas.records.run import Clock
from wavespan.schemas.trace import ProcessTrace, Trace, Window, enclosing
from wavespan.stages.clocks.hosts import ANCHOR_NOTE, TIMELINE
from wavespan.stages.select.selection import Anchor

_UNIX_TIMES_FROM_NS = 10**18  # the year 2001; no machine has been up for 31 years


def _written_ns(trace: Trace) -> int:
    modified = []
    for path in trace.files:
        with contextlib.suppress(OSError):
            modified.append(path.stat().st_mtime_ns)
    return max(modified, default=time.time_ns())


def _iso(unix_ns: int) -> str:
    return f"{datetime.fromtimestamp(unix_ns // 10**9, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"


def _host(process: ProcessTrace) -> tuple[str, str]:
    if timeline := process.catalogue.properties.get(TIMELINE):  # aligned hosts stay in step too
        return timeline, ""
    return process.catalogue.process.host, process.catalogue.process.boot_id


def anchor_clocks(trace: Trace, anchor: Anchor = None) -> Trace:
    """All of a host's processes get the same offset, so they stay in step."""
    unanchored: dict[tuple[str, str], list[Window]] = defaultdict(list)
    for process in trace.processes:
        if not process.catalogue.clocks and process.window:
            unanchored[_host(process)].append(process.window)
    windows = {host: whole for host, parts in unanchored.items() if (whole := enclosing(parts))}
    last_ns = time.time_ns() if anchor == "now" else _written_ns(trace) if windows else 0

    def clock_and_note(window: Window) -> tuple[Clock, str]:
        if isinstance(anchor, int):
            return Clock(window.first, anchor), f"its first event is put at {_iso(anchor)}."
        if anchor is None and window.first >= _UNIX_TIMES_FROM_NS:
            return Clock(window.first, window.first), "its times are taken as Unix times."
        # Files of reproducible builds are dated 1970, and nothing can lie before that.
        clock = Clock(window.first, max(last_ns - (window.last - window.first), 1))
        if anchor == "now":
            return clock, f"its last event is put at the present, {_iso(last_ns)}."
        return clock, (
            f"its last event is put at the time of its newest file, {_iso(last_ns)}. "
            "Choose another with --anchor."
        )

    def anchored(process: ProcessTrace) -> ProcessTrace:
        if process.catalogue.clocks or not process.window:
            return process
        clock, note = clock_and_note(windows[_host(process)])
        catalogue = process.catalogue.copy()
        catalogue.add(clock)
        catalogue.note(f"{ANCHOR_NOTE} {note}")
        return dataclasses.replace(process, catalogue=catalogue)

    result = trace.mapped(anchored)
    if anchor is not None and not windows:
        result.input_notes.append("--anchor was not used: the input has a wall clock of its own.")
    return result
