"""The summary as a person reads it."""

from collections.abc import Mapping, Sequence
from typing import Any

from wavespan.reports.tables import Column, print_line, print_table
from wavespan.reports.wording import counted, duration_text, printable, size_text

Summary = Mapping[str, Any]


def _label(name: str) -> str:
    from wavespan.exporters.presentation.kernel_label import kernel_label

    return kernel_label(name)


def _words(label: str) -> str:
    return label.replace("_", " ")


def _text(title: str, key: str, spare: int = 0) -> Column:
    return Column(title, key, str, text=True, spare=spare)


def kernel_column(title: str = "Kernel", key: str = "name", spare: int = 0) -> Column:
    """Kernels under their short labels."""
    return Column(title, key, _label, text=True, spare=spare)


def _time(title: str, key: str, spare: int = 0) -> Column:
    return Column(title, key, duration_text, spare=spare)


def _share(title: str, key: str) -> Column:
    return Column(title, key, "{:.1%}".format)


def _reading(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


_OWNER = [Column("Rank", "rank", str), Column("PID", "pid", str, spare=2)]
_QUEUE = Column("Queue", "queue", str)
_TOTALS = [Column("Calls", "calls"), _time("Total", "total_ns")]
_MEAN_AND_MAX = [_time("Mean", "mean_ns", 1), _time("Max", "max_ns", 2)]
_USE = [
    Column("Kernels", "dispatches", spare=1),
    _time("Busy", "busy_ns"),
    _time("Idle", "idle_ns"),
    _share("Busy %", "busy_share"),
]

SECTIONS: dict[str, tuple[str, list[Column]]] = {
    "unfinished": (
        "Unfinished kernels, the oldest of each queue first",
        [
            kernel_column(),
            *_OWNER,
            _text("GPU", "agent", 1),
            _QUEUE,
            Column("Ahead of it", "position"),
            _time("Age", "age_ns"),
        ],
    ),
    "kernels": (
        "Kernels",
        [
            kernel_column(),
            *_TOTALS,
            _share("Share", "share"),
            _time("Mean", "mean_ns"),
            _time("Min", "min_ns", 2),
            _time("p50", "p50_ns", 5),
            _time("p90", "p90_ns", 6),
            _time("p99", "p99_ns", 4),
            _time("Max", "max_ns", 1),
            _time("Std dev", "stddev_ns", 3),
        ],
    ),
    "agents": (
        "GPUs",
        [
            _text("GPU", "name"),
            *_USE,
            _time("Communication", "communication_ns", 2),
            _time("Overlapped", "overlap_ns", 3),
            _time("Copying", "copying_ns", 4),
        ],
    ),
    "queues": ("Queues", [_text("GPU", "agent"), *_OWNER, _QUEUE, *_USE]),
    "gaps": (
        "Longest idle gaps",
        [
            _text("GPU", "agent"),
            _time("Idle", "duration_ns"),
            _time("At", "offset_ns"),
            Column("Cause", "cause", _words, text=True),
            _text("Host was in", "call", 1),
            kernel_column("Next kernel", "next_kernel", 2),
        ],
    ),
    "ranges": (
        "Ranges",
        [
            _text("Range", "name"),
            Column("Calls", "calls"),
            _time("Host time", "total_ns"),
            Column("Kernels", "kernels"),
            _time("Kernel time", "kernel_ns"),
            _time("GPU span", "gpu_span_ns", 1),
        ],
    ),
    "calls": (
        "Host calls",
        [_text("Function", "name"), _text("Category", "category"), *_TOTALS, *_MEAN_AND_MAX],
    ),
    "copies": (
        "Copies",
        [
            Column("Direction", "direction", _words, text=True),
            *_TOTALS,
            *_MEAN_AND_MAX,
            Column("As kernels", "kernels", spare=3),
            Column("Size", "bytes", size_text),
            Column("Bandwidth", "bytes_per_s", lambda rate: size_text(rate) + "/s"),
        ],
    ),
    "driver_events": (
        "Driver events",
        [Column("Event", "event", _words, text=True), *_TOTALS, *_MEAN_AND_MAX],
    ),
    "counters": (
        "Hardware counters",
        [
            kernel_column(key="kernel"),
            _text("Counter", "name"),
            Column("Dispatches", "dispatches", spare=1),
            Column("Mean", "mean", _reading),
            Column("Total", "total", _reading, spare=2),
        ],
    ),
    "categories": (
        "Categories",
        [_text("Category", "category"), Column("Count", "count"), _time("Total", "total_ns")],
    ),
    "processes": (
        "Processes",
        [
            _text("Process", "name"),
            *_OWNER,
            _text("Host", "host", 3),
            Column("Kernels", "dispatches", spare=1),
            _time("Compute", "compute_ns"),
            _time("Communication", "communication_ns"),
            _time("Copying", "copying_ns", 4),
            Column("Ended", "orderly", lambda orderly: "in order" if orderly else "no", text=True),
        ],
    ),
}
"""Each list of the summary, with its title and columns."""

_DULL_IF_ALL_ZERO = ("communication_ns", "overlap_ns", "copying_ns")


def _headline(summary: Summary) -> list[str]:
    processes = summary["processes"]
    lines = [
        f"{counted(summary['counts'].get('kernel', 0), 'kernel')} "
        f"on {counted(len(summary['agents']), 'GPU')}, "
        f"from {counted(len(processes), 'process')}"
        + (f", over {duration_text(summary['duration_ns'])}." if summary["duration_ns"] else ".")
    ]
    if copying := [row for row in summary["kernels"] if row["copying"]]:
        ns = sum(row["total_ns"] for row in copying)
        lines.append(
            f"HIP ran {sum(row['calls'] for row in copying):,} of them to copy or fill memory"
            + (f", in {duration_text(ns)}." if ns else ".")
        )
    if cut_short := sum(process["orderly"] is False for process in processes):
        lines.append(f"{counted(cut_short, 'capture')} did not end in order: killed, or running.")
    if late := summary["straggler"]:
        who = f"process {late['pid']}" if late["rank"] is None else f"rank {late['rank']}"
        what = (
            "waits {} less in collectives" if late["basis"] != "compute" else "computes {} longer"
        )
        lines.append(
            f"Straggler: {who}{' on ' + late['host'] if late['host'] else ''}, "
            f"which {what.format(duration_text(late['lag_ns']))} than the others' median."
        )
    return lines


def _adds_something(summary: Summary, section: str) -> bool:
    if section == "queues":
        return len(summary["queues"]) > len(summary["agents"])
    return len(summary[section]) > (section in ("processes", "categories"))


def _without_unmeasured(row: Mapping[str, Any], summary: Summary) -> Mapping[str, Any]:
    """In an input with untimed dispatches, a sum of no times is not a measured zero."""
    if not summary["untimed"]:
        return row
    sums = ("total_ns", "busy_ns", "compute_ns", "copying_ns")
    if any(row.get(key) for key in sums):
        return row
    return {**row, **dict.fromkeys((*sums, "share", "idle_ns", "busy_share"))}


def print_summary(summary: Summary, sections: Sequence[str], top: int) -> None:
    """Print the sections asked for, or else all that have something to say."""
    for line in _headline(summary):
        print_line(printable(line))
    for section in sections or [name for name in SECTIONS if _adds_something(summary, name)]:
        (title, columns), rows = SECTIONS[section], summary[section]
        if not rows:
            print_line(f"\n{title}: none.")
            continue
        if section in ("kernels", "agents", "queues", "categories", "processes"):
            rows = [_without_unmeasured(row, summary) for row in rows]
        dull = [key for key in _DULL_IF_ALL_ZERO if not any(row.get(key) for row in rows)]
        if section == "copies" and not any(row["kernels"] for row in rows):
            dull.append("kernels")
        if len(summary["processes"]) == 1 and section == "queues":
            dull += ["pid", "rank"]
        shown = [column for column in columns if column.key not in dull]
        print_table(title, shown, rows, 0 if section == "categories" else top)
