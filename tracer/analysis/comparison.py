"""How each kernel's time changed from one run to another."""

from collections.abc import Mapping
from typing import Any

from wavespan.analysis.durations import Row

Comparison = dict[str, Any]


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


def compare(before: list[Row], after: list[Row], figure: str) -> Comparison:
    """Match two lists of kernel rows by name, and compare a figure such as `mean_ns`.

    The change that costs or saves the most time comes first.
    """
    old, new = ({row["name"]: row for row in rows if row["total_ns"]} for rows in (before, after))
    changes = [_change(name, old.get(name, {}), new.get(name, {}), figure) for name in old | new]
    totals = [sum(row["total_ns"] for row in rows) for rows in (before, after)]
    return {
        "before_total_ns": totals[0],
        "after_total_ns": totals[1],
        "change_percent": _percent(*totals),
        "kernels": sorted(changes, key=lambda row: (-abs(row["impact_ns"]), row["name"])),
    }


def regressions(comparison: Mapping[str, Any], percent: float, least_total_ns: int) -> list[Row]:
    """The kernels that got slower by more than `percent`, bar those too small to matter."""
    return [
        row
        for row in comparison["kernels"]
        if (row["change_percent"] or 0) > percent
        and max(row["before_total_ns"], row["after_total_ns"]) >= least_total_ns
    ]
