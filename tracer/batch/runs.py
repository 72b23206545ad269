"""The runs of a batch: their files, their names and where their outputs go."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from wavespan.importers import find_runs
from wavespan.importers.discovery import known_formats
from wavespan.importers.formats.wspan import is_converted
from wavespan.importers.readers.input_file import InputFile
from wavespan.schemas.errors import InputError


@dataclass(frozen=True)
class NamedRun:
    """`states` are taken before the files are read, so that a later change shows next time."""

    name: str  # its folder below ROOT, which is also its outputs' path below DIR
    files: tuple[Path, ...]
    states: tuple[tuple[str, int, int], ...]  # each file's path in the run, size and time


def _is_own_output(path: Path, output: Path) -> bool:
    if path.suffix == ".wspan" and output in path.parents:
        with contextlib.suppress(InputError, OSError):
            return is_converted(InputFile.at(path))
    return False


def _states(folder: Path, files: list[Path]) -> tuple[tuple[str, int, int], ...]:
    states = []
    for listed in files:
        with contextlib.suppress(OSError):  # reading the run reports it
            for path in sorted(listed.iterdir()) if listed.is_dir() else [listed]:
                status = path.stat()
                states.append((str(path.relative_to(folder)), status.st_size, status.st_mtime_ns))
    return tuple(states)


def named_runs(root: Path, output: Path, depth: int | None) -> list[NamedRun]:
    """Both paths must be resolved. Runs over `depth` folders down join the folder above them."""
    files: dict[Path, list[Path]] = defaultdict(list)
    for run in find_runs(root):
        if root not in (run.folder, *run.folder.parents):
            raise InputError(f"cannot read {root} as a folder of runs. Check the path.")
        if inputs := [path for path in run.files if not _is_own_output(path, output)]:
            files[Path(*run.folder.relative_to(root).parts[:depth])] += inputs
    if not files:
        raise InputError(f"no run in {root}. {known_formats()}")
    root_name = root.name or "root"
    while Path(root_name) in files:
        root_name += "_"
    return [
        NamedRun(str(at) if at.parts else root_name, tuple(paths), _states(root / at, paths))
        for at, paths in files.items()
    ]
