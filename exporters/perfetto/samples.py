"""PC samples as call stacks: kernel > function > line > instruction > stall reason."""

from collections.abc import Iterator

import numpy as np

from wavespan.exporters.native import Fragments
from wavespan.exporters.presentation.kernel_label import kernel_label
from wavespan.exporters.presentation.labels import choice_label
from wavespan.exporters.presentation.samples import (
    call_stack,
    distinct_rows,
    instruction_label,
    sampled_at,
)
from wavespan.schemas.arrow import column
from wavespan.schemas.records.identity import Location
from wavespan.schemas.records.sampling import PcSample, StallReason
from wavespan.schemas.trace import ProcessTrace

from .encoder import Rows, Shape
from .layout import ProcessTracks
from .protos import PERF_SAMPLE, encoded
from .sequence import PacketSequence
from .tracks import ShownTracks

_SITE = ("kernel", "location", "stall_reason")


def _stack_of(kernel: str, location: Location, stall_reason: int) -> list[str]:
    """The frames, outermost first. What is not known is left out."""
    names = []
    for frame in call_stack(kernel, location):
        names += [kernel_label(frame.function) if frame.function else "", frame.place]
    names += [
        instruction_label(location),
        f"stalled: {choice_label(StallReason, stall_reason)}" if stall_reason else "",
    ]
    return [name for name in names if name]


class Samples:
    """One process's samples, as rows."""

    def __init__(
        self,
        process: ProcessTrace,
        layout: ProcessTracks,
        sequence: PacketSequence,
        shown: ShownTracks,
    ) -> None:
        self._process = process
        self._layout = layout
        self._sequence = sequence
        self._shown = shown

    def rows(self) -> Iterator[Rows]:
        """The stream of all samples."""
        threads, stacks = Fragments(self._encode_thread), Fragments(self._encode_stack)
        for batch in self._process.batches(PcSample, ("start", "agent", *_SITE)):
            sites, places = distinct_rows(batch, _SITE)
            iids = np.array([*map(self._intern_stack, sites)], np.uint32)[places]
            fragments = [(column(batch, "agent"), threads), (iids, stacks)]
            yield Rows(Shape.SAMPLES, column(batch, "start"), fragments=fragments)

    def _intern_stack(self, site: tuple[int, ...]) -> int:
        sequence = self._sequence
        if known := sequence.find("callstacks", site):
            return known
        kernel, location = sampled_at(self._process.catalogue, *site[:2])
        path = sequence.text("mapping_paths", "GPU")
        mapping = sequence.intern("mappings", path, path_string_ids=[path])
        names = [
            sequence.text("function_names", frame) for frame in _stack_of(kernel, location, site[2])
        ]
        frames = [
            sequence.intern("frames", name, function_name_id=name, mapping_id=mapping)
            for name in names
        ]
        return sequence.intern("callstacks", site, frame_ids=frames)

    def _encode_thread(self, agent: int) -> bytes:
        track, tid = self._layout.sample_thread(agent)
        self._shown.show([track])
        return encoded(PERF_SAMPLE, cpu=0, pid=self._layout.pid, tid=tid)

    @staticmethod
    def _encode_stack(iid: int) -> bytes:
        return encoded(PERF_SAMPLE, callstack_iid=iid)
