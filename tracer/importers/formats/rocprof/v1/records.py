"""A row of the database and the `args` of a JSON event have the same fields."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from wavespan.importers.amd.kernel_names import kernel_named
from wavespan.importers.amd.vocabulary import api_of, direction_of
from wavespan.importers.builder import ImportBuilder
from wavespan.importers.readers.faults import Faults, impossible_times
from wavespan.importers.readers.values import MALFORMED, Fields, integer, small, text
from wavespan.schemas.losses import COUNTER_WITHOUT_VALUE, MALFORMED_RECORD
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch, Untimed
from wavespan.schemas.records.host import Call, Marker
from wavespan.schemas.records.identity import Kernel, Process
from wavespan.schemas.streams.spill import Spill

TRACKS = {0: "Markers", 1: "COPY", 2: "CPU HIP API", 3: "CPU HSA API", 4: "CPU KFD API"}
"""By the JSON's `pid` and the database's `__section`. Higher numbers are GPUs."""

_GPU_TRACK = re.compile(r"GPU\d*")
_NOT_COUNTERS = re.compile(
    r"Index|KernelName|Name|Data|args|[pt]?id|grd|wgr|lds|scr|\w*[sv]gpr|wave_size|fbar|sig|obj"
    r"|.*-.*|.*Ns|__.*"
)
_LARGEST_WORKGROUP = 1024


class TrackRecords:
    """A file's one process."""

    def __init__(self, spill: Spill, faults: Faults) -> None:
        self.process = ImportBuilder(Process(source="rocprof-v1"), spill)
        self._faults, self._place = faults, ""
        self._dispatch_ids = itertools.count(1)

    @contextlib.contextmanager
    def at(self, place: str) -> Iterator[None]:
        """While the record at this place is added. One that makes no sense is counted."""
        self._place = place
        try:
            yield
        except MALFORMED:
            self.process.catalogue.count_loss(MALFORMED_RECORD)
            self._faults.locate(MALFORMED_RECORD, place, "it lacks a field or has a wrong one")

    def _number(self, row: Fields, key: str, unknown: int = 0) -> int:
        """A whole number that the record can do without."""
        with contextlib.suppress(*MALFORMED):
            if unknown <= (number := integer(row.get(key), unknown)) < 1 << 63:
                return number
        self._faults.bad_value(self._place, f"{key} {text(row[key])[:40]!r} is no valid number")
        return unknown

    def _gpu(self, row: Fields) -> int:
        number = self._number(row, "gpu-id" if "gpu-id" in row else "dev-id", -1)
        return self.process.gpu(number) if number >= 0 else 0

    def add(self, track: str, row: Fields) -> None:
        """Add a record of the track with this name."""
        process, own = self.process, self.process.catalogue.process
        pid = small(row.get("proc-id", row.get("pid")))
        # Until 2021, `pid` is the track's number in all tables but that of the kernels.
        own.pid = own.pid or pid * ("proc-id" in row or TRACKS.get(pid) != track)
        start, end = self._number(row, "BeginNs"), self._number(row, "EndNs")
        thread, name = small(row.get("tid")), text(row.get("KernelName", row.get("Name")))
        is_kernel = _GPU_TRACK.fullmatch(track)
        if impossible_times(start, end) and not (is_kernel and 0 in (start, end)):
            self._faults.bad_times(self._place)
        if is_kernel:
            dispatch = Dispatch(start, end) if start and end else Untimed()
            dispatch.thread = thread
            self._add_dispatch(dispatch, name.strip('"'), row)
        elif track == "COPY":
            agent, direction = self._gpu(row), direction_of(name)
            process.append(Copy(start, end, agent=agent, thread=thread, direction=direction))
        elif "API" in track:
            api = api_of(track.removeprefix("CPU ").replace(" ", "_"))
            process.append(Call(start, end, name=process.name(name), thread=thread, api=api))
        elif "Barrier" in track:
            process.count_unsupported("barrier")
        else:
            process.append(Marker(start, end, text=name, thread=thread))

    def _add_dispatch(self, dispatch: Dispatch, name: str, row: Fields) -> None:
        process, gpu = self.process, self._gpu(row)
        dispatch.id = next(self._dispatch_ids)
        dispatch.kernel = process.id_of(Kernel, name) or process.intern(
            name,
            kernel_named(
                name,
                vgprs=small(row.get("arch_vgpr", row.get("vgpr"))),
                agprs=small(row.get("accum_vgpr")),
                sgprs=small(row.get("sgpr")),
            ),
        )
        dispatch.queue = process.queue_of_agent(gpu, self._number(row, "queue-id"))
        dispatch.launch = self._number(row, "DispatchNs")
        dispatch.lds, dispatch.scratch = small(row.get("lds")), small(row.get("scr"))
        if (stream := self._number(row, "stream-id", -1)) >= 0:
            dispatch.stream = process.stream(stream)
        if 0 < small(row.get("wgr")) <= _LARGEST_WORKGROUP:  # only the products are recorded
            dispatch.grid_x, dispatch.workgroup_x = small(row.get("grd")), small(row["wgr"])
            dispatch.grid_y = dispatch.grid_z = dispatch.workgroup_y = dispatch.workgroup_z = 1
        process.append(dispatch)
        for key, value in row.items():
            if "KernelName" in row and value not in (None, "") and not _NOT_COUNTERS.fullmatch(key):
                self._add_counter(dispatch, gpu, text(key), value)

    def _add_counter(self, dispatch: Dispatch, gpu: int, name: str, value: Any) -> None:
        with contextlib.suppress(*MALFORMED):
            if math.isfinite(number := float(value)):
                span, counter = (dispatch.start, dispatch.end), self.process.name(name)
                self.process.append(
                    CounterValue(*span, dispatch.id, number, counter, dispatch.kernel, gpu)
                )
                return
        self.process.catalogue.count_loss(COUNTER_WITHOUT_VALUE)
        fault = f"{name[:60]} {text(value)[:40]!r} is not a number"
        self._faults.locate(COUNTER_WITHOUT_VALUE, self._place, fault)
