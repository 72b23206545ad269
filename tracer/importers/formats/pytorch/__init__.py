"""PyTorch's profiler traces: Chrome's JSON format, as Kineto writes it."""

import functools
import re
import struct
from collections import Counter
from typing import Any

import numpy as np

from wavespan.importers.builder import ImportBuilder, trace_of
from wavespan.importers.formats.pytorch.events import Sort, TraceEvent, sort_of, track_number
from wavespan.importers.formats.pytorch.process import FACTS, KinetoProcess
from wavespan.importers.formats.pytorch.ranks import Owner, label_and_pid, ranks_of
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.json_records import records_of
from wavespan.importers.readers.json_stream import JsonStream, json_start, walk
from wavespan.importers.readers.record_block import RecordBlock
from wavespan.importers.readers.values import MALFORMED, fields, integer, small, text
from wavespan.schemas.errors import InputError
from wavespan.schemas.ranks import RANK_FROM_LABEL
from wavespan.schemas.records.run import Clock
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_DEVICES = ("deviceProperties", "computeProperties")  # the second in early 2021
_METADATA = (*_DEVICES, "distributedInfo", "host_name")
_KINETO_KEY = re.compile(rf'"({"|".join(_DEVICES)}|baseTimeNanoseconds|distributedInfo)"\s*:')
_KINETO_CATEGORY = re.compile(
    r'"cat"\s*:\s*"(cpu_op|cuda_runtime|kernel|gpu_memcpy|python_function|user_annotation|ac2g'
    r'|Operator|Runtime|Kernel|Memcpy)"'
)
_EVENT_START = re.compile(r'\{\s*"ph"\s*:')
_COLUMNS = ("process", "sort", *FACTS)
_ROW = struct.Struct(f"{len(_COLUMNS)}q")
_EARLIEST_UNIX_NS = 10**18  # 2001; before PyTorch 2.3, times were Unix times


def recognises(file: InputFile, head: bytes) -> bool:
    """By the keys that only Kineto writes. Metadata may push the events beyond the head."""
    start = json_start(head)
    if start.startswith("["):  # in 2020
        return '"ph"' in start and bool(_KINETO_CATEGORY.search(start))
    if '"traceEvents"' in start:
        return bool(_KINETO_KEY.search(start) or _KINETO_CATEGORY.search(start))
    return '"schemaVersion"' in start and bool(_KINETO_KEY.search(start))


