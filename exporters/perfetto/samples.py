"""PC samples as call stacks: kernel > function > line > instruction > stall reason."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from wavespan.exporters.native import Fragments
from wavespan.exporters.presentation.kernel_label import kernel_label
from wavespan.exporters.presentation.labels import choice_label
from wavespan.exporters.presentation.spans import clean
from wavespan.schemas.arrow import column
from wavespan.schemas.records.identity import Kernel, Location
from wavespan.schemas.records.sampling import PcSample, StallReason
from wavespan.schemas.trace import ProcessTrace

from .encoder import Rows, Shape
from .layout import Layout
from .protos import pb
from .sequence import Sequence
from .tracks import translate_pairs

_COLUMNS = ("start", "location", "kernel", "agent", "stall_reason")


def _source_frames(location: Location, kernel: str) -> Iterator[str]:
    """Each function, inlined ones too, and the line that it had reached."""
    for depth, frame in enumerate(filter(None, location.frames.split("\n"))):
        function, file, line, *_ = *frame.split("\t"), "", ""
        label = kernel_label(function) if function else ""
        if label and (depth or label.partition("<")[0] != kernel.partition("<")[0]):
            yield label
        if file:
            yield PurePosixPath(file).name + (f":{line}" if line not in ("", "0") else "")


def stack_of(kernel: Kernel, location: Location, stall_reason: int) -> list[str]:
    """The frames, outermost first. What is not known is left out."""
    label = kernel_label(kernel.name or kernel.symbol)
    offset = f"+{location.offset:#x}" if location.offset >= 0 else ""
    frames = (
        label,
        *_source_frames(location, label),
        f"{location.instruction} {offset}".strip(),
        f"stalled: {choice_label(StallReason, stall_reason)}" if stall_reason else "",
    )
    return [clean(frame) for frame in frames if frame]


class Samples:
    """One process's samples, as rows."""

    def __init__(self, process: ProcessTrace, layout: Layout, sequence: Sequence) -> None:
        self._process = process
        self._layout = layout
        self._sequence = sequence
        self._places: dict[tuple[int, int], int] = {}  # ids by kernel and location
        self._place_of_id: list[tuple[int, int]] = []

    def rows(self) -> Iterator[Rows]:
        """The stream of all samples."""
        threads, stacks = Fragments(self._encode_thread), Fragments(self._encode_stack)
        for batch in self._process.batches(PcSample, _COLUMNS):
            places = translate_pairs(
                column(batch, "kernel"), column(batch, "location"), self._place
            )
            iids = translate_pairs(places, column(batch, "stall_reason"), self._intern_stack)
            fragments = [(column(batch, "agent"), threads), (iids, stacks)]
            yield Rows(Shape.SAMPLES, column(batch, "start"), fragments=fragments)

    def _place(self, kernel: int, location: int) -> int:
        if (kernel, location) not in self._places:
            self._places[kernel, location] = len(self._place_of_id)
            self._place_of_id.append((kernel, location))
        return self._places[kernel, location]

    def _intern_stack(self, place: int, stall_reason: int) -> int:
        sequence, catalogue = self._sequence, self._process.catalogue
        if known := sequence.find("callstacks", (place, stall_reason)):
            return known
        kernel_id, location_id = self._place_of_id[place]
        location = catalogue.locations.get(location_id, Location())
        kernel = catalogue.kernels.get(location.kernel or kernel_id, Kernel())
        path = sequence.text("mapping_paths", "GPU")
        mapping = sequence.intern("mappings", path, path_string_ids=[path])
        names = [
            sequence.text("function_names", frame)
            for frame in stack_of(kernel, location, stall_reason)
        ]
        frames = [
            sequence.intern("frames", name, function_name_id=name, mapping_id=mapping)
            for name in names
        ]
        return sequence.intern("callstacks", (place, stall_reason), frame_ids=frames)

    def _encode_thread(self, agent: int) -> bytes:
        tid = self._layout.sample_thread(agent)
        return bytes(pb.PerfSample(cpu=0, pid=self._layout.pid, tid=tid).SerializeToString())

    @staticmethod
    def _encode_stack(iid: int) -> bytes:
        return bytes(pb.PerfSample(callstack_iid=iid).SerializeToString())
