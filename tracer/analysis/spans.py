"""Time by host function and driver event, and records by category."""

from collections import Counter

import numpy as np

from wavespan.analysis.durations import Durations, Row, Sums, slots_of
from wavespan.schemas.arrow import column, ends_of
from wavespan.schemas.categories import CATEGORIES
from wavespan.schemas.records import EVENT_KINDS
from wavespan.schemas.records.driver import KfdEvent, KfdEventType
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Call, Collective
from wavespan.schemas.records.identity import Name
from wavespan.schemas.trace import Trace

_READINGS = ("telemetry", "pc_sample", "counter")  # they take no time of their own


def call_rows(trace: Trace) -> list[Row]:
    """A framework's calls, which enclose the runtimes', come last. Times include inner calls."""
    durations, words = Durations[tuple[str, str]](), Call.CATEGORY.words
    for process in trace.processes:

        def key(code: int, names: dict[int, Name] = process.catalogue.names) -> tuple[str, str]:
            return names.get(code >> 8, Name()).text or "unknown", words[code & 0xFF]

        for kind, fields in ((Call, ["name", "api"]), (Collective, ["name"])):
            for batch in process.batches(kind, ["start", "end", *fields]):
                apis = column(batch, "api") if kind is Call else words.index("rccl")
                slots = slots_of(durations, column(batch, "name").astype(np.int64) << 8 | apis, key)
                durations.add(slots, column(batch, "end") - column(batch, "start"))
    rows = [
        {"name": name, "category": category, **row}
        for (name, category), row in durations.rows().items()
    ]
    return sorted(rows, key=lambda row: row["category"] in ("framework", "python"))


def driver_event_rows(trace: Trace) -> list[Row]:
    """Page migrations, faults, evictions and the like."""
    durations = Durations[str]()
    for process in trace.processes:
        for batch in process.batches(KfdEvent, ["start", "end", "event"]):
            slots = slots_of(durations, column(batch, "event"), KfdEventType.labels().__getitem__)
            durations.add(slots, column(batch, "end") - column(batch, "start"))
    return [{"event": event, **row} for event, row in durations.rows().items()]


def category_rows(trace: Trace, kernels: list[Row]) -> list[Row]:
    """Each category's count and summed time. Dispatches that never finished are in neither."""
    counts = Counter(kernel=sum(row["calls"] for row in kernels))
    times = Counter(kernel=sum(row["total_ns"] for row in kernels))
    for kind in EVENT_KINDS:
        if issubclass(kind, Dispatch):
            continue
        words, field, _ = kind.CATEGORY
        tally, sums = np.zeros(len(words), np.int64), Sums()
        for process in trace.processes:
            for batch in process.batches(kind, ["start", "end", *([field] if field else [])]):
                values = column(batch, field) if field else np.zeros(batch.num_rows, np.intp)
                tally += np.bincount(values, minlength=len(words))
                sums.add(values, ends_of(batch) - column(batch, "start"))
        for value, word in enumerate(words):
            counts[word] += int(tally[value])
            times[word] += sums[value]
    return [
        {
            "category": word,
            "count": counts[word],
            "total_ns": None if word in _READINGS else times[word],
        }
        for word in CATEGORIES
        if counts[word]
    ]
