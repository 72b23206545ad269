"""A module or folder per output format. This list of them loads none."""

import enum
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wavespan.schemas.errors import InputError

if TYPE_CHECKING:
    from wavespan.exporters.options import ExportOptions, ExportReport
    from wavespan.schemas.trace import Trace, TracePart


class Derived(enum.Flag):
    """What the pipeline can compute for an output."""

    NOTHING = 0
    SAMPLE_COUNTS = enum.auto()  # on each dispatch
    COUNTER_VALUES = enum.auto()  # on each dispatch
    BUSY = enum.auto()
    GPU_RANGES = enum.auto()
    KERNEL_LABELS = enum.auto()  # class, operator and step, on each dispatch
    SAMPLE_LABELS = enum.auto()  # class and operator, on each PC sample
    STACK_NAMES = enum.auto()  # functions and lines, on the native frames of launch stacks


class Format(NamedTuple):
    """An output format. Its module has a function `export`, with the arguments below."""

    module: str
    needs: Derived = Derived.NOTHING
    splits: bool = False  # whether a long trace can be written as parts

    def export(self, trace: "Trace", path: Path, options: "ExportOptions") -> "ExportReport":
        """Write a trace that has what the format needs."""
        module = importlib.import_module(f"{__name__}.{self.module}")
        report: ExportReport = module.export(trace, path, options)
        return report

    def export_parts(
        self, trace: "Trace", parts: "Mapping[Path, TracePart]", options: "ExportOptions"
    ) -> "list[ExportReport]":
        """The same for a format that `splits`, and for parts that follow each other."""
        module = importlib.import_module(f"{__name__}.{self.module}")
        reports: list[ExportReport] = module.export_parts(trace, parts, options)
        return reports


_OF_KERNELS = Derived.KERNEL_LABELS | Derived.STACK_NAMES
OTLP = Format("otlp", _OF_KERNELS | Derived.SAMPLE_COUNTS | Derived.COUNTER_VALUES)
PERFETTO = Format("perfetto", OTLP.needs | Derived.BUSY | Derived.GPU_RANGES, splits=True)
FORMATS = {
    ".pftrace": PERFETTO,
    ".pftrace.gz": PERFETTO,
    ".jsonl": OTLP,
    ".wspan": Format("wspan", Derived.STACK_NAMES),
    ".parquet": Format("parquet", _OF_KERNELS),
    ".pprof": Format("pprof", Derived.SAMPLE_LABELS | Derived.STACK_NAMES),
}


def suffix_of(path: Path) -> str:
    """The ending of the name that chooses the output's format."""
    for suffix in FORMATS:
        if path.name.lower().endswith(suffix):
            return suffix
    raise InputError(
        f"cannot tell the format of {path} from its name. End it with one of {', '.join(FORMATS)}."
    )


def format_of(path: Path) -> Format:
    """The format that a file's name asks for."""
    return FORMATS[suffix_of(path)]
