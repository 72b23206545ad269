"""Our own captures: `.wspan` files, and the spools of processes that are not packed yet."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from wavespan.capture import spool
from wavespan.capture.archive import Archive, Section
from wavespan.capture.assembly import Assembly, may_wait
from wavespan.capture.reader import CaptureReader
from wavespan.importers.readers.input_file import InputFile
from wavespan.schemas.errors import InputError
from wavespan.schemas.losses import CAPTURE_CUT_SHORT, PRUNED, RING_OVERWRITTEN
from wavespan.schemas.records import EVENT_NUMBERS
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import ProcessTrace, Trace
from wavespan.schemas.wspan.blocks import MAGIC, Header

TAKES_RANKS = True


def _in_spool(path: Path) -> bool:
    return path.parent.suffix == spool.SUFFIX


def _archive_of(file: InputFile) -> Path:
    return file.path.parent.with_suffix(".wspan") if _in_spool(file.path) else file.path


def recognises(file: InputFile, head: bytes) -> bool:
    """A file whose start is damaged is known by its name and a later block."""
    named = file.path.name.endswith((".wspan", ".wspan.gz"))
    return _in_spool(file.path) or head.startswith(MAGIC) or (named and MAGIC in head)


def group(files: Sequence[InputFile]) -> list[list[InputFile]]:
    """A process's `.wspan` and its spool belong together."""
    by_archive: dict[Path, list[InputFile]] = defaultdict(list)
    for file in files:
        by_archive[_archive_of(file)].append(file)
    return list(by_archive.values())


def is_converted(file: InputFile) -> bool:
    """Whether `convert` wrote the file, so that its original may lie beside it."""
    if file.gzipped or _in_spool(file.path):
        return False
    first = Archive(file.path).first_section()
    return first is not None and first.is_converted


def _read_file(
    archive: Archive, spill: Spill, ranks: Collection[int], hold_open: bool = False
) -> Trace:
    def is_left_out(section: Section) -> bool:
        rank = section.catalogue.process.rank
        return bool(ranks) and rank >= 0 and rank not in ranks

    def skips(header: Header) -> bool:
        if not (ranks and archive.sections and header.kind in EVENT_NUMBERS):
            return False
        section = archive.sections[-1]
        is_next = header.number == section.next_number
        return is_next and is_left_out(section) and may_wait(header, section)

    assemblies: dict[int, Assembly] = defaultdict(lambda: Assembly(spill))
    for block, _ in archive.advance(hold_open, skips):
        section = archive.sections[-1]
        assemblies[len(archive.sections) - 1].add_block(block, section, is_left_out(section))
    if any(is_left_out(s) and (s.damaged_blocks or not s.ended) for s in archive.sections):
        # If a skipped block was cut short, the start of another process was skipped with it.
        return _read_file(Archive(archive.path, archive.name), spill, (), hold_open)
    if not archive.sections:
        raise InputError(f"{archive.name} has no intact block. Copy or record it again.")
    trace = Trace()
    for index, section in enumerate(archive.sections):
        is_last = section is archive.sections[-1]
        if not section.ended or (is_last and section.layout.description.get("following")):
            # At least the closing block is missing, so that counts as one.
            rows = archive.rows_after_end if is_last else 0
            section.catalogue.count_loss(CAPTURE_CUT_SHORT, max(rows, 1))
            section.catalogue.note(
                f"{archive.name.name} is cut short, or was copied without its {spool.SUFFIX} "
                "folder. What it holds was read; an unknown number of later records is missing."
            )
        section.enter_damage(section.catalogue, archive.name.name)
        trace.processes.append(assemblies[index].finish(section.catalogue))
    return trace


def _read_capture(files: Sequence[InputFile], spill: Spill, ranks: Collection[int]) -> Trace:
    path = _archive_of(files[0])
    reader = CaptureReader(path)
    if path.suffix == ".wspan" and reader.spool.exists():
        process = reader.read(spill)
        return Trace([process] if process else [])
    if _in_spool(files[0].path) and not path.exists():
        return Trace()  # just beginning, or the process died before it had recorded anything
    if files[0].gzipped and not _in_spool(files[0].path):
        with files[0].open() as zipped, tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(zipped, copy)
            copy.flush()
            return _read_file(Archive(Path(copy.name), path), spill, ranks, hold_open=True)
    return _read_file(Archive(path), spill, ranks)


def _note_ranges_without_kernels(process: ProcessTrace) -> None:
    """Ranges fill their blocks more slowly than kernels, and so reach further back."""
    ranges, kernels = (process.events.get(kind) for kind in (Marker, Dispatch))
    losses = process.catalogue.losses.values()
    until = max((x.end for x in losses if x.reason in (RING_OVERWRITTEN, PRUNED)), default=0)
    if kernels and ranges and ranges.window and ranges.window.first < until:
        process.catalogue.note(
            "The oldest ranges have outlived kernels that were overwritten or pruned, so they "
            "show too few kernels. `--last` selects the recent part, which is whole."
        )


def read_set(files: Sequence[InputFile], spill: Spill, ranks: Collection[int] = ()) -> Trace:
    """Each process's catalogue is read now, and its packed events when they are needed.

    With `ranks`, the other ranks' packed events are not checked for damage now either.
    """
    try:
        trace = _read_capture(files, spill, ranks)
    except (InputError, OSError) as error:
        if not any(file.path.exists() for file in files) and spool.spools_in(
            files[0].path.parent, False
        ):
            return Trace()  # an old worker's, which the ring has let go meanwhile
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"cannot read {error.filename or files[0].path}: {error.strerror}. "
            "Copy the whole capture folder."
        ) from error
    for process in trace.processes:
        _note_ranges_without_kernels(process)
    return trace
