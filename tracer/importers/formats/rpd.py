"""rocmProfileData's `.rpd`: one SQLite file, to which any number of processes append."""

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np

from wavespan.importers.amd.databases import profiler_of
from wavespan.importers.amd.functions import api_of_function, takes_grid_in_items
from wavespan.importers.amd.vocabulary import api_of, direction_of, is_collective, kfd_event_of
from wavespan.importers.builder import ImportBuilder, trace_of
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.sqlite.database import Database, open_database
from wavespan.importers.readers.sqlite.query import Query, or_none
from wavespan.importers.readers.values import MALFORMED, Fields, integer, small, text
from wavespan.schemas.arrow import Array
from wavespan.schemas.records.driver import KfdEvent, Metric, Telemetry
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch
from wavespan.schemas.records.host import Api, Call, Collective, Marker
from wavespan.schemas.records.identity import Process
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_KERNEL_TYPES = ("KernelExecution", "Task")  # a task is a kernel that a graph launched
_COPY_TYPE = re.compile("copy|fill|memory_copy|memcpy|memset", re.IGNORECASE)
# With rocprofiler-sdk as its source, the tracer times itself under this name.
_SDK_OVERHEAD = "RocprofDataSource::buffer_callback"
_MARKER = "UserMarker"
_SESSION_BITS = 32  # each process's ids are offset by a multiple of 2^32
_METRICS = {  # with the factor to our unit
    "sclk": (Metric.SHADER_CLOCK, 1e6),
    "mclk": (Metric.MEMORY_CLOCK, 1e6),
    "power": (Metric.POWER, 1.0),
    "temp": (Metric.TEMPERATURE_EDGE, 1.0),
}


def recognises(file: InputFile, head: bytes) -> bool:
    """By its tables."""
    return profiler_of(file, head) == "rpd"


def _stream_number(handle: str) -> int:
    try:
        return integer(handle, -1)
    except MALFORMED:
        return -1