class _KinetoFile:
    def __init__(self, spill: Spill) -> None:
        self.has_events = False
        self._spill = spill
        self._metadata: dict[str, Any] = {}
        self._base_time = 0  # ns, which make the events' times Unix times
        self._fused: bool | None = None  # by TraceLens; None until a span has shown it
        self._places: dict[Owner, int] = {}
        self._processes: list[KinetoProcess] = []
        self._active: set[int] = set()  # the places of those in the last block
        self._unsupported: Counter[str] = Counter()
        self._tensor_events = 0
        # Most events repeat an earlier one but for their times and arguments.
        self._row_of = functools.lru_cache(1 << 15)(self._row)

    def read(self, stream: JsonStream) -> None:
        for key in ["traceEvents"] if stream.peek() == "[" else stream.members():
            if key == "traceEvents":
                self.has_events = True
                for events in records_of(stream, TraceEvent, key, _EVENT_START):
                    self._add(events)
            elif key == "baseTimeNanoseconds":
                try:
                    self._base_time = integer(stream.value())
                except MALFORMED:
                    stream.faults.bad_field("at the top level", key)
            elif key in _METADATA:  # the rest is the user's own, and may hold secrets
                self._metadata[key] = stream.value()

    def _place_of(self, owner: Owner) -> int:
        if owner not in self._places:
            self._places[owner] = len(self._processes)
            self._processes.append(KinetoProcess(self._spill))
        return self._places[owner]

    def _row(
        self, phase: str, category: str, name: str, pid: int | str, tid: int | str, rank: int | None
    ) -> bytes:
        """The `_COLUMNS` of an event."""
        sort = sort_of(phase, category.lower(), name)
        if sort < Sort.TRACK_NAME:
            return _ROW.pack(0, sort, *[0] * len(FACTS))
        label, pid = label_and_pid(pid)
        place = self._place_of(label or rank)
        numbers = track_number(pid), track_number(tid)
        facts = self._processes[place].facts_of(sort, category.lower(), name, *numbers)
        return _ROW.pack(place, sort, *facts)

    def _rows(self, events: list[TraceEvent]) -> list[bytes]:
        """An operator may have an argument `rank` too, but in a fused trace every span has one."""
        if self._fused is None and (spans := [each for each in events if each.ph == "X"]):
            self._fused = all(type(each.args.rank) is int for each in spans)
        row = self._row_of
        if self._fused is False:
            return [row(e.ph, e.cat, e.name, e.pid, e.tid, None) for e in events]
        return [row(e.ph, e.cat, e.name, *_before_fusion(e)) for e in events]

    def _add(self, events: RecordBlock[TraceEvent]) -> None:
        table = np.frombuffer(b"".join(self._rows(events.records)), np.int64)
        columns = table.reshape(len(events), len(_COLUMNS)).T
        rows = ColumnBatch(dict(zip(_COLUMNS, columns, strict=True)))
        active = set()
        for place, sort in rows.distinct("process", "sort"):
            chosen = (rows["process"] == place) & (rows["sort"] == sort)
            if sort == Sort.TENSOR_MEMORY:
                self._tensor_events += int(chosen.sum())
            elif sort == Sort.UNSUPPORTED:
                self._unsupported.update(map(_sort_name, events.where(chosen).records))
            elif sort != Sort.NOTHING:
                self._processes[place].add(Sort(sort), events.where(chosen), rows.where(chosen))
                active.add(place)
        for place in self._active - active:
            self._processes[place].flush()
        self._active = active

    def finish(self) -> list[ImportBuilder]:
        """The processes, with the metadata, which may come before or after the events."""
        self._row_of.cache_clear()
        owned = {owner: self._processes[place] for owner, place in self._places.items()}
        kept = {owner: process for owner, process in owned.items() if process.first_start}
        kept = kept or owned or {None: KinetoProcess(self._spill)}
        ranks, builders = ranks_of(kept), []
        for owner, process in kept.items():
            builders.append(builder := process.finish())
            own = builder.catalogue.process
            own.rank = ranks.get(owner, -1)
            if owner is None:  # a merged trace has these of its first rank only
                own.rank = small(fields(self._metadata.get("distributedInfo")).get("rank"), -1)
                own.host = text(self._metadata.get("host_name"))
            else:
                builder.catalogue.properties[RANK_FROM_LABEL] = str(owner)
            self._set_clock(builder, process.first_start)
            self._describe_gpus(builder)
        for sort, count in self._unsupported.items():
            builders[0].count_unsupported(sort, count)
        if self._tensor_events:
            builders[0].catalogue.note(
                "PyTorch's [memory] events are not shown. They follow tensors within memory that "
                "PyTorch already holds."
            )
        return builders

    def _set_clock(self, builder: ImportBuilder, first_start: int) -> None:
        unix = first_start + self._base_time
        if first_start and _EARLIEST_UNIX_NS < unix < 1 << 63:
            builder.catalogue.add(Clock(first_start, unix))

    def _describe_gpus(self, builder: ImportBuilder) -> None:
        """Events may number GPUs by their driver nodes, so only like GPUs can be described."""
        lists = (found for key in _DEVICES if isinstance(found := self._metadata.get(key), list))
        models = {
            (text(device.get("name")), small(device.get("numSms")), small(device.get("warpSize")))
            for device in map(fields, next(lists, []))
        }
        if len(models) == 1:
            for agent in builder.catalogue.agents.values():
                agent.product, agent.compute_units, agent.wave_size = next(iter(models))


def _sort_name(event: TraceEvent) -> str:
    category = event.cat.lower() or "event"
    return category if event.ph == "X" else f"{category} of phase {event.ph}"


def _before_fusion(event: TraceEvent) -> tuple[int | str, int | str, int | None]:
    """Its pid, its tid and its rank."""
    pid, rank = event.args.pid_raw, event.args.rank
    known = type(rank) is int and 0 <= rank < 1 << 31
    return pid if type(pid) is int else event.pid, event.tid, rank if known else None


def read(file: InputFile, spill: Spill) -> Trace:
    """Read the file as one process, or as one for each rank that was merged into it."""
    kineto = _KinetoFile(spill)
    faults = walk(file, kineto.read)
    if not kineto.has_events and not faults.broken:
        raise InputError(
            f"{file.path} has the metadata of a PyTorch trace, but no 'traceEvents'. "
            "Give the file that the profiler exported."
        )
    return trace_of(file, kineto.finish(), faults)
