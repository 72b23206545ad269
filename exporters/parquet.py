"""Parquet: one table with a row per record, told apart by its `category` column."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from wavespan.exporters.options import ExportOptions, ExportReport
from wavespan.exporters.output import atomic_output
from wavespan.exporters.tables import flat_batches, flat_schema
from wavespan.schemas.records import EVENT_KINDS
from wavespan.schemas.trace import Trace

# They rise steadily, so their differences are small.
_RISING = ("start_ns", "end_ns", "time", "launch_ns", "id", "correlation")


def export(trace: Trace, path: Path, options: ExportOptions) -> ExportReport:
    """Notes and losses are in the file's metadata, as JSON under `wavespan`.

    Every file has the columns of all kinds, so that those of several runs read as one table.
    """
    schema = flat_schema(EVENT_KINDS)
    with (
        atomic_output(path) as file,
        pq.ParquetWriter(
            pa.PythonFile(file, "w"),
            schema,
            compression="zstd",
            use_dictionary=[name for name in schema.names if name not in _RISING],
            column_encoding=dict.fromkeys(_RISING, "DELTA_BINARY_PACKED"),
            write_statistics=["category", "start_ns", "time", "rank", "pid"],
            store_schema=False,  # so that readers see plain strings, not categoricals
        ) as writer,
    ):
        for process in trace.processes:
            for batch in flat_batches(process, EVENT_KINDS, schema):
                writer.write_batch(batch)
        remarks = {"notes": trace.notes, "losses": trace.losses}
        writer.add_key_value_metadata({"wavespan": json.dumps(remarks)})
    return ExportReport([path])
