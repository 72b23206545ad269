"""Record tests/sampling/programs/sampled.cpp, and compare it with the virtual GPU's log."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from support.cli import wavespan
from support.gpu import RUNTIME_BLIT, VirtualGpu
from support.programs import code_object
from wavespan import pipeline
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.sampling import PcSample

#: So few samples that no buffer overflows, however late it is flushed, in the tests' runs.
FAST = ("--pc-sampling-interval", "50")


def hot_code(isa="gfx90a"):
    """The code that the program starts with, and one without debug information that it reloads."""
    return code_object("hot", isa, debug=True), code_object("hot", isa, flags=["-O1"])


def sampled_command(gpu, isa="gfx90a"):
    return [gpu.program("sampled"), *hot_code(isa)]


def rows_of(process, kind):
    return [row for batch in process.batches(kind) for row in batch.to_pylist()]


@dataclass
class Run:
    gpu: VirtualGpu
    capture: Path
    errors: str = ""

    @classmethod
    def recorded(cls, gpu, *orders, flags, **variables):
        result = gpu.record(*sampled_command(gpu), flags=flags, input=" ".join(orders), **variables)
        return cls(gpu, gpu.capture, result.stderr)

    @cached_property
    def trace(self):
        return pipeline.read([self.capture])

    @property
    def process(self):
        (process,) = self.trace.processes
        return process

    def hotspots(self, *flags, **variables):
        return json.loads(wavespan("hotspots", self.capture, "--json", *flags, **variables).stdout)

    @cached_property
    def logged(self):
        """The delivered samples of the program's kernels. `grid` tells their dispatches apart."""
        grids = {(k["gpu"], k["queue"], k["index"]): k["grid"][0] for k in self.gpu.kernels()}
        return [
            {**row, "grid": grids.get((row["gpu"], row["queue"], row["index"]))}
            for row in self.gpu.truth("sample")
            if not row["lost"] and row["name"] != RUNTIME_BLIT
        ]

    @cached_property
    def stored(self):
        """The capture's samples in the program's code, with the log's keys beside their own."""
        catalogue = self.process.catalogue
        grids = {row["id"]: row["grid_x"] for row in rows_of(self.process, Dispatch)}
        return [
            {
                **row,
                "gpu": catalogue.agents[row["agent"]].index,
                "name": catalogue.kernels[row["kernel"]].symbol,
                "offset": catalogue.locations[row["location"]].offset,
                "grid": grids.get(row["dispatch"]),
            }
            for row in rows_of(self.process, PcSample)
            if row["code_object"]
        ]


def tally(rows, *keys):
    """Count rows by these keys; by default, all that the log and the capture share."""
    keys = keys or ("gpu", "name", "offset", "grid")
    return Counter(tuple(row[key] for key in keys) for row in rows)
