"""Files that other profilers wrote on real GPUs. They are read in place, and never committed."""

import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from support.missing import missing
from toolchain import ROOT


@dataclass(frozen=True)
class Run:
    #: The run's folder inside the corpus, such as "rocpd/NAME".
    name: str
    path: Path
    #: The run's entry in manifest.json.
    manifest: dict

    @property
    def expected(self):
        return self.manifest["expected"]


@cache
def found_runs():
    named = os.environ.get("WAVESPAN_DEV_CORPUS")
    folders = [Path(named)] if named else [above / "shared" / "corpus" for above in ROOT.parents]
    for folder in folders:
        if (folder / "manifest.json").exists():
            entries = json.loads((folder / "manifest.json").read_text())
            return {
                entry["dir"]: Run(entry["dir"], folder / entry["dir"], entry) for entry in entries
            }
    return {}


def runs():
    """Return every Run by name."""
    return found_runs() or missing("no corpus in ../shared/corpus or $WAVESPAN_DEV_CORPUS")


def each_run(*folders, where=lambda run: True):
    """Repeat a test for each run under those folders; it takes the fixture `corpus_run`."""
    names = [
        name
        for name, run in found_runs().items()
        if (not folders or name.split("/")[0] in folders) and where(run)
    ]
    return pytest.mark.parametrize("corpus_run", names or ["no-matching-run"], indirect=True)
