"""The category, name and attributes of each kind of span. A new kind is one more method."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import column
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.categories import CATEGORY_OF_KIND
from wavespan.schemas.fields import Choice, Record
from wavespan.schemas.records.derived import Busy, GpuRange
from wavespan.schemas.records.driver import KfdEvent, KfdEventType, Pairing
from wavespan.schemas.records.gpu import Copy, Direction, Dispatch, Unfinished
from wavespan.schemas.records.host import Call, Collective, DataType, Marker
from wavespan.schemas.records.identity import Kernel, Name
from wavespan.schemas.records.memory import Allocation, MemoryOperation, Scratch

from .kernel_label import kernel_label
from .labels import agent_name, choice_label, sentence
from .spans import Column, Entry, Lookup, Spans, Table, Type, extra_columns, numbers, texts

_SHAPE = ("grid_x", "grid_y", "grid_z", "workgroup_x", "workgroup_y", "workgroup_z")


def _always(batch: pa.RecordBatch, field: str, key: str = "") -> Column:
    return numbers(key or field, column(batch, field))


def _known(batch: pa.RecordBatch, field: str, key: str = "", unknown: int = 0) -> Column:
    values = column(batch, field)
    return numbers(key or field, values, values != unknown)


def _address(batch: pa.RecordBatch, field: str) -> Column:
    return _known(batch, field)._replace(type=Type.ADDRESS)


def _flag(batch: pa.RecordBatch, field: str) -> Column:
    values = column(batch, field) != 0
    return numbers(field, values, values)


def _launch_delay(batch: pa.RecordBatch) -> Column:
    """Negative where the GPU's clock puts the start before the launch."""
    launch = column(batch, "launch")
    return numbers("launch_delay_ns", column(batch, "start") - launch, launch != 0)


def _bandwidth(batch: pa.RecordBatch) -> Column:
    size, duration = column(batch, "bytes"), column(batch, "end") - column(batch, "start")
    rate = np.round(size / np.maximum(duration, 1), 6)
    return numbers("bandwidth_gb_per_s", rate, (size > 0) & (duration > 0))


def _choice_names(kind: type[Record], choices: type[Choice], unknown: str) -> Table:
    words, by_field = CATEGORY_OF_KIND[kind]

    def entry(n: int) -> Entry:
        name = sentence(choice_label(choices, n)) if n else unknown
        return Entry(words[n if by_field else 0], name)

    return Table(entry)


def _choice_attribute(key: str, choices: type[Choice]) -> Table:
    return Table(lambda n: Entry(attributes={key: choice_label(choices, n)} if n else {}))


def _constant(category: str, name: str = "") -> Table:
    return Table(lambda _: Entry(category, name))


def _for_all(batch: pa.RecordBatch, table: Table) -> Lookup:
    return Lookup(np.zeros(batch.num_rows, np.uint8), table)


