"""Tells which files of a folder belong together. Only their names can say."""

import re
from collections.abc import Sequence
from pathlib import Path

from wavespan.importers.formats.rocprof.csv.headers import CsvFile, TableType, identify
from wavespan.importers.readers.input_file import InputFile
from wavespan.schemas.passes import compute_pass_of

_TYPE_IN_NAME = re.compile(
    r"(.*?)[-_. ]?(?:agent_info|counter_collection|pc_sampling_(?:host_trap|stochastic)"
    r"|(?:kernel|memory_copy|memory_allocation|scratch_memory|regions|hcc_ops|async_copy"
    r"|(?:hip|hsa|marker|rccl|rocdecode|rocjpeg|rocshmem|hipfile|ompt)(?:_api)?)_trace"
    r"|^results(?=_))[-_. ]?(.*)",
    re.IGNORECASE,
)


def _stem(path: Path) -> str:
    return re.sub(r"(\.(csv|tsv|txt))?(\.gz)?$", "", path.name, flags=re.IGNORECASE)


def set_name(path: Path) -> str | None:
    """What is left of a profiler's file name without the table's type; None if it was renamed."""
    match = _TYPE_IN_NAME.fullmatch(_stem(path))
    return "_".join(filter(None, match.groups())) if match else None


def _role(file: CsvFile) -> tuple[TableType, str]:
    """A set has one file for each. Calls have a file per library."""
    by_domain = file.type is TableType.CALLS and "domain" in file.layout.columns
    domain = next(file.layout.first_cells("domain"), "") if by_domain else ""
    table = TableType.KERNELS if file.type is TableType.LEGACY_DISPATCHES else file.type
    return table, domain.partition("_")[0]


def group(files: Sequence[InputFile]) -> list[list[CsvFile]]:
    """The sets. Renamed files join the only set there is, if each has a role of its own in it."""
    named: dict[str | None, list[CsvFile]] = {}
    stems, alone = set[str](), list[list[CsvFile]]()
    for file in filter(None, map(identify, files)):
        # A counter pass, or a table that was also saved in another way, is left to merging.
        if _stem(file.path) in stems or compute_pass_of(file.path):
            alone.append([file])
        else:
            named.setdefault(set_name(file.path), []).append(file)
        stems.add(_stem(file.path))
    renamed, sets = named.pop(None, []), list(named.values())
    together = [*(file for files in sets for file in files), *renamed]
    if len(sets) <= 1 and len(set(map(_role, together))) == len(together):
        sets = [together]
    else:
        sets += [[file] for file in renamed]
    return [files for files in sets if files] + alone


def agents_beside(given: Path) -> CsvFile | None:
    """The agent table of the file's set, for when the user names only some of its files."""
    name = set_name(given)
    stem = f"{name}_agent_info.csv" if name else "agent_info.csv"
    for path in (given.with_name(stem), given.with_name(f"{stem}.gz")):
        if name is not None and path.is_file():
            file = identify(InputFile.at(path))
            return file if file and file.type is TableType.AGENTS else None
    return None
