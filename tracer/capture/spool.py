"""The files that a collector writes, read while it may still be writing them."""

import contextlib
import fcntl
import functools
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wavespan.capture import pending_file
from wavespan.capture.archive import raw_piece, records_in
from wavespan.capture.pending_file import Slots, Status
from wavespan.capture.rows_file import Listing, RawBlock, Reading, RowsFile
from wavespan.schemas.errors import InputError
from wavespan.schemas.fields import Record
from wavespan.schemas.records import CATALOGUE_KINDS, EVENT_KINDS
from wavespan.schemas.records.identity import Process
from wavespan.schemas.snapshots import is_snapshot
from wavespan.schemas.wspan.blocks import SECTION_KIND, Block, DamageError, block_at, scan
from wavespan.schemas.wspan.layout import KindLayout, Layout
from wavespan.schemas.wspan.raw import RawRows, from_raw

SUFFIX = ".spool"
FILES = ("catalogue", "rows", "pending", "alive")
_OUTPUT_LINK = "output"  # to the folder of -o, if `attach` keeps the spool on another disk

_GROUP_BYTES = 8 << 20  # of raw blocks that make one batch
_SILENT_HOST_NS = 600 * 10**9  # after which a process that we cannot ask counts as ended


@functools.cache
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
        if flags == os.O_RDONLY:
            descriptor = os.open(self.folder / name, flags)
        else:
            with self._own_folder() as folder:
                descriptor = os.open(name, flags | os.O_NOFOLLOW, dir_fd=folder)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def _own_folder(self) -> Iterator[int]:
        """For changes, which root may make where another user can put a link."""
        stored = self.folder.resolve()
        if stored.suffix != SUFFIX:
            raise InputError(f"{self.folder} is a link to {stored}, which is no spool. Remove it.")
        folder = os.open(stored, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield folder
        finally:
            os.close(folder)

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
            if status := pending_file.read_status(descriptor):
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
                records += records_in(from_raw(layout, same))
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

    def catalogue_is_cut(self, offset: int) -> bool:
        """Whether the collector wrote more than this. Ask only once the process has ended."""
        tally = self.status().tally
        return tally is not None and offset < tally.catalogue_bytes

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

    def now(self) -> int:
        """The time on the process's clock. On its own host, that goes on while it is stopped."""
        status = self.status()
        since_ns = time.time_ns() - status.heartbeat_unix if self.is_on_this_host() else 0
        return status.heartbeat + max(since_ns, 0)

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

    @contextlib.contextmanager
    def _rows(self, flags: int = os.O_RDONLY) -> Iterator[RowsFile]:
        status = self.status()
        with self._open("rows", flags) as descriptor:
            yield RowsFile(descriptor, status, self.layout)

    def listing(self) -> Listing:
        """The blocks as they are now."""
        with self._rows() as rows:
            return rows.listing()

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

    def is_newer_kind(self, kind: int) -> bool:
        """For a block without an `event_layout`, which otherwise is damaged."""
        is_described = any(kind == stored["id"] for stored in self.layout.description["kinds"])
        return is_described and all(kind != known.KIND for known in CATALOGUE_KINDS)

    def read(self, layout: KindLayout, blocks: Sequence[RawBlock]) -> Reading:
        """The rows of these blocks of one kind."""
        with self._rows() as rows:
            return rows.read(layout, blocks)

    def mark_packed(self, blocks: Iterable[RawBlock]) -> None:
        """Let the collector use these blocks again."""
        with self._rows(os.O_WRONLY) as rows:
            rows.mark_packed(blocks)

    def pending(self) -> dict[type[Record], Slots]:
        """The slots in use: unfinished kernels and calls, open ranges and losses."""
        with self._open("pending") as descriptor:
            return pending_file.read_slots(descriptor, self.layout)

    def pending_is_damaged(self) -> bool:
        """Ask only once the process has ended."""
        tally = self.status().tally
        with self._open("pending") as descriptor:
            return tally is not None and not pending_file.is_intact(descriptor, tally)

    def remove(self) -> None:
        """Delete the files, and the link to them if they are on another disk."""
        folder = self.folder.resolve()
        with contextlib.suppress(FileNotFoundError), self._own_folder() as opened:
            for name in (*FILES, _OUTPUT_LINK):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=opened)
        with contextlib.suppress(OSError):  # such as NFS's stand-ins for files that are still open
            folder.rmdir()
        if self.folder.is_symlink():
            self.folder.unlink()


def spools_in(directory: Path, recursive: bool) -> list[Spool]:
    """The spools of a capture folder."""
    return [Spool(path) for path in paths_in(directory, SUFFIX, recursive)]


def paths_in(directory: Path, suffix: str, recursive: bool) -> list[Path]:
    """The files and folders that end so, even if they come and go during the search."""
    return sorted(directory / name for name in names_in(directory, suffix, recursive))


def names_in(directory: Path, suffix: str, recursive: bool) -> Iterator[str]:
    """The same, relative to the folder and unsorted, which is quicker."""
    for parent, folders, files in os.walk(directory):
        inner = os.path.relpath(parent, directory)
        prefix = "" if inner == os.curdir else inner + os.sep
        yield from (prefix + name for name in folders + files if name.endswith(suffix))
        folders[:] = [name for name in folders if recursive and not name.endswith(SUFFIX)]


def capture_names(directory: Path, recursive: bool) -> list[str]:
    """Of each process in a folder, packed or not, without the suffix. Snapshots are left out."""
    # Spools first: one that is packed between the two searches shows in the second.
    names = {
        name.removesuffix(suffix)
        for suffix in (SUFFIX, ".wspan")
        for name in names_in(directory, suffix, recursive)
    }
    return sorted(name for name in names if not is_snapshot(name))
