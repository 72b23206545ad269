"""The files that a collector writes, read while it may still be writing them."""

import contextlib
import fcntl
import functools
import os
import struct
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.capture.archive import raw_piece, records_in
from wavespan.schemas.arrow import Array
from wavespan.schemas.errors import InputError
from wavespan.schemas.fields import Record
from wavespan.schemas.records import CATALOGUE_KINDS, EVENT_KINDS
from wavespan.schemas.records.identity import Process
from wavespan.schemas.wspan.blocks import SECTION_KIND, Block, DamageError, block_at, scan
from wavespan.schemas.wspan.layout import KindLayout, Layout, RawRows

SUFFIX = ".spool"
FILES = ("catalogue", "rows", "pending", "alive")

_MAGIC = b"\x89WSPOOL\n"
_HEADER = struct.Struct("<8sIIQqqqQ8x")
_TABLE = struct.Struct("<III52x")
_PAGE_BYTES = 4096
_BLOCKS_PER_SEGMENT = 64
_STATE = np.dtype(
    {
        "names": ["number", "rows_ever", "rows_before", "sealed_number", "packed_number", "kind"],
        "formats": ["<u8", "<u8", "<u8", "<u8", "<u8", "<u2"],
        "offsets": [0, 8, 16, 24, 32, 48],
        "itemsize": 64,
    }
)
_NUMBER = struct.Struct("<Q")
_PACKED_NUMBER_OFFSET = 32
_GROUP_BYTES = 8 << 20  # of raw blocks that make one batch
_SILENT_HOST_NS = 600 * 10**9  # after which a process that we cannot ask counts as ended


class Status(NamedTuple):
    """The header of `pending`."""

    block_bytes: int
    is_ring: int
    limit_bytes: int
    heartbeat: int
    heartbeat_unix: int
    overwritten_until: int
    closed: int


class RawBlock(NamedTuple):
    """A block that held rows when the spool was listed."""

    number: int
    place: int
    kind: int
    rows: int
    sealed: bool


class Listing(NamedTuple):
    """The blocks that are not marked as packed, by number."""

    blocks: list[RawBlock]
    rows_ever: int  # in these, in packed blocks and in overwritten ones


def _this_boot() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


