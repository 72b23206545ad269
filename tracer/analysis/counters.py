"""Hardware counter values by kernel."""

import math
from collections import Counter, defaultdict

import numpy as np

from wavespan.analysis.durations import Row
from wavespan.analysis.kernels import kernel_name
from wavespan.schemas.arrow import column
from wavespan.schemas.records.gpu import CounterValue
from wavespan.schemas.records.identity import Name
from wavespan.schemas.trace import Trace


def counter_rows(trace: Trace, kernels: list[Row]) -> list[Row]:
    """In the order of `kernels`. A dispatch's value is the sum over its hardware instances."""
    totals: dict[tuple[str, str], float] = defaultdict(float)
    dispatches = Counter[tuple[str, str]]()
    for process in trace.processes:
        catalogue, recent = process.catalogue, np.zeros(0, np.uint64)
        names = max(catalogue.names, default=0) + 1
        for batch in process.batches(CounterValue, ["dispatch", "name", "kernel", "value"]):
            counters = column(batch, "name")
            pairs = column(batch, "kernel").astype(np.int64) * names + counters
            distinct, slots = np.unique(pairs, return_inverse=True)
            # One dispatch's values lie together, but may reach into the next batch.
            readings, rows = np.unique(column(batch, "dispatch") * names + counters, True)
            counts = np.bincount(slots[rows[~np.isin(readings, recent)]], minlength=len(distinct))
            sums, recent = np.bincount(slots, column(batch, "value")), readings
            for pair, total, count in zip(
                *(a.tolist() for a in (distinct, sums, counts)), strict=True
            ):
                kernel, name = divmod(pair, names)
                key = kernel_name(catalogue, kernel), catalogue.names.get(name, Name()).text
                totals[key] += total
                dispatches[key] += count
    place = {row["name"]: index for index, row in enumerate(kernels)}
    return [
        {
            "kernel": key[0],
            "name": key[1],
            "dispatches": dispatches[key],
            "total": totals[key] if math.isfinite(totals[key]) else None,
            "mean": totals[key] / max(dispatches[key], 1) if math.isfinite(totals[key]) else None,
        }
        for key in sorted(totals, key=lambda key: (place.get(key[0], len(place)), key))
    ]
