"""Keeps a folder's packed captures within a size, by deleting their oldest events."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wavespan.capture.archive import Archive
from wavespan.capture.spool import SUFFIX, Spool
from wavespan.exporters.output import atomic_output
from wavespan.schemas.records import EVENT_NUMBERS
from wavespan.schemas.wspan.blocks import Encoding, Header, frame, scan

_PRUNED_TO = 0.75  # of the limit: pruning rewrites a file, so it should not happen at every step


@dataclass
class _Capture:
    path: Path
    size: int
    blocks: list[tuple[int, int, int]]  # Unix time of the newest event so far, number, bytes


def _survey(path: Path) -> _Capture | None:
    """None for a file that no packer made, since that is not ours to prune."""
    archive = Archive(path)
    headers = [block.header for block, _ in archive.advance()]
    if len(archive.sections) != 1 or archive.sections[0].is_converted:
        return None
    clocks = archive.sections[0].catalogue.clocks
    newest = clocks[0].unix if clocks else 0
    offset = clocks[-1].unix - clocks[-1].boot if clocks else 0
    blocks = []
    for header in headers:
        newest = max(newest, header.last + offset)
        blocks.append((newest, header.number, header.payload_bytes))
    return _Capture(path, archive.end, blocks or [(newest, 0, 0)])


def _without_events_up_to(descriptor: int, last_number: int) -> Iterator[bytes]:
    """The file's blocks, with one stand-in for each run of deleted ones."""
    gap: Header | None = None
    for block in (block for block in scan(descriptor) if block.payload is not None):
        header = block.header
        goes = header.kind in EVENT_NUMBERS and header.number <= last_number
        if gap and (not goes or gap.rows + header.rows >= 1 << 32):
            yield frame(gap)
            gap = None
        if not goes:
            yield frame(header, bytes(block.content), block.sources)
            continue
        further = header.first if header.encoding == Encoding.PRUNED else 0
        gap = gap or header._replace(encoding=Encoding.PRUNED)
        gap = gap._replace(
            rows=header.rows_before + header.rows - gap.rows_before,
            first=header.number + further - gap.number,
            last=max(gap.last, header.last),
        )
    if gap:
        yield frame(gap)


def _prune(capture: _Capture, last_number: int) -> bool:
    """True if the whole file went."""
    spool = Spool(capture.path.with_suffix(SUFFIX))
    with contextlib.ExitStack() as stack:
        if spool.exists():
            if not stack.enter_context(spool.locked(True, patience_s=0)):
                return False
        elif last_number == capture.blocks[-1][1]:
            capture.path.unlink(missing_ok=True)
            return True
        with capture.path.open("rb") as old, atomic_output(capture.path) as new:
            new.writelines(_without_events_up_to(old.fileno(), last_number))
    return False


def prune(paths: Sequence[Path], keep_bytes: int) -> list[Path]:
    """Delete the oldest events if the files exceed the size. Gives the files deleted whole."""
    if sum(path.stat().st_size for path in paths) <= keep_bytes:
        return []
    captures = [capture for capture in map(_survey, paths) if capture]
    excess = sum(capture.size for capture in captures) - keep_bytes
    if excess <= 0:
        return []
    excess += int(keep_bytes * (1 - _PRUNED_TO))
    oldest_first = sorted(
        (time, index, number, size)
        for index, capture in enumerate(captures)
        for time, number, size in capture.blocks
    )
    last_numbers: dict[int, int] = {}
    for _, index, number, size in oldest_first[:-1]:  # the newest block always stays
        if excess <= 0:
            break
        capture = captures[index]
        last_numbers[index] = number
        excess -= size
        if number == capture.blocks[-1][1] and not capture.path.with_suffix(SUFFIX).exists():
            excess -= capture.size - sum(size for _, _, size in capture.blocks)
    return [captures[i].path for i, number in last_numbers.items() if _prune(captures[i], number)]
