"""A row of the database and the `args` of a JSON event have the same fields."""

import itertools
import re

from wavespan.importers.amd.kernel_names import kernel_named
from wavespan.importers.amd.vocabulary import api_of, direction_of
from wavespan.importers.builder import ImportBuilder
from wavespan.importers.readers.values import Fields, integer, small, text
from wavespan.schemas.records.gpu import Copy, CounterValue, Dispatch
from wavespan.schemas.records.host import Call, Marker
from wavespan.schemas.records.identity import Kernel, Process
from wavespan.schemas.streams.spill import Spill

TRACKS = {0: "Markers", 1: "COPY", 2: "CPU HIP API", 3: "CPU HSA API", 4: "CPU KFD API"}
"""By the JSON's `pid` and the database's `__section`. Higher numbers are GPUs."""

_GPU_TRACK = re.compile(r"GPU\d*")
_NOT_COUNTERS = re.compile(
    r"Index|KernelName|Name|Data|args|[pt]id|grd|wgr|lds|scr|\w*[sv]gpr|wave_size|fbar|sig|obj"
    r"|.*-.*|.*Ns|__.*"
)
_LARGEST_WORKGROUP = 1024


class TrackRecords:
    """A file's one process."""

    def __init__(self, spill: Spill) -> None:
        self.process = ImportBuilder(Process(source="rocprof-v1"), spill)
        self._dispatch_ids = itertools.count(1)

    def add(self, track: str, row: Fields) -> None:
        """Add a record of the track with this name."""
        process = self.process
        process.catalogue.process.pid = process.catalogue.process.pid or small(row.get("pid"))
        start, end, thread = integer(row["BeginNs"]), integer(row["EndNs"]), small(row.get("tid"))
        name = text(row.get("KernelName", row.get("Name")))
        if _GPU_TRACK.fullmatch(track):
            self._add_dispatch(Dispatch(start, end, thread=thread), name.strip('"'), row)
        elif track == "COPY":
            agent = process.gpu(integer(row["dev-id"])) if "dev-id" in row else 0
            direction = direction_of(name)
            process.append(Copy(start, end, agent=agent, thread=thread, direction=direction))
        elif "API" in track:
            api = api_of(track.removeprefix("CPU ").replace(" ", "_"))
            process.append(Call(start, end, name=process.name(name), thread=thread, api=api))
        elif "Barrier" in track:
            process.count_unsupported("barrier")
        else:
            process.append(Marker(start, end, text=name, thread=thread))

    def _add_dispatch(self, dispatch: Dispatch, name: str, row: Fields) -> None:
        process, gpu = self.process, integer(row.get("gpu-id", row.get("dev-id")))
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
        dispatch.queue = process.queue(gpu, integer(row.get("queue-id")))
        dispatch.launch = integer(row.get("DispatchNs"))
        dispatch.lds, dispatch.scratch = small(row.get("lds")), small(row.get("scr"))
        if row.get("stream-id") not in (None, ""):
            dispatch.stream = process.stream(integer(row["stream-id"]))
        if 0 < small(row.get("wgr")) <= _LARGEST_WORKGROUP:  # only the products are recorded
            dispatch.grid_x, dispatch.workgroup_x = small(row.get("grd")), small(row["wgr"])
            dispatch.grid_y = dispatch.grid_z = dispatch.workgroup_y = dispatch.workgroup_z = 1
        process.append(dispatch)
        for key, value in row.items():
            if "KernelName" in row and value not in (None, "") and not _NOT_COUNTERS.fullmatch(key):
                counter = CounterValue(dispatch.start, dispatch.end, dispatch.id, float(value))
                counter.name, counter.kernel = process.name(text(key)), dispatch.kernel
                counter.agent = process.gpu(gpu)
                process.append(counter)
