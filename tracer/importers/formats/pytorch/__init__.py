"""PyTorch's profiler traces: Chrome's JSON format, as Kineto writes it."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from wavespan.importers.amd.functions import takes_grid_in_items
from wavespan.importers.builder import ImportBuilder, trace_of
from wavespan.importers.disk_map import DiskMap
from wavespan.importers.formats.pytorch.ranks import Owner, label_and_pid, ranks_of
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.json_stream import JsonStream, object_start, walk
from wavespan.importers.readers.values import (
    MALFORMED,
    Fields,
    fields,
    integer,
    scaled,
    small,
    text,
)
from wavespan.schemas.losses import OPERATOR_SHAPES_LEFT_OUT
from wavespan.schemas.records.gpu import Copy, Direction, Dispatch
from wavespan.schemas.records.host import Api, Call, Marker
from wavespan.schemas.records.identity import Name, Process, Thread
from wavespan.schemas.records.run import Clock
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_SIGNATURE = re.compile(
    r'"(deviceProperties|baseTimeNanoseconds|distributedInfo)"\s*:'
    r'|"cat"\s*:\s*"(cpu_op|cuda_runtime|kernel|python_function|user_annotation|ac2g)"'
)
_EVENT_START = re.compile(r'\{\s*"ph"\s*:')  # some versions leave quotes in names unescaped
_OBJECT_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_METADATA = ("deviceProperties", "distributedInfo", "baseTimeNanoseconds", "host_name")
_DERIVED = ("trace", "gpu_user_annotation", "overhead")  # they repeat what other events say
_COLLECTIVE_ARGUMENTS = (
    "Collective name",
    "dtype",
    "In msg nelems",
    "Out msg nelems",
    "Group size",
)
_DIRECTIONS = {
    "HtoH": Direction.HOST_TO_HOST,
    "HtoD": Direction.HOST_TO_DEVICE,
    "DtoH": Direction.DEVICE_TO_HOST,
    "DtoD": Direction.DEVICE_TO_DEVICE,
    "PtoP": Direction.DEVICE_TO_DEVICE,
    "Memset": Direction.FILL,
}
_MOST_DETAILS = 1 << 16  # names stay in memory, and dynamic shapes have no end
_LARGEST_WORKGROUP = 1024
_EARLIEST_UNIX_NS = 10**18  # 2001; before PyTorch 2.3, times were Unix times


def recognises(file: InputFile, head: bytes) -> bool:
    """By the keys that only Kineto writes. Metadata may push the events beyond the head."""
    start = object_start(head)
    framed = '"traceEvents"' in start or (
        '"deviceProperties"' in start and '"schemaVersion"' in start
    )
    return framed and bool(_SIGNATURE.search(start))


def _track_number(value: Any) -> int:
    """A pid or tid, which older versions write as text such as `stream 7`."""
    if isinstance(value, str):
        digits = re.search(r"\d{1,20}", value)
        return int(digits[0]) if digits else 0
    return abs(integer(value))


def _thread(event: Fields) -> int:
    return _track_number(event.get("tid")) % (1 << 32)  # it may be a pthread_t


def _triple(value: Any) -> list[int]:
    return [small(part) for part in value] if isinstance(value, list) and len(value) == 3 else []


def _detail(arguments: Fields) -> str:
    if "Collective name" in arguments:
        given = (key for key in _COLLECTIVE_ARGUMENTS if key in arguments)
        return ", ".join(f"{key}: {text(arguments[key])}" for key in given)
    shapes = arguments.get("Input Dims", arguments.get("Input dims"))
    return json.dumps(shapes, default=str) if shapes and any(shapes) else ""


class _KinetoTrace:
    def __init__(self, spill: Spill, metadata: Fields) -> None:
        self.process = ImportBuilder(Process(source="pytorch"), spill)
        self._metadata = metadata
        self._process_names: dict[int, str] = {}
        self._thread_names: dict[tuple[int, int], str] = {}
        self._launches_in_items = DiskMap()  # Kineto writes calls before their kernels
        self._dispatches = 0
        self._first_start = 0
        self._adders: dict[str, Callable[[Fields, int, int], None]] = {
            **dict.fromkeys(["kernel"], self._add_dispatch),
            **dict.fromkeys(["gpu_memcpy", "gpu_memset", "memcpy", "memset"], self._add_copy),
            **dict.fromkeys(["cuda_runtime", "cuda_driver", "runtime"], self._add_runtime_call),
            **dict.fromkeys(["cpu_op", "operator"], self._add_operator),
            "python_function": self._add_frame,
            "user_annotation": self._add_marker,
        }

    def add_event(self, event: Fields) -> None:
        phase, category = event.get("ph"), text(event.get("cat")).lower()
        if phase == "X" and category in self._adders:
            start = scaled(event["ts"], 3)
            self._first_start = min(self._first_start or start, start or self._first_start)
            self._adders[category](event, start, start + scaled(event["dur"], 3))
        elif phase == "M":
            self._note_name(event)
        elif phase in ("X", "i", "C") and category and category not in _DERIVED:
            self.process.count_unsupported(category)

    def _note_name(self, event: Fields) -> None:
        pid, name = _track_number(event.get("pid")), text(fields(event.get("args")).get("name"))
        if event.get("name") == "process_name":
            self._process_names[pid] = name
        elif event.get("name") == "thread_name":
            self._thread_names[pid, _thread(event)] = name.strip()

    def _host_thread(self, event: Fields) -> int:
        process = self.process.catalogue.process
        process.pid = process.pid or small(_track_number(event.get("pid")))
        return _thread(event)

    def _place(self, event: Fields, arguments: Fields) -> tuple[int, int]:
        """The numbers of the GPU and the stream."""
        return (
            _track_number(arguments.get("device", event.get("pid"))),
            _track_number(arguments.get("stream", event.get("tid"))),
        )

    def _add_dispatch(self, event: Fields, start: int, end: int) -> None:
        arguments = fields(event.get("args"))
        gpu, stream = self._place(event, arguments)
        self._dispatches += 1
        dispatch = Dispatch(
            start=start,
            end=end,
            id=self._dispatches,
            correlation=integer(arguments.get("correlation")),
            kernel=self.process.kernel(text(event.get("name"))),
            queue=self.process.queue(gpu, stream),
            stream=self.process.stream(stream),
            lds=small(arguments.get("shared memory")),
        )
        grid, block = _triple(arguments.get("grid")), _triple(arguments.get("block"))
        if math.prod(block) > _LARGEST_WORKGROUP:  # some versions swap the two
            grid, block = block, grid
        if grid and block and max(*block, math.prod(block)) <= _LARGEST_WORKGROUP:
            if not self._launches_in_items.get(dispatch.correlation):
                grid = [count * size for count, size in zip(grid, block, strict=True)]
            if max(grid) < 1 << 32:
                dispatch.grid_x, dispatch.grid_y, dispatch.grid_z = grid
            dispatch.workgroup_x, dispatch.workgroup_y, dispatch.workgroup_z = block
        self.process.append(dispatch)

    def _add_copy(self, event: Fields, start: int, end: int) -> None:
        arguments = fields(event.get("args"))
        gpu, stream = self._place(event, arguments)
        words = text(event.get("name")).split()
        direction = next((_DIRECTIONS[word] for word in words if word in _DIRECTIONS), None)
        self.process.append(
            Copy(
                start=start,
                end=end,
                correlation=integer(arguments.get("correlation")),
                bytes=_size(arguments),
                agent=self.process.gpu(gpu),
                stream=self.process.stream(stream),
                direction=direction or Direction.UNKNOWN,
            )
        )

    def _add_call(self, event: Fields, start: int, end: int, name: str, **rest: Any) -> None:
        thread = self._host_thread(event)
        self.process.append(Call(start, end, name=self.process.name(name), thread=thread, **rest))

    def _add_runtime_call(self, event: Fields, start: int, end: int) -> None:
        name, arguments = text(event.get("name")), fields(event.get("args"))
        correlation = integer(arguments.get("correlation"))
        if takes_grid_in_items(name):
            self._launches_in_items[correlation] = True
        api = Api.OTHER if name.startswith("cu") else Api.HIP
        self._add_call(
            event, start, end, name, correlation=correlation, bytes=_size(arguments), api=api
        )

    def _add_operator(self, event: Fields, start: int, end: int) -> None:
        words, detail = _detail(fields(event.get("args"))), 0
        if words:
            detail = self.process.id_of(Name, words)
            if not detail and len(self.process.catalogue.names) < _MOST_DETAILS:
                detail = self.process.name(words)
            if not detail:
                self.process.catalogue.count_loss(OPERATOR_SHAPES_LEFT_OUT)
        self._add_call(event, start, end, text(event.get("name")), detail=detail, api=Api.FRAMEWORK)

    def _add_frame(self, event: Fields, start: int, end: int) -> None:
        name = _OBJECT_ADDRESS.sub("", text(event.get("name")))  # or each object gets a name
        self._add_call(event, start, end, name, api=Api.PYTHON)

    def _add_marker(self, event: Fields, start: int, end: int) -> None:
        self.process.append(
            Marker(
                start=start,
                end=end,
                id=small(fields(event.get("args")).get("External id")),
                text=text(event.get("name")),
                thread=self._host_thread(event),
            )
        )

    def finish(self) -> ImportBuilder:
        """Apply the metadata, which may come before or after the events."""
        catalogue, process = self.process.catalogue, self.process.catalogue.process
        process.rank = small(fields(self._metadata.get("distributedInfo")).get("rank"), -1)
        process.host = text(self._metadata.get("host_name"))
        process.name = self._process_names.get(process.pid, "")
        for (pid, thread), name in self._thread_names.items():
            if pid == process.pid and not name.startswith("stream "):
                catalogue.add(Thread(thread, name))
        self.process.add_each([self._metadata.get("baseTimeNanoseconds")], self._set_clock)
        if isinstance(devices := self._metadata.get("deviceProperties"), list):
            self._describe_gpus([fields(device) for device in devices])
        return self.process

    def _set_clock(self, base: Any) -> None:
        unix = self._first_start + integer(base)
        if 0 < self._first_start < 1 << 63 and _EARLIEST_UNIX_NS < unix < 1 << 63:
            self.process.catalogue.add(Clock(self._first_start, unix))

    def _describe_gpus(self, devices: list[Fields]) -> None:
        """Events may number GPUs by their driver nodes, so only like GPUs can be described."""
        models = {
            (text(device.get("name")), small(device.get("numSms")), small(device.get("warpSize")))
            for device in devices
        }
        if len(models) == 1:
            for agent in self.process.catalogue.agents.values():
                agent.product, agent.compute_units, agent.wave_size = next(iter(models))


def _size(arguments: Fields) -> int:
    try:
        return max(integer(arguments.get("bytes", arguments.get("size"))), 0)
    except MALFORMED:
        return 0


def read(file: InputFile, spill: Spill) -> Trace:
    """Read the file as one process, or as one for each rank that was merged into it."""
    metadata: dict[str, Any] = {}
    parts: dict[Owner, _KinetoTrace] = {None: _KinetoTrace(spill, metadata)}

    def add_event(event: dict[str, Any]) -> None:
        arguments = fields(event.get("args"))
        owner: Owner
        owner, event["pid"] = label_and_pid(arguments.get("pid_raw", event.get("pid")))
        if owner is None and "rank" in arguments:
            owner = small(arguments["rank"])
        if owner not in parts:
            parts[owner] = _KinetoTrace(spill, metadata)
        parts[owner].add_event(event)

    def visit(stream: JsonStream) -> None:
        for key in stream.members():
            if key == "traceEvents":
                parts[None].process.add_each(stream.values(_EVENT_START), add_event)
            elif key in _METADATA:  # the rest is the user's own, and may hold secrets
                metadata[key] = stream.value()

    broken = walk(file, visit)
    processes = {owner: part.finish() for owner, part in parts.items()}
    for owner, rank in ranks_of(processes).items():
        processes[owner].catalogue.process.rank = rank
    unowned = processes[None].catalogue
    if len(processes) > 1 and not (unowned.process.pid or unowned.agents or unowned.losses):
        del processes[None]
    return trace_of(file, processes.values(), broken)