class Spool:
    """A spool folder. Its methods raise `FileNotFoundError` once a packer has removed it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._process: Process | None = None

    @contextlib.contextmanager
    def _open(self, name: str, flags: int = os.O_RDONLY) -> Iterator[int]:
        descriptor = os.open(self.folder / name, flags)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def exists(self) -> bool:
        """The collector makes this file last, and the packer removes it first."""
        return (self.folder / "catalogue").is_file()

    @contextlib.contextmanager
    def locked(self, to_pack: bool, patience_s: float) -> Iterator[bool]:
        """Keep packers out, or readers too. False if another still held it at the deadline."""
        deadline = time.monotonic() + patience_s
        with self._open("rows", os.O_RDWR if to_pack else os.O_RDONLY) as descriptor:
            while True:
                try:
                    fcntl.flock(
                        descriptor, fcntl.LOCK_NB | (fcntl.LOCK_EX if to_pack else fcntl.LOCK_SH)
                    )
                    held = True
                except OSError as error:
                    held = not isinstance(error, BlockingIOError)  # or there are no locks here
                if held or time.monotonic() >= deadline:
                    break
                time.sleep(0.01)
            yield held

    def status(self) -> Status:
        """The collector's latest word."""
        with self._open("pending") as descriptor:
            stored = os.pread(descriptor, _HEADER.size, 0)
        if len(stored) == _HEADER.size and stored.startswith(_MAGIC):
            status = Status(*_HEADER.unpack(stored)[1:])
            if status.block_bytes in (1 << shift for shift in range(12, 21)):
                return status
        raise InputError(f"{self.folder}/pending is damaged. Copy the capture again.")

    @functools.cached_property
    def layout(self) -> Layout:
        """How the collector that wrote it lays out its rows."""
        with self._open("catalogue") as descriptor:
            block = block_at(descriptor, 0)
        with contextlib.suppress(DamageError):
            if block and block.header.kind == SECTION_KIND:
                return Layout.parse(block.content, False, str(self.folder))
        return Layout.current()

    def _records(self, blocks: Iterable[Block]) -> tuple[list[Record], int]:
        pieces: dict[int, list[RawRows]] = defaultdict(list)
        damaged = 0
        for block in blocks:
            layout = self.layout.kinds.get(block.header.kind)
            if layout and layout.kind in CATALOGUE_KINDS:
                try:
                    pieces[block.header.kind].append(raw_piece(layout, block))
                except DamageError:
                    damaged += 1
        records: list[Record] = []
        for kind, same in pieces.items():
            layout = self.layout.kinds[kind]
            try:
                records += records_in(layout, layout.from_raw(same))
            except DamageError:
                damaged += len(same)
        return records, damaged

    def catalogue(self, offset: int) -> tuple[list[Record], int, int]:
        """The records from `offset` on, the offset after them, and how many were damaged."""
        intact, gaps = [], 0
        with self._open("catalogue") as descriptor:
            for block in scan(descriptor, offset):
                if block.payload is not None:
                    intact.append(block)
                    gaps += block.offset != offset
                    offset = block.end
        records, damaged = self._records(intact)
        return records, offset, gaps + damaged

    def process(self) -> Process | None:
        """Whose it is, once the collector has said."""
        if self._process is None:
            with self._open("catalogue") as descriptor:
                own = (block for block in scan(descriptor) if block.header.kind == Process.KIND)
                first = next(own, None)
            for record in self._records([first] if first else [])[0]:
                self._process = record if isinstance(record, Process) else None
        return self._process

    def is_on_this_host(self) -> bool:
        """Only then are its lock and its mapped pages sure to look the same to us."""
        process = self.process()
        return process is None or process.boot_id in ("", _this_boot())

    def is_live(self) -> bool:
        """Whether the collector may still write to it."""
        status = self.status()
        if status.closed:
            return False
        try:
            with self._open("alive") as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if self.is_on_this_host():
                return False
        except BlockingIOError:
            return True
        except OSError:
            pass
        return time.time_ns() - status.heartbeat_unix < _SILENT_HOST_NS

    def _offsets(self, place: int, block_bytes: int) -> tuple[int, int]:
        """Of a block's state and of its bytes."""
        segment, index = divmod(place, _BLOCKS_PER_SEGMENT)
        start = segment * (_PAGE_BYTES + _BLOCKS_PER_SEGMENT * block_bytes)
        return start + index * _STATE.itemsize, start + _PAGE_BYTES + index * block_bytes

    def _states(self, descriptor: int, starts: range) -> Array:
        pages = (os.pread(descriptor, _PAGE_BYTES, start) for start in starts)
        return np.frombuffer(b"".join(page.ljust(_PAGE_BYTES, b"\0") for page in pages), _STATE)

    def listing(self) -> Listing:
        """The blocks as they are now."""
        block_bytes = self.status().block_bytes
        with self._open("rows") as descriptor:
            segment_bytes = self._offsets(_BLOCKS_PER_SEGMENT, block_bytes)[0]
            starts = range(0, os.fstat(descriptor).st_size, segment_bytes)
            # A read is not atomic. So the seal is taken from one read, the rows from the next, and
            # they count only if the block has the same number in the read after that.
            early, states, late = (self._states(descriptor, starts) for _ in range(3))
        rows = states["rows_ever"] - states["rows_before"]
        possible = (rows <= block_bytes // 8) & (states["rows_ever"] < 1 << 44)
        number = early["number"]
        filled = possible & (rows > 0) & (number != 0) & (number == late["number"])
        blocks = [
            RawBlock(
                int(number[place]),
                place,
                int(states["kind"][place]),
                int(rows[place]),
                bool(early["sealed_number"][place] == number[place]),
            )
            for place in np.flatnonzero(filled & (late["packed_number"] != number)).tolist()
        ]
        # A block that began between the reads is left for next time, and is no loss.
        ever = np.where(number == late["number"], states["rows_ever"], late["rows_before"])
        return Listing(sorted(blocks), int(ever[possible].sum()))

    def groups(self, blocks: Iterable[RawBlock]) -> Iterator[tuple[list[RawBlock], bool]]:
        """The blocks in groups of one kind, oldest first, and whether each is a full batch."""
        size = _GROUP_BYTES // self.status().block_bytes
        waiting: dict[int, list[RawBlock]] = defaultdict(list)
        for block in blocks:
            waiting[block.kind].append(block)
            if len(waiting[block.kind]) == size:
                yield waiting.pop(block.kind), True
        for group in waiting.values():
            yield group, False

    def event_layout(self, kind: int) -> KindLayout | None:
        """None for a kind that this release does not know."""
        layout = self.layout.kinds.get(kind)
        return layout if layout and layout.kind in EVENT_KINDS else None

    def read(
        self, layout: KindLayout, blocks: Sequence[RawBlock]
    ) -> tuple[pa.RecordBatch, dict[int, int]]:
        """The blocks' rows, and how many each gave. One overwritten meanwhile gives none."""
        block_bytes = self.status().block_bytes
        pieces, sources, has_texts = [], {}, layout.has_texts
        with self._open("rows") as descriptor:
            for block in blocks:
                state_offset, offset = self._offsets(block.place, block_bytes)
                size = min(block.rows * layout.row_bytes, block_bytes)
                data = os.pread(descriptor, block_bytes if has_texts else size, offset)
                rows = min(size, len(data)) // layout.row_bytes
                unchanged = os.pread(descriptor, 8, state_offset) == _NUMBER.pack(block.number)
                if rows and unchanged and block.number not in sources:
                    pieces.append(RawRows(memoryview(data)[: rows * layout.row_bytes], data))
                    sources[block.number] = rows
        return layout.from_raw(pieces), sources

    def mark_packed(self, blocks: Iterable[RawBlock]) -> None:
        """Let the collector use these blocks again."""
        block_bytes = self.status().block_bytes
        with self._open("rows", os.O_WRONLY) as descriptor:
            for block in blocks:
                offset = self._offsets(block.place, block_bytes)[0] + _PACKED_NUMBER_OFFSET
                os.pwrite(descriptor, _NUMBER.pack(block.number), offset)

    def pending(self) -> dict[type[Record], pa.RecordBatch]:
        """The slots in use: dispatches in flight, open ranges and loss counters."""
        pieces: dict[int, list[RawRows]] = defaultdict(list)
        with self._open("pending") as descriptor:
            offset, size = _HEADER.size, os.fstat(descriptor).st_size
            while offset + _TABLE.size <= size:
                kind, slot_bytes, slots = _TABLE.unpack(os.pread(descriptor, _TABLE.size, offset))
                offset += _TABLE.size
                if kind == 0 or offset + slot_bytes * slots > size:
                    break
                layout = self.layout.kinds.get(kind)
                if layout and layout.can_be_pending and slot_bytes >= layout.row_bytes:
                    table = (descriptor, slot_bytes * slots, offset)
                    pieces[kind] += _slots_in_use(layout, slot_bytes, *table)
                offset += -(-slot_bytes * slots // _TABLE.size) * _TABLE.size
        layouts = self.layout.kinds
        return {layouts[k].kind: layouts[k].from_raw(same) for k, same in pieces.items() if same}

    def remove(self) -> None:
        """Delete the files, and the link to them if they are on another disk."""
        folder = self.folder.resolve()
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # such as NFS's stand-ins for files that are still open
            folder.rmdir()
        if self.folder.is_symlink():
            self.folder.unlink()


def _slots_in_use(
    layout: KindLayout, slot_bytes: int, descriptor: int, size: int, offset: int
) -> list[RawRows]:
    """A slot whose id is the same before and after it is read was not changing."""
    before, data, after = (os.pread(descriptor, size, offset) for _ in range(3))
    id_type = np.dtype(
        {
            "names": ["id"],
            "formats": ["<u8"],
            "offsets": [layout.fields["id"].offset],
            "itemsize": slot_bytes,
        }
    )
    ids = np.frombuffer(before, id_type)["id"]
    steady = np.flatnonzero((ids != 0) & (ids == np.frombuffer(after, id_type)["id"]))
    slots = (data[index * slot_bytes : (index + 1) * slot_bytes] for index in steady.tolist())
    return [RawRows(slot[: layout.row_bytes], slot) for slot in slots]


def spools_in(directory: Path, recursive: bool) -> list[Spool]:
    """The spools of a capture folder."""
    return [Spool(path) for path in paths_in(directory, SUFFIX, recursive)]


def paths_in(directory: Path, suffix: str, recursive: bool) -> list[Path]:
    """The files and folders that end so, even if they come and go during the search."""
    found = []
    for parent, folders, files in os.walk(directory):
        found += [Path(parent, name) for name in folders + files if name.endswith(suffix)]
        folders[:] = [name for name in folders if recursive and not name.endswith(SUFFIX)]
    return sorted(found)
