"""How each kernel's time changed from one run to another."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from wavespan.analysis.base import Survey
from wavespan.analysis.columns import Column, Row
from wavespan.analysis.copies import Copies
from wavespan.analysis.kernels import Kernels
from wavespan.exporters.presentation.kernel_label import kernel_label
from wavespan.schemas.errors import InputError
from wavespan.schemas.trace import Trace
from wavespan.stages.clocks.hosts import ANCHOR_NOTE

COLUMNS = (
    Column("Kernel", "name", "kernel"),
    Column("Status", "status", "text"),
    Column("A", "before_ns", "duration"),
    Column("B", "after_ns", "duration"),
    Column("Change", "change_percent", "percent_change"),
    Column("Impact", "impact_ns", "duration_change", spare=1),
    Column("Calls A", "before_calls", "count", spare=2),
    Column("Calls B", "after_calls", "count", spare=2),
)


def _percent(before: float | None, after: float | None) -> float | None:
    # Multiplying first keeps round changes exact: 100 to 110 is 10, and not above it.
    return (after - before) * 100 / before if before and after is not None else None


def _change(name: str, before: Row, after: Row, figure: str) -> Row:
    old, new = before.get(figure), after.get(figure)
    if old is None or new is None:
        status, impact = ("added", after["total_ns"]) if after else ("removed", -before["total_ns"])
    else:
        status = "slower" if new > old else "faster" if new < old else "same"
        impact = round((new - old) * (1 if figure == "total_ns" else after["calls"]))
    return {
        "name": name,
        "status": status,
        "change_percent": _percent(old, new),
        "impact_ns": impact,
        "before_ns": old,
        "after_ns": new,
        "before_calls": before.get("calls", 0),
        "after_calls": after.get("calls", 0),
        "before_total_ns": before.get("total_ns", 0),
        "after_total_ns": after.get("total_ns", 0),
    }


def compare(runs: Iterable[tuple[Path, Trace]], figure: str) -> Row:
    """Match two runs' kernels by name, and compare a figure such as `mean_ns`.

    The change that costs or saves the most time comes first.
    """
    sides, copying, notes, losses = [], [], [], Counter[str]()
    for side, (path, trace) in zip("AB", runs, strict=True):
        survey = Survey(trace)
        # Whether a copy shows as a kernel depends on HIP's release, its size and the profiler.
        kernels = (row for row in survey.of(Kernels).result if not row["copying"])
        sides.append({row["name"]: row for row in kernels if row["total_ns"]})
        if not sides[-1]:
            raise InputError(f"{path} has no timed kernels to compare. Check it, and the filters.")
        copying.append(sum(row["total_ns"] for row in survey.of(Copies).result))
        notes += [f"{side}: {note}" for note in trace.notes if not note.startswith(ANCHOR_NOTE)]
        losses.update(trace.losses)
    old, new = sides
    changes = [_change(name, old.get(name, {}), new.get(name, {}), figure) for name in old | new]
    totals = [sum(row["total_ns"] for row in rows.values()) for rows in sides]
    return {
        "before_total_ns": totals[0],
        "after_total_ns": totals[1],
        "change_percent": _percent(*totals),
        "kernels": sorted(changes, key=lambda row: (-abs(row["impact_ns"]), row["name"])),
        "before_copying_ns": copying[0],
        "after_copying_ns": copying[1],
        "losses": dict(losses),
        "notes": notes,
    }


def regressions(comparison: Row, figure: str, percent: float, least_total_ns: int) -> list[str]:
    """What got slower by more than `percent`, and by how much, bar kernels too small to matter."""
    rows = [row for row in comparison["kernels"] if row["change_percent"] is not None]
    changes = [
        (kernel_label(row["name"]), row["change_percent"])
        for row in rows
        if row["change_percent"] > percent
        and max(row["before_total_ns"], row["after_total_ns"]) >= least_total_ns
    ]
    if figure == "total_ns" and comparison["change_percent"] > percent:
        changes.insert(0, ("all kernels together", comparison["change_percent"]))
    elif figure != "total_ns" and not rows:
        raise InputError("the runs have no kernel in common. Use --by total to compare their sums.")
    return [f"{label} ({change:+,.1f}%)" for label, change in changes]
