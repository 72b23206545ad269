"""All figures of a trace, as `summary --json` prints them."""

from typing import Any

from wavespan.analysis.copies import copy_rows
from wavespan.analysis.counters import counter_rows
from wavespan.analysis.devices import Devices
from wavespan.analysis.gaps import gap_rows
from wavespan.analysis.kernels import kernel_figures
from wavespan.analysis.processes import process_rows, straggler, unfinished_rows
from wavespan.analysis.ranges import range_notes, range_rows
from wavespan.analysis.spans import call_rows, category_rows, driver_event_rows
from wavespan.analysis.utilisation import Utilisation
from wavespan.schemas.trace import Trace, Window, enclosing

Summary = dict[str, Any]


def summarise(trace: Trace) -> Summary:
    """Plain data, ready for JSON. docs/analysis.md defines each key."""
    devices = Devices(trace)
    kernels, works = kernel_figures(trace)
    categories = category_rows(trace, kernels)
    utilisation = Utilisation(trace, devices)
    whole = enclosing([process.window for process in trace.processes]) or Window(0, 0)
    summary: Summary = {
        "counts": {row["category"]: row["count"] for row in categories},
        "duration_ns": whole.last - whole.first,
        "untimed": sum(row["untimed"] for row in kernels),
        "unfinished": unfinished_rows(trace, devices),
        "kernels": kernels,
        "agents": utilisation.agent_rows(),
        "queues": utilisation.queue_rows(),
        "gaps": gap_rows(trace, devices, utilisation.gaps),
        "ranges": range_rows(trace),
        "calls": call_rows(trace),
        "copies": copy_rows(trace),
        "driver_events": driver_event_rows(trace),
        "counters": counter_rows(trace, kernels),
        "categories": categories,
        "processes": process_rows(trace, works),
        "straggler": straggler(trace, works),
    }
    notes = trace.notes + range_notes(trace, summary["ranges"])
    if untimed := summary["untimed"]:
        notes.append(f"Untimed dispatches ({untimed:,}) count as calls, but in no time figure.")
    return summary | {"losses": trace.losses, "notes": notes}
