"""Load the collector without `record`, which is quicker, and hold its kernels against the log."""

import re
from collections import Counter
from pathlib import Path

from support import sanitizers
from support.gpu import CLOCK_SLACK_NS
from support.programs import library
from support.records import records
from toolchain import virtual_gpu_library
from wavespan.launch.environment import COLLECTOR
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch


def collector_of(gpu):
    if not gpu.sanitizer:
        return COLLECTOR
    return Path(sanitizers.sanitized_package(gpu.sanitizer), "wavespan", "lib", COLLECTOR.name)


def preloading(*libraries):
    return ":".join(map(str, (virtual_gpu_library(), *libraries)))


def tracing(gpu, *preloaded):
    """The variables with which a program's kernels go to `gpu.capture`."""
    return {
        "LD_PRELOAD": preloading(*preloaded, collector_of(gpu)),
        "WAVESPAN_OUTPUT": gpu.capture,
        "WAVESPAN_TRACE": "kernel",
    }


def other_runtime():
    """The library that makes the real runtime look like other releases."""
    register = library("other_register", soname="librocprofiler-register.so.0")
    return library("other_runtime", flags=["-DAMD_INTERNAL_BUILD"], link=[register])


def assert_agree(seen, logged):
    """Both have (start, end, what...) for each kernel. Times may differ by the clocks' slack."""
    assert logged
    assert Counter(row[2:] for row in seen) == Counter(row[2:] for row in logged)
    in_order = (sorted(rows, key=lambda row: (row[2:], row[0])) for rows in (seen, logged))
    for ours, real in zip(*in_order, strict=True):
        assert abs(ours[0] - real[0]) < CLOCK_SLACK_NS > abs(ours[1] - real[1]), (ours, real)


def logged_kernels(gpu):
    """For `assert_agree`: the GPU's index, the queue's number, the symbol and the grid."""
    return [
        (row["start"], row["end"], row["gpu"], row["queue"], row["name"], *row["grid"])
        for row in gpu.kernels()
    ]


def captured_kernels(trace):
    """The same of a trace."""
    return [
        (
            *(row.start, row.end, row.queue.agent.index, row.queue.number, row.kernel.symbol),
            *(row.grid_x, row.grid_y, row.grid_z),
        )
        for row in records(trace, Dispatch)
    ]


def drawn_kernels(trace):
    """The same of a Perfetto trace, with the queue and GPU of each slice's track."""
    parents = "select t.id, p.name from track t join track p on p.id = t.parent_id"
    agent_of = {row["id"]: row["name"] for row in trace.query(parents)}
    return [
        (
            *(row["ts"], row["ts"] + row["dur"]),
            int(re.match(r"GPU (\d+)", agent_of[row["track_id"]])[1]),
            int(row["track"].removeprefix("Queue ")),
            *(row["args"][key] for key in ("symbol", "grid_x", "grid_y", "grid_z")),
        )
        for row in trace.slices("kernel")
    ]


def faithful_trace(gpu):
    """Read the capture, and assert that it has each logged kernel once and no loss."""
    trace = gather([gpu.capture])
    assert trace.losses == {}
    assert_agree(captured_kernels(trace), logged_kernels(gpu))
    return trace


def threads_by_grid(reports):
    """From the lines in which launches.cpp says which thread launches what."""
    return {
        grid: report["thread"]
        for report in reports
        for grid in range(report["first"], report["first"] + report["count"])
    }
