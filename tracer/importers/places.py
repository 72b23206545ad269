"""What the names of files and folders say of processes whose format does not."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from wavespan.importers.duplicates import Reading
from wavespan.importers.registry import OWN_FORMAT
from wavespan.stages.hosts import FOLDER

_RANK = re.compile(r"(?<![a-z])rank[-_.=]?(\d{1,6})(?!\d)", re.IGNORECASE)


def note_places(readings: Sequence[Reading]) -> None:
    """Where there are several, take ranks from names such as `rank3`, and remember folders.

    rocprofv3 makes a folder for each host, and its CSV has no other sign of one.
    """
    imported = [reading for reading in readings if reading.importer != OWN_FORMAT]
    paths = [Path(os.path.abspath(reading.paths[0])) for reading in imported]
    if len(paths) < 2:
        return
    root = os.path.commonpath([path.parent for path in paths])
    several_folders = len({path.parent for path in paths}) > 1
    for reading, path in zip(imported, paths, strict=True):
        below = path.relative_to(root)
        ranks = _RANK.findall(str(below))
        for process in reading.trace.processes:
            catalogue = process.catalogue
            if ranks and catalogue.process.rank < 0:
                catalogue.process.rank = int(ranks[-1])
                catalogue.note("Ranks are taken from the names of files and folders.")
            if several_folders and not catalogue.process.host:
                catalogue.properties[FOLDER] = str(below.parent)
