"""Finds the input files below the paths given, and tells their formats from their first bytes."""

import functools
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from wavespan.exporters import FORMATS
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.text import text_of
from wavespan.importers.registry import IMPORTERS, format_of
from wavespan.schemas.errors import InputError
from wavespan.schemas.passes import pass_of

_SPOOL_SUFFIX = ".spool"  # the folder of a capture's segments that are not packed yet
# A file so named is meant to be a trace: if it is not recognised, it is damaged.
_TRACE_NAME = re.compile(
    r"(\.wspan|\.rpd|_results\.(db|json)|\.pt\.trace\.json"
    r"|(_api|kernel|memory_copy)_trace\.csv|counter_collection\.csv)(\.gz)?$",
    re.IGNORECASE,
)
_UNWRITTEN = b"\0"  # what a file holds where a copy or a crash left a hole
_DATA_NAME = re.compile(r"\.(wspan|rpd|db|json|csv)(\.gz)?$", re.IGNORECASE)
_DISPATCH_LIST = "pmc_dispatch_info.csv"  # of rocprof-compute's analysis; it looks like a trace
_STATISTICS = re.compile(r"TotalDurationNs|Duration \(Nsec\)|DURATION \(nsec\)", re.IGNORECASE)


@dataclass(frozen=True)
class RunFiles:
    """The files of one folder, with those of its counter passes: what `read_files` takes."""

    folder: Path
    files: tuple[Path, ...]


@dataclass
class Findings:
    """What a search turned up."""

    # By folder and importer.
    inputs: dict[tuple[Path, str], list[InputFile]] = field(default_factory=dict)
    damaged: dict[Path, str] = field(default_factory=dict)  # with the message
    passed_over: dict[Path, str] = field(default_factory=dict)  # with what it is


def _capture_of(path: Path) -> Path:
    """The capture that a spool's file is part of. Any other file stands for itself."""
    return path.parent.with_suffix(".wspan") if path.parent.suffix == _SPOOL_SUFFIX else path


def known_formats() -> str:
    """A sentence for error messages."""
    return f"wavespan reads: {', '.join(dict.fromkeys(IMPORTERS.values()))}."


def _derived_kind(path: Path, head: bytes) -> str | None:
    """What a file is, if it is made from a trace and cannot be read as one."""
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(".pftrace"):  # ours, or rocprofv3's own
        return "Perfetto's format, which wavespan cannot read (rocprofv3 also writes rocpd and CSV)"
    if name.endswith(tuple(FORMATS)) and not name.endswith(".wspan"):
        return "converted output"
    if name == _DISPATCH_LIST or _STATISTICS.search(text_of(head[:4096])):
        return "statistics"
    return None


def _other_results(path: Path, head: bytes) -> bool:
    """Many programs besides rocprofv3 name sound files `*_results.json` or `*_results.db`."""
    return "_results." in path.name and head.lstrip().startswith((b"{", b"[", b"SQLite format"))


def _why_unrecognised(head: bytes) -> str:
    """Of a file that is named like a trace. A second copy helps only if this one is incomplete."""
    if not head:
        return "it is empty. Copy or record it again."
    if head.startswith(b"version https://git-lfs"):
        return "it is only a pointer of Git LFS. Fetch the file with `git lfs pull`."
    fault = "its content is not what its name says."
    return f"{fault} {known_formats() if head.strip(_UNWRITTEN) else 'Copy or record it again.'}"


