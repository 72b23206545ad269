"""Sensor readings, whose names and values are all written as text."""

import itertools
import math
from typing import Any

import numpy as np

from wavespan.importers.builder import ImportBuilder
from wavespan.importers.formats.rpd.recording import RpdFile
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.sqlite.query import Query, whole
from wavespan.importers.readers.values import MALFORMED, text
from wavespan.schemas.records.driver import Metric, Telemetry
from wavespan.schemas.streams.ordering import BATCH_ROWS

_METRICS = {  # with the factor to our unit
    "sclk": (Metric.SHADER_CLOCK, 1e6),
    "mclk": (Metric.MEMORY_CLOCK, 1e6),
    "power": (Metric.POWER, 1.0),
    "temp": (Metric.TEMPERATURE_EDGE, 1.0),
}


def _real(value: Any) -> float:
    try:
        return float(value)
    except MALFORMED:
        return math.nan


def _add(rpd: RpdFile, process: ImportBuilder, sensor: str, batch: ColumnBatch) -> None:
    sound = np.isfinite(batch["value"])
    if count := int((~sound).sum()):
        place = f"row {batch['id'][sound.argmin()]} of rocpd_monitor"
        rpd.faults.bad_record(place, "its value is no number", count)
    metric, factor = _METRICS[sensor]
    batch["agent"], batch["value"] = batch.map(process.gpu, "gpu"), batch["value"] * factor
    process.add_columns(Telemetry, batch.where(sound), metric=metric)
    process.catalogue.note(
        "An .rpd file numbers GPUs as the system does for sensor readings, and as the runtime "
        "does for kernels: the same number may mean two GPUs."
    )


def add_readings(rpd: RpdFile) -> None:
    """Only those of GPUs."""
    query = Query(rpd.database, "rocpd_monitor")
    if not rpd.database.has_rows("rocpd_monitor"):
        return
    row = query.table
    numbers = {"id": row["id"], "start": row["start"], "gpu": row["deviceId"]}
    for name in ("start", "gpu"):
        query.count_unreadable(name, numbers[name])
    cursor = query.tuples(
        *(whole(sql, -1 if name == "gpu" else 0) for name, sql in numbers.items()),
        row["value"],
        row["monitorType"],
        f"ifnull({row['deviceType']}, 'gpu') = 'gpu'",
    )
    while some := list(itertools.islice(cursor, BATCH_ROWS // 8)):
        *columns, values, sensors, of_gpu = zip(*some, strict=True)
        rows = ColumnBatch(dict(zip(numbers, map(np.array, columns), strict=True)))
        rows["value"], rows["of_gpu"] = np.array(list(map(_real, values))), np.array(of_gpu)
        rows["pid"] = rpd.owners(rows["id"])
        rows.set_texts("sensor", sensors)
        for process, batch in rpd.by_process(rows):
            for (sensor, is_of_gpu), part in batch.split("sensor", "of_gpu"):
                if is_of_gpu and sensor in _METRICS:
                    _add(rpd, process, sensor, part)
                else:
                    process.count_unsupported(text(sensor), part.count)
