"""PC samples. Their hardware ids are packed in blobs, whose layout the database describes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from wavespan.importers.formats.rocprof.rocpd.gpu import dispatch_identity, identify_dispatches
from wavespan.importers.formats.rocprof.rocpd.tables import EventQuery, ProcessTables
from wavespan.importers.formats.rocprof.sdk.samples import SdkSamples
from wavespan.importers.readers.sqlite.query import Query
from wavespan.importers.readers.values import Fields, integer, small, text
from wavespan.schemas.arrow import Array
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable

_COLUMNS = (
    *("dispatch_id", "code_object_id", "code_object_offset", "exec_mask"),
    *("wave_issued", "wave_count", "inst_type", "stall_reason"),
)
_LARGEST_FIELD = 8  # bytes


class _Blobs:
    def __init__(self, tables: ProcessTables) -> None:
        self._orders: dict[object, Literal["big", "little"]] = {
            row.get("id"): "big" if row.get("byte_order") == "big" else "little"
            for row in tables.rows("info_blob_schema")
        }
        self._fields: dict[object, dict[str, slice]] = defaultdict(dict)
        for row in tables.rows("info_blob_field"):
            first, size = small(row.get("offset")), min(small(row.get("size")), _LARGEST_FIELD)
            self._fields[row.get("schema_id")][text(row.get("name"))] = slice(first, first + size)

    def unpacked(self, schema: object, blob: bytes) -> Fields:
        order = self._orders.get(schema, "little")
        return {name: int.from_bytes(blob[at], order) for name, at in self._fields[schema].items()}


def _dispatches(tables: ProcessTables) -> Iterator[tuple[Array, Columns]]:
    events = EventQuery(tables, "kernel_dispatch")
    for batch in events.columns(dispatch_identity(events)):
        identify_dispatches(tables, batch)
        yield batch["id"], {name: batch[name] for name in ("kernel", "queue")}


def add_samples(tables: ProcessTables) -> None:
    """Instructions' texts are there only if rocpd's own tools have disassembled them."""
    if not tables.has_rows("gpu_pc_sample"):
        return
    process, blobs = tables.process, _Blobs(tables)
    samples = SdkSamples(process, KeyedTable(_dispatches(tables)))
    process.add_each(
        tables.rows("info_code_object"),
        lambda row: process.describe_code_object(
            integer(row["id"]), integer(row.get("agent_id"), -1), integer(row.get("load_delta"))
        ),
    )
    texts = {
        (row.get("code_object_id"), row.get("code_object_offset")): {
            key: row.get(key) for key in ("instruction", "comment")
        }
        for row in tables.rows("disassembly_data")
    }

    events = EventQuery(tables, "gpu_pc_sample")
    if "blob_event_id" in events.table:
        packed = events.linked("blob_event", events.table["blob_event_id"])
    else:
        stored = Query(tables.database, tables.table("blob_event"))
        by_event = {"id": stored.table["event_id"], "row": stored.table["rowid"]}
        index = events.join(stored.stored(by_event), events.table["event_id"])
        packed = events.join(tables.table("blob_event"), index["row"], "rowid")
    wanted = {name: events.table[name] for name in _COLUMNS}
    wanted |= {"schema": packed["schema_id"], "blob": packed["blob"]}

    def whole(row: Fields) -> Fields:
        code = texts.get((row["code_object_id"], row["code_object_offset"]), {})
        blob = row["blob"] if isinstance(row["blob"], bytes) else b""
        return {**row, **blobs.unpacked(row["schema"], blob), **code}

    rows = events.rows(timestamp=events.time("timestamp"), **wanted)
    samples.add_rows(map(whole, rows), tables.database.faults)