class _Search:
    def __init__(self) -> None:
        self.found = Findings()
        self._seen: set[tuple[int, int]] = set()

    def _first_visit(self, path: Path) -> bool:
        status = path.stat()
        identity = status.st_dev, status.st_ino
        new = identity not in self._seen
        self._seen.add(identity)
        return new

    def add(self, path: Path) -> None:
        """Take a path that the user gave."""
        try:
            if path.is_dir():
                self._add_folder(path)
            elif path.is_file():
                self._add_file(path, named=True)
                if path.suffix == ".wspan" and path.with_suffix(_SPOOL_SUFFIX).is_dir():
                    self._add_folder(path.with_suffix(_SPOOL_SUFFIX))
            elif path.suffix == _SPOOL_SUFFIX and path.with_suffix(".wspan").is_file():
                self._add_file(path.with_suffix(".wspan"), named=True)  # packed meanwhile
            else:
                path.stat()
                raise InputError(f"{path} is a pipe or device. Save its data to a file first.")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from error

    def _add_folder(self, root: Path) -> None:
        folders = [root]
        while folders:
            folder = folders.pop()
            try:
                entries = sorted(folder.iterdir()) if self._first_visit(folder) else []
            except FileNotFoundError:
                continue  # a spool that was packed meanwhile
            except OSError as error:
                self.found.damaged[folder] = f"cannot read {folder}: {error.strerror}."
                continue
            folders += [entry for entry in reversed(entries) if os.path.isdir(entry)]
            for entry in _candidates(entries):
                self._add_file(entry, named=False)

    def _add_file(self, path: Path, named: bool) -> None:
        try:
            if not self._first_visit(path):
                return
            file = InputFile.at(path)
            head = file.head()
            importer = None if path.name == _DISPATCH_LIST else format_of(file, head)
        except FileNotFoundError:
            return
        except InputError as error:
            if named or (_DATA_NAME.search(path.name) and path.exists()):
                self.found.damaged[path] = str(error)
            return
        if importer:
            self.found.inputs.setdefault((_capture_of(path).parent, importer), []).append(file)
        elif kind := _derived_kind(path, head):
            self.found.passed_over[path] = kind
        elif not head and path.with_suffix(_SPOOL_SUFFIX).is_dir():
            return  # a capture that is just beginning
        elif _TRACE_NAME.search(path.name) and not _other_results(path, head):
            self.found.damaged[path] = f"{path}: {_why_unrecognised(head)}"
        elif named:
            fault = "is in no known format" if head else "is empty"
            raise InputError(f"{path} {fault}. {known_formats()}")


def _candidates(entries: list[Path]) -> Iterator[Path]:
    """A folder's files, less unfinished outputs, macOS's side files and gzipped doubles."""
    for entry in entries:
        if entry.suffix == ".partial" or entry.name.startswith("._") or not os.path.isfile(entry):
            continue
        if not (entry.suffix == ".gz" and _is_packed_copy(entry, entry.with_suffix(""))):
            yield entry


def _is_packed_copy(packed: Path, plain: Path) -> bool:
    """It only spares reading both: merging finds any other copy. gzip ends with size and CRC."""
    try:
        with packed.open("rb") as file:
            file.seek(-8, os.SEEK_END)
            checksum, size = struct.unpack("<II", file.read(8))
        if not plain.is_file() or size != plain.stat().st_size % 2**32:
            return False
        with plain.open("rb") as file:
            blocks = iter(lambda: file.read(1 << 20), b"")
            return bool(checksum == functools.reduce(lambda crc, b: zlib.crc32(b, crc), blocks, 0))
    except OSError:
        return False


def discover(paths: Iterable[Path]) -> Findings:
    """Search the paths. A file that is reached twice, by any name, is listed once."""
    search = _Search()
    for path in paths:
        search.add(path)
    return search.found


def _run_folder(file: Path, root: Path) -> Path:
    its = pass_of(file)
    return its.run if its and root in (its.run, *its.run.parents) else file.parent


def find_runs(root: str | os.PathLike[str]) -> list[RunFiles]:
    """The runs below `root`, by folder. No file is parsed beyond its start.

    Damaged files are listed too, so that reading the run reports them.
    """
    found = discover([Path(root)])
    paths = [file.path for inputs in found.inputs.values() for file in inputs]
    files: dict[Path, list[Path]] = {}
    for path in sorted([*paths, *found.damaged]):
        # A spool's files come and go, so the spool itself is listed.
        listed = path if _capture_of(path) == path else path.parent
        files.setdefault(_run_folder(listed, Path(root)), []).append(listed)
    return [RunFiles(folder, tuple(dict.fromkeys(files[folder]))) for folder in sorted(files)]