class _RpdTables:
    def __init__(self, database: Database, spill: Spill) -> None:
        self._database = database
        self._spill = spill
        self._string = functools.lru_cache(1 << 14)(
            functools.partial(database.text, "rocpd_string")
        )
        self._pid_of_session: dict[int, int] = {}
        self._traced_by_sdk: set[ImportBuilder] = set()
        self.processes: dict[int, ImportBuilder] = {}

    def _process(self, pid: int) -> ImportBuilder:
        if pid not in self.processes:
            self.processes[pid] = ImportBuilder(Process(small(pid), source="rpd"), self._spill)
        return self.processes[pid]

    def _owner(self, row_id: int) -> int:
        """The pid for a row that names none."""
        return self._pid_of_session.get(row_id >> _SESSION_BITS, next(iter(self.processes), 0))

    def _owners(self, row_ids: Array) -> Array:
        firsts = ColumnBatch({"id": row_ids >> _SESSION_BITS << _SESSION_BITS})
        return firsts.map(self._owner, "id")

    def _by_process(self, batch: ColumnBatch) -> Iterator[tuple[ImportBuilder, ColumnBatch]]:
        for pid in np.unique(batch["pid"]).tolist():
            yield self._process(pid), batch.where(batch["pid"] == pid)

    def _where(self, test: Callable[[str], bool], batch: ColumnBatch, name: str) -> Array:
        matching: Array = batch.map(lambda number: test(self._string(number)), name) != 0
        return matching

    def _api(self, name: int, domain: int) -> int:
        """Schema 2 names no library. Its tracer is one for HIP, and times itself too."""
        library = self._string(domain) or "hip"
        known = api_of_function(self._string(name)) or api_of(library)
        return Api.FRAMEWORK if library == "torch" else known

    def add_calls(self) -> None:
        query = Query(self._database, "rocpd_api")
        call = query.table
        wanted = {name: call[name] for name in ("pid", "start", "end")}
        wanted |= {"thread": call["tid"], "correlation": call["id"], "name": call["apiName_id"]}
        wanted["domain"] = call["domain_id"]
        wanted["bytes"] = query.join("rocpd_copyapi", call["id"], "api_ptr_id")["size"]
        for rows in query.columns(wanted):
            for process, batch in self._by_process(rows):
                for session in np.unique(batch["correlation"] >> _SESSION_BITS).tolist():
                    self._pid_of_session.setdefault(session, int(batch["pid"][0]))
                markers = self._where(_MARKER.__eq__, batch, "name")
                self._add_calls_of(process, batch.where(~markers))

    def _add_calls_of(self, process: ImportBuilder, batch: ColumnBatch) -> None:
        moves = self._where(is_collective, batch, "name")
        if self._where(_SDK_OVERHEAD.__eq__, batch, "name").any():
            self._traced_by_sdk.add(process)
        batch["api"] = batch.map(self._api, "name", "domain")
        batch.translate("name", lambda name: process.name(self._string(name)))
        process.add_columns(Call, batch.where(~moves))
        process.add_columns(Collective, batch.where(moves))

    def add_markers(self) -> None:
        query = Query(self._database, "rocpd_api")
        call = query.table
        query.where(f"{query.join('rocpd_string', call['apiName_id'])['string']} = '{_MARKER}'")
        # Later versions keep arguments apart from names.
        texts = "rocpd_ustring" if self._database.has_rows("rocpd_ustring") else "rocpd_string"
        wanted = {name: call[name] for name in ("id", "pid", "tid", "start", "end")}
        for row in query.rows(**wanted, text=query.join(texts, call["args_id"])["string"]):
            self._process(small(row["pid"])).add_each([row], self._add_marker)

    def _add_marker(self, row: Fields) -> None:
        start, end = integer(row["start"]), integer(row["end"])
        marker = Marker(start, end, integer(row["id"]), text=text(row["text"]))
        marker.thread = integer(row["tid"])
        self._process(small(row["pid"])).append(marker)

    def add_operations(self) -> None:
        links = Query(self._database, "rocpd_api_ops")
        by_op = links.stored({"id": links.table["op_id"], "call": links.table["api_id"]})
        query = Query(self._database, "rocpd_op")
        op = query.table
        call = query.join("rocpd_api", query.join(by_op, op["id"])["call"])
        launch = query.join("rocpd_kernelapi", call["id"], "api_ptr_id")
        copy = query.join("rocpd_copyapi", call["id"], "api_ptr_id")
        # Streams are written as text, so they are read as their rows in a table of them.
        streams = self._stream_table()
        handle = f"ifnull({launch['stream']}, {copy['stream']})"
        wanted = {name: op[name] for name in ("id", "start", "end")} | {
            "gpu": op["gpuId"],
            "queue": op["queueId"],
            "type": op["opType_id"],
            "kernel": op["description_id"],
            "pid": or_none(call["pid"]),
            "correlation": call["id"],
            "function": call["apiName_id"],
            "stream": query.join(streams, handle)["rowid"],
            "bytes": copy["size"],
            "lds": launch["groupSegmentSize"],
            "scratch": launch["privateSegmentSize"],
        }
        for axis in "xyz":
            wanted[f"grid_{axis}"] = launch[f"grid{axis.upper()}"]
            wanted[f"workgroup_{axis}"] = launch[f"workgroup{axis.upper()}"]
        for rows in query.columns(wanted):
            rows["pid"] = np.where(rows["pid"] < 0, self._owners(rows["id"]), rows["pid"])
            for process, batch in self._by_process(rows):
                self._add_operations_of(process, batch, streams)

    def _stream_table(self) -> str:
        tables = ("rocpd_kernelapi", "rocpd_copyapi")
        selects = [
            f"SELECT stream AS id FROM {t}" for t in tables if "stream" in self._database.columns(t)
        ]
        return self._database.temporary(" UNION ".join([*selects, "SELECT NULL AS id"]))

    def _add_operations_of(self, process: ImportBuilder, batch: ColumnBatch, streams: str) -> None:
        def stream(row: int) -> int:
            number = _stream_number(self._database.text(streams, row, "id", key="rowid"))
            return process.stream(number) if number >= 0 else 0

        batch.translate("stream", stream)
        kernels = self._where(_KERNEL_TYPES.__contains__, batch, "type")
        copies = self._where(lambda name: bool(_COPY_TYPE.match(name)), batch, "type")
        events = self._where(lambda name: name.startswith("kfd_"), batch, "type")
        self._add_driver_events(process, batch.where(events))
        self._add_dispatches(process, batch.where(kernels))
        self._add_copies(process, batch.where(copies))
        kinds, counts = np.unique(batch["type"][~(kernels | copies | events)], return_counts=True)
        for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True):
            process.count_unsupported(self._string(kind), count)

    def _add_dispatches(self, process: ImportBuilder, batch: ColumnBatch) -> None:
        in_items = self._where(takes_grid_in_items, batch, "function")
        in_items |= process in self._traced_by_sdk  # which reads the grid from the packet
        for axis in "xyz":
            grid = batch[f"grid_{axis}"] * np.where(in_items, 1, batch[f"workgroup_{axis}"])
            batch[f"grid_{axis}"] = np.where(grid >> 32 == 0, grid, 0)
        batch.translate("kernel", lambda n: process.kernel(self._string(n)))
        batch["queue"] = batch.map(process.queue, "gpu", "queue")
        process.add_columns(Dispatch, batch)

    def _add_copies(self, process: ImportBuilder, batch: ColumnBatch) -> None:
        batch["agent"] = batch.map(process.gpu, "gpu")
        batch["direction"] = batch.map(self._direction, "type", "kernel")
        process.add_columns(Copy, batch)

    def _direction(self, kind: int, description: int) -> int:
        return direction_of(self._string(kind)) or direction_of(self._string(description))

    def _add_driver_events(self, process: ImportBuilder, batch: ColumnBatch) -> None:
        columns = (batch[name].tolist() for name in ("start", "end", "gpu", "type", "kernel"))
        for start, end, gpu, kind, description in zip(*columns, strict=True):
            event, detail = kfd_event_of(self._string(kind)), self._string(description)
            process.append(KfdEvent(start, end, detail=detail, agent=process.gpu(gpu), event=event))

    def add_counter_values(self) -> None:
        query = Query(self._database, "rocpd_counter")
        op = query.join("rocpd_op", query.table["op_id"])
        wanted = {"start": op["start"], "end": op["end"], "dispatch": op["id"], "gpu": op["gpuId"]}
        wanted |= {"kernel": op["description_id"], "name": query.table["name_id"]}
        for rows in query.columns(wanted, {"value": query.table["value"]}):
            rows["pid"] = self._owners(rows["dispatch"])
            for process, batch in self._by_process(rows):
                self._add_counter_values_of(process, batch)

    def _add_counter_values_of(self, process: ImportBuilder, batch: ColumnBatch) -> None:
        found = batch["dispatch"] != 0
        process.count_unsupported("counter value of no dispatch", int((~found).sum()))
        kept = batch.where(found)
        kept.translate("name", lambda n: process.name(self._string(n)))
        kept.translate("kernel", lambda n: process.kernel(self._string(n)))
        kept["agent"] = kept.map(process.gpu, "gpu")
        process.add_columns(CounterValue, kept)

    def add_readings(self) -> None:
        for row in self._database.rows("rocpd_monitor"):
            self._process(self._owner(row.get("id") or 0)).add_each([row], self._add_reading)

    def _add_reading(self, row: Fields) -> None:
        process, sensor = self._process(self._owner(integer(row["id"]))), text(row["monitorType"])
        if sensor not in _METRICS or row.get("deviceType", "gpu") != "gpu":
            process.count_unsupported(sensor)
            return
        metric, factor = _METRICS[sensor]
        agent = process.gpu(integer(row["deviceId"]))
        process.append(
            Telemetry(integer(row["start"]), float(row["value"]) * factor, agent, metric)
        )
        process.catalogue.note(
            "An .rpd file numbers GPUs as the system does for sensor readings, and as the runtime "
            "does for kernels: the same number may mean two GPUs."
        )


def read(file: InputFile, spill: Spill) -> Trace:
    """Read the file's processes."""
    with open_database(file) as database:
        tables = _RpdTables(database, spill)
        tables.add_calls()
        tables.add_markers()
        tables.add_operations()
        tables.add_counter_values()
        tables.add_readings()
    return trace_of(file, tables.processes.values())
