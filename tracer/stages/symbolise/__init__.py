"""Gives PC samples their place in the kernel, their source lines and their instruction."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from wavespan.exporters.presentation.samples import count_samples, distinct_rows, frames_text
from wavespan.schemas.arrow import with_column
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.identity import Agent, CodeObject, Kernel, Location
from wavespan.schemas.records.sampling import PcSample
from wavespan.schemas.trace import ProcessTrace

_SITE = ("code_object", "address", "kernel", "location")

_NO_CODE = (
    "Some sampled code is missing from the capture or is not readable, so its samples have only a "
    "kernel and an offset."
)
_NO_LINES = (
    "Some sampled code has no debug information. For source lines, compile it with -g or "
    "-gline-tables-only."
)
_NO_DISASSEMBLER = (
    "No disassembler for the sampled code was found, so instructions are shown by their offsets. "
    "Set ROCM_PATH to a ROCm installation, or put a recent llvm-objdump on the PATH."
)


def locations_of(
    catalogue: Catalogue, code_object: int, gfx: str, sites: Collection[tuple[int, int]]
) -> list[Location]:
    """One, without an id, for each kernel id and ELF address. What is lacking is noted."""
    from wavespan.stages.symbolise.code_file import open_code

    code = open_code(catalogue.code_objects.get(code_object, CodeObject()).elf)
    texts = code.instructions(gfx, {address for _, address in sites}) if code else {}
    locations = []
    for kernel_id, address in sites:
        kernel = catalogue.kernels.get(kernel_id, Kernel())
        function = code.function_at(address) if code else None
        inside = function.start == kernel.entry if function else 0 < kernel.entry <= address
        offset = address - kernel.entry if inside and kernel.code_object == code_object else -1
        frames = code.frames_at(address) if code else []
        if not function:
            catalogue.note(_NO_CODE)
        elif not any(frame.file for frame in frames):
            catalogue.note(_NO_LINES)
        if function and function.start not in texts:
            catalogue.note(_NO_DISASSEMBLER)
        locations.append(
            Location(
                kernel=kernel_id,
                offset=offset if offset < 1 << 63 else -1,
                instruction=texts.get(address, ""),
                frames=frames_text(frames),
            )
        )
    return locations


def symbolise(process: ProcessTrace) -> ProcessTrace:
    """Fill in `location`. One that was stored without an instruction gets another try."""
    if PcSample not in process.events or not process.catalogue.code_objects:
        return process
    catalogue = process.catalogue.copy()
    catalogue.notes = [note for note in catalogue.notes if note != _NO_DISASSEMBLER]
    wanted = defaultdict[tuple[int, str], list[tuple[int, ...]]](list)
    for agent, code_object, address, kernel, location in count_samples(process, ("agent", *_SITE)):
        if code_object and not catalogue.locations.get(location, Location()).instruction:
            gfx = catalogue.agents.get(agent, Agent()).gfx
            wanted[code_object, gfx].append((code_object, address, kernel, location))

    ids: dict[tuple[int, ...], int] = {}
    last_id = max(catalogue.locations, default=0)
    for (code_object, gfx), repeated in wanted.items():
        sites = [site for site in dict.fromkeys(repeated) if site not in ids]
        found = locations_of(catalogue, code_object, gfx, [(site[2], site[1]) for site in sites])
        for site, place in zip(sites, found, strict=True):
            last_id = ids[site] = last_id + 1
            catalogue.add(dataclasses.replace(place, id=last_id))

    def locate(batch: pa.RecordBatch) -> pa.RecordBatch:
        sites, places = distinct_rows(batch, _SITE)
        return with_column(batch, "location", np.array([ids.get(s, s[3]) for s in sites])[places])

    events = process.events[PcSample].mapped(locate, *_SITE)
    return dataclasses.replace(process.with_events(PcSample, events), catalogue=catalogue)
