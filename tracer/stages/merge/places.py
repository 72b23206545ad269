"""What the names of files and folders say of processes whose format does not."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from wavespan.schemas.trace import FileSet
from wavespan.stages.clocks.hosts import FOLDER

_RANK = re.compile(r"(?<![a-z])rank[-_.=]?(\d{1,6})(?!\d)", re.IGNORECASE)


def note_places(sets: Sequence[FileSet]) -> None:
    """Where there are several, take ranks from names such as `rank3`, and remember folders.

    rocprofv3 makes a folder for each host, and its CSV has no other sign of one.
    """
    imported = [files for files in sets if files.foreign]
    paths = [Path(os.path.abspath(files.paths[0])) for files in imported]
    if len(paths) < 2:
        return
    root = os.path.commonpath([path.parent for path in paths])
    several_folders = len({path.parent for path in paths}) > 1
    for files, path in zip(imported, paths, strict=True):
        below = path.relative_to(root)
        ranks = _RANK.findall(str(below))
        for process in files.trace.processes:
            catalogue = process.catalogue
            if ranks and catalogue.process.rank < 0:
                catalogue.process.rank = int(ranks[-1])
                catalogue.note("Ranks are taken from the names of files and folders.")
            if several_folders and not catalogue.process.host:
                catalogue.properties[FOLDER] = str(below.parent)
