"""Turns the tables and records of one process's entry into ours."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

from wavespan.importers.amd.functions import SIZE_ARGUMENTS, marker_style_of
from wavespan.importers.amd.vocabulary import (
    api_of,
    direction_of,
    is_collective,
    memory_operation_of,
)
from wavespan.importers.disk_map import DiskMap
from wavespan.importers.formats.rocprof.sdk.builder import SdkBuilder
from wavespan.importers.formats.rocprof.sdk.kfd import kfd_event, unwrapped
from wavespan.importers.formats.rocprof.sdk.samples import SdkSamples
from wavespan.importers.readers.values import Fields, fields, integer, small, text
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch, Untimed
from wavespan.schemas.records.host import Call, Collective, Marker
from wavespan.schemas.records.identity import Process
from wavespan.schemas.records.memory import Allocation, Scratch
from wavespan.schemas.streams.spill import Spill

_Add = Callable[[Any], None]


def _span(record: Fields) -> dict[str, Any]:
    return {
        "start": integer(record["start_timestamp"]),
        "end": integer(record["end_timestamp"]),
        "thread": integer(record.get("thread_id")),
    }


def _correlation(record: Fields) -> int:
    return integer(record.get("correlation_id"))


def _size_argument(record: Fields) -> int:
    for argument in record.get("args") or ():
        if argument.get("name") in SIZE_ARGUMENTS and text(argument.get("value")).isdecimal():
            return int(argument["value"])
    return 0


class EntryRecords:
    """Takes each array of an entry by its key."""

    def __init__(self, spill: Spill) -> None:
        self.process = SdkBuilder(Process(source="rocprofv3-json"), spill)
        self._samples = SdkSamples(self.process)
        self._operations: list[list[str]] = []  # by kind and operation
        self._counters: dict[int, str] = {}
        self._marker_texts = DiskMap()
        self._instructions: list[Any] = []
        self._comments: list[Any] = []
        self._dispatches_traced = False
        self._counted = DiskMap()  # the dispatches of the counter records, in their order
        self._counted_rows = 0

    @functools.cached_property
    def _tables(self) -> dict[str, _Add]:
        return {
            "agents": lambda agent: self.process.describe_agent(integer(agent["id"]), agent),
            "counters": self._describe_counter,
            "code_objects": self._describe_code_object,
            "kernel_symbols": self._describe_symbol,
            "strings.buffer_records": self._describe_kind,
            "strings.marker_api": self._describe_marker,
            "strings.pc_sample_instructions": self._instructions.append,
            "strings.pc_sample_comments": self._comments.append,
        }

    def is_table(self, key: str) -> bool:
        """Whether records need this array."""
        return key in self._tables

    def describe_all(self, key: str, entries: Iterable[Any]) -> None:
        """Take a table that records refer to."""
        self.process.add_each(entries, self._tables[key])

    def add_all(self, key: str, records: Iterable[Any]) -> None:
        """Take an array of records."""
        adders: dict[str, _Add] = {
            "kernel_dispatch": self._add_dispatch,
            "memory_copy": self._add_copy,
            "memory_allocation": self._add_allocation,
            "scratch_memory": self._add_scratch,
            "marker_api": self._add_marker,
            "counter_collection": self._add_counters,
            "pc_sample_host_trap": self._add_sample,
            "pc_sample_stochastic": self._add_sample,
            "kfd": self._add_kfd_event,
        }
        if key in adders:
            self.process.add_each(records, adders[key])
        elif key.endswith("_api") or key == "ompt":
            self.process.add_each(records, functools.partial(self._add_call, key))
        else:
            self.process.count_unsupported(key, sum(1 for _ in records))

    def finish(self) -> SdkBuilder:
        """The process. Without a kernel trace, its counter records stand for its dispatches."""
        if not self._dispatches_traced:
            for row in range(self._counted_rows):
                start, *rest = self._counted.get(row)
                self.process.append((Dispatch if start else Untimed)(start, *rest))
        return self.process

    def _describe_counter(self, counter: Fields) -> None:
        self._counters[integer(counter["id"])] = text(counter.get("name"))

    def _describe_code_object(self, code: Fields) -> None:
        self.process.describe_code_object(
            integer(code.get("code_object_id")),
            integer(code.get("agent_id", code.get("rocp_agent")), -1),
            integer(code.get("load_delta")),
        )

    def _describe_symbol(self, symbol: Fields) -> None:
        name = symbol.get("formatted_kernel_name") or symbol.get("demangled_kernel_name")
        self.process.describe_symbol(integer(symbol["kernel_id"]), symbol, text(name))

    def _describe_kind(self, kind: Any) -> None:
        self._operations.append([])  # keeps its place even if it is malformed
        self._operations[-1] += map(text, kind["operations"])

    def _describe_marker(self, pair: Fields) -> None:
        self._marker_texts[integer(pair["key"])] = text(pair["value"])

    def _operation(self, record: Fields) -> str:
        try:
            return self._operations[small(record["kind"])][small(record["operation"])]
        except (IndexError, KeyError):
            return ""

    def _stream(self, record: Fields) -> int:
        return self.process.stream(integer(record["stream_id"])) if "stream_id" in record else 0

    def _dispatch(self, record: Fields) -> Dispatch:
        info = record["dispatch_info"]
        grid, workgroup = fields(info.get("grid_size")), fields(info.get("workgroup_size"))
        return Dispatch(
            **_span(record),
            id=integer(info.get("dispatch_id")),
            correlation=_correlation(record),
            kernel=self.process.symbol(integer(info["kernel_id"])),
            queue=self.process.queue(integer(info.get("agent_id")), integer(info.get("queue_id"))),
            stream=self._stream(record),
            grid_x=integer(grid.get("x")),
            grid_y=integer(grid.get("y")),
            grid_z=integer(grid.get("z")),
            lds=integer(info.get("group_segment_size")),
            scratch=integer(info.get("private_segment_size")),
            workgroup_x=integer(workgroup.get("x")),
            workgroup_y=integer(workgroup.get("y")),
            workgroup_z=integer(workgroup.get("z")),
        )

    def _add_dispatch(self, record: Fields) -> None:
        dispatch = self._dispatch(record)
        self._dispatches_traced = True
        self._samples.dispatches[dispatch.id] = dispatch.kernel, dispatch.queue
        self.process.append(dispatch)

    def _add_counters(self, record: Fields) -> None:
        untimed = {"start_timestamp": 0, "end_timestamp": 0}
        dispatch = self._dispatch({**untimed, **record, **record["dispatch_data"]})
        self._counted[self._counted_rows] = dataclasses.astuple(dispatch)
        self._counted_rows += 1
        agent = self.process.catalogue.queues[dispatch.queue].agent
        for entry in record["records"]:
            counter = integer(entry["counter_id"])
            name = self.process.name(self._counters.get(counter) or f"counter {counter}")
            value = float(entry["value"])
            self.process.append(
                CounterValue(
                    dispatch.start, dispatch.end, dispatch.id, value, name, dispatch.kernel, agent
                )
            )

    def _add_call(self, domain: str, record: Fields) -> None:
        function = self._operation(record) or f"{domain} {small(record.get('operation'))}"
        common: dict[str, Any] = _span(record) | {
            "correlation": _correlation(record),
            "name": self.process.name(function),
            "stream": self._stream(record),
        }
        if is_collective(function):
            self.process.append(Collective(**common))
        else:
            size = _size_argument(record)
            self.process.append(Call(**common, bytes=size, api=api_of(domain)))

    def _add_marker(self, record: Fields) -> None:
        span, function = _span(record), self._operation(record)
        self.process.append(
            Marker(
                **span,
                id=_correlation(record),
                text=self._marker_texts.get(_correlation(record), function),
                style=marker_style_of(function),
            )
        )

    def _add_copy(self, record: Fields) -> None:
        source = self.process.agent(integer(record.get("src_agent_id"), -1))
        destination = self.process.agent(integer(record.get("dst_agent_id"), -1))
        self.process.append(
            Copy(
                **_span(record),
                correlation=_correlation(record),
                bytes=integer(record.get("bytes")),
                agent=self.process.copy_agent(source, destination),
                source=source,
                destination=destination,
                stream=self._stream(record),
                direction=direction_of(self._operation(record)),
            )
        )

    def _add_allocation(self, record: Fields) -> None:
        self.process.append(
            Allocation(
                **_span(record),
                correlation=_correlation(record),
                address=integer(record.get("address", record.get("starting_address"))),
                bytes=integer(record.get("allocation_size")),
                agent=self.process.agent(integer(record.get("agent_id"), -1)),
                operation=memory_operation_of(self._operation(record)),
            )
        )

    def _add_scratch(self, record: Fields) -> None:
        gpu = integer(record["agent_id"])
        self.process.append(
            Scratch(
                **_span(record),
                bytes=integer(record.get("allocation_size")),
                agent=self.process.gpu(gpu),
                queue=self.process.queue(gpu, integer(record.get("queue_id"))),
                flags=small(record.get("flags")),
                operation=memory_operation_of(self._operation(record)),
            )
        )

    def _add_kfd_event(self, wrapped: Fields) -> None:
        record = unwrapped(wrapped)
        start = integer(record.get("start_timestamp") or record["timestamp"])
        end = integer(record.get("end_timestamp"), start)
        self.process.append(kfd_event(self.process, self._operation(record), start, end, record))

    def _add_sample(self, entry: Fields) -> None:
        record, index = entry["record"], integer(entry.get("inst_index"), -1)
        flat = {**record, **fields(record.get("pc")), **fields(record.get("snapshot"))}
        for key, prefix in (("hw_id", "hw_id_"), ("wrkgrp_id", "workgroup_id_")):
            # One key is written with a space at its end.
            flat |= {prefix + name.strip(): part for name, part in fields(record.get(key)).items()}
        flat["wave_in_group"] = record.get("wave_in_grp")
        flat["wave_count"] = record.get("wave_cnt")
        for key, texts in (("instruction", self._instructions), ("comment", self._comments)):
            flat[key] = texts[index] if 0 <= index < len(texts) else ""
        self._samples.add(flat)