class Presenter:
    """Describes the batches of one process."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._host_memory = max(catalogue.agents, default=0) + 1  # an id that no agent has
        self._kernels = Table(self._kernel)
        self._unfinished_kernels = Table(self._unfinished_kernel)
        self._streams = Table(self._stream)
        self._names = Table(lambda n: Entry(name=self._text(n) or "unknown"))
        self._details = Table(lambda n: Entry(attributes={"detail": self._text(n)}))
        self._apis = Table(lambda n: Entry(CATEGORY_OF_KIND[Call].words[n]))
        self._directions = _choice_names(Copy, Direction, "Copy")
        self._allocations = _choice_names(Allocation, MemoryOperation, "Memory operation")
        self._scratches = _choice_names(Scratch, MemoryOperation, "Scratch operation")
        self._driver_events = _choice_names(KfdEvent, KfdEventType, "Driver event")
        self._call_directions = _choice_attribute("direction", Direction)
        self._data_types = _choice_attribute("data_type", DataType)
        self._pairings = _choice_attribute("pairing", Pairing)
        self._agents = self._agent_table("agent")
        self._sources = self._agent_table("source")
        self._destinations = self._agent_table("destination")
        self._collectives = _constant("rccl")
        self._markers = _constant("marker")
        self._gpu_ranges = _constant("gpu_range")
        self._busy = _constant("busy", "Busy")

    def present(self, kind: type[Record], batch: pa.RecordBatch) -> Spans:
        """Describe a batch that has all the columns of `kind`, which is one of `SPAN_KINDS`."""
        spans = _METHODS[kind](self, batch)
        columns = []
        for each in (*spans.columns, *extra_columns(batch)):
            if each.present is None or each.present.all():
                columns.append(each._replace(present=None))
            elif each.present.any():
                columns.append(each)
        return spans._replace(columns=columns)

    def _text(self, name: int) -> str:
        return self._catalogue.names.get(name, Name()).text

    def _kernel(self, index: int) -> Entry:
        kernel = self._catalogue.kernels.get(index, Kernel())
        registers = {"vgprs": kernel.vgprs, "agprs": kernel.agprs, "sgprs": kernel.sgprs}
        return Entry(
            "kernel",
            kernel_label(kernel.name or kernel.symbol),
            {
                "kernel": kernel.name or kernel.symbol,
                "symbol": kernel.symbol,
                **{key: count for key, count in registers.items() if count},
            },
        )

    def _unfinished_kernel(self, index: int) -> Entry:
        entry = self._kernel(index)
        attributes = {**entry.attributes, "unfinished": True}
        return dataclasses.replace(entry, name=f"{entry.name} (unfinished)", attributes=attributes)

    def _stream(self, index: int) -> Entry:
        stream = self._catalogue.streams.get(index)
        if stream is None:
            return Entry()
        return Entry(attributes={"stream": stream.number, "stream_name": stream.label})

    def _agent_table(self, key: str) -> Table:
        names = {index: agent_name(agent) for index, agent in self._catalogue.agents.items()}
        names[self._host_memory] = "host"
        return Table(lambda n: Entry(attributes={key: names.get(n, "")}))

    def _dispatch(self, batch: pa.RecordBatch, kernels: Table | None = None) -> Spans:
        return Spans(
            [
                Lookup(column(batch, "kernel"), kernels or self._kernels),
                Lookup(column(batch, "direction"), self._call_directions),
                Lookup(column(batch, "stream"), self._streams),
            ],
            [
                _known(batch, "id", "dispatch_id"),
                _known(batch, "correlation", "correlation_id"),
                _known(batch, "collective", "collective_id"),
                _known(batch, "thread", "launch_thread"),
                *(_known(batch, field) for field in _SHAPE),
                _always(batch, "lds", "lds_bytes"),
                _always(batch, "scratch", "scratch_bytes"),
                _known(batch, "call_bytes"),
                _launch_delay(batch),
            ],
        )

    def _unfinished(self, batch: pa.RecordBatch) -> Spans:
        spans = self._dispatch(batch, self._unfinished_kernels)
        # Nobody knows when, or whether, it started.
        return spans._replace(columns=[c for c in spans.columns if c.key != "launch_delay_ns"])

    def _ends(self, batch: pa.RecordBatch) -> list[Lookup]:
        return [
            Lookup(column(batch, "source"), self._sources),
            Lookup(column(batch, "destination"), self._destinations),
        ]

    def _copy(self, batch: pa.RecordBatch) -> Spans:
        return Spans(
            [
                Lookup(column(batch, "direction"), self._directions),
                Lookup(column(batch, "stream"), self._streams),
                *self._ends(batch),
            ],
            [
                _known(batch, "bytes"),
                _bandwidth(batch),
                _known(batch, "correlation", "correlation_id"),
                _known(batch, "thread", "launch_thread"),
                _launch_delay(batch),
            ],
        )

    def _call(self, batch: pa.RecordBatch) -> Spans:
        return Spans(
            [
                Lookup(column(batch, "api"), self._apis),
                Lookup(column(batch, "name"), self._names),
                Lookup(column(batch, "detail"), self._details),
                Lookup(column(batch, "stream"), self._streams),
            ],
            [
                _known(batch, "correlation", "correlation_id"),
                _known(batch, "bytes"),
                _known(batch, "return_code"),
            ],
        )

    def _collective(self, batch: pa.RecordBatch) -> Spans:
        return Spans(
            [
                _for_all(batch, self._collectives),
                Lookup(column(batch, "name"), self._names),
                Lookup(column(batch, "data_type"), self._data_types),
                Lookup(column(batch, "stream"), self._streams),
            ],
            [
                _known(batch, "correlation", "correlation_id"),
                *(_known(batch, field) for field in ("count", "bytes", "sequence", "ranks")),
                _address(batch, "communicator"),
                _known(batch, "rank", unknown=-1),
                _known(batch, "peer", unknown=-1),
                _known(batch, "collective", "collective_id"),
                _known(batch, "return_code"),
            ],
        )

    def _marker(self, batch: pa.RecordBatch) -> Spans:
        columns = [_flag(batch, "unfinished")]
        return Spans([_for_all(batch, self._markers)], columns, batch.column("text"))

    def _allocation(self, batch: pa.RecordBatch) -> Spans:
        return Spans(
            [
                Lookup(column(batch, "operation"), self._allocations),
                Lookup(column(batch, "agent"), self._agents),
            ],
            [
                _known(batch, "bytes"),
                _address(batch, "address"),
                _known(batch, "correlation", "correlation_id"),
            ],
        )

    def _scratch(self, batch: pa.RecordBatch) -> Spans:
        queues = self._catalogue.queues
        ids = column(batch, "queue")
        queue_numbers = [queues[n].number if n in queues else 0 for n in ids.tolist()]
        return Spans(
            [Lookup(column(batch, "operation"), self._scratches)],
            [
                _known(batch, "bytes"),
                _known(batch, "flags"),
                numbers("queue_number", np.array(queue_numbers, np.uint64), ids != 0),
            ],
        )

    def _driver_event(self, batch: pa.RecordBatch) -> Spans:
        # In a migration, agent 0 is not unknown but host memory.
        migration = column(batch, "event") == KfdEventType.PAGE_MIGRATION
        ends = [
            Lookup(np.where(migration & (ids == 0), self._host_memory, ids), table)
            for ids, table in self._ends(batch)
        ]
        return Spans(
            [
                Lookup(column(batch, "event"), self._driver_events),
                Lookup(column(batch, "pairing"), self._pairings),
                *ends,
            ],
            [
                _address(batch, "address"),
                _known(batch, "bytes"),
                texts("trigger", batch.column("trigger")),
                texts("detail", batch.column("detail")),
                _known(batch, "error"),
            ],
        )

    def _busy_stretch(self, batch: pa.RecordBatch) -> Spans:
        return Spans([_for_all(batch, self._busy)], [])

    def _gpu_range(self, batch: pa.RecordBatch) -> Spans:
        columns = [_always(batch, "kernels"), _always(batch, "kernel_ns")]
        return Spans([_for_all(batch, self._gpu_ranges)], columns, batch.column("text"))


_METHODS: dict[type[Record], Callable[[Presenter, pa.RecordBatch], Spans]] = {
    Dispatch: Presenter._dispatch,
    Unfinished: Presenter._unfinished,
    Copy: Presenter._copy,
    Call: Presenter._call,
    Collective: Presenter._collective,
    Marker: Presenter._marker,
    Allocation: Presenter._allocation,
    Scratch: Presenter._scratch,
    KfdEvent: Presenter._driver_event,
    Busy: Presenter._busy_stretch,
    GpuRange: Presenter._gpu_range,
}

SPAN_KINDS = tuple(_METHODS)
"""The kinds that can be presented. `Busy` and `GpuRange` are derived, not measured."""
