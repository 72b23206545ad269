"""What a worker is asked to do for one run, and what it answers. All of it can be pickled."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wavespan.exporters.options import ExportOptions
from wavespan.exporters.otlp.options import SendOptions
from wavespan.stages.select.selection import Selection

SEND = "send"
"""The target that is no file. Every other target is an output's suffix, such as `.pftrace`."""


@dataclass(frozen=True)
class BatchSettings:
    """What all runs of a batch share."""

    selection: Selection
    export: ExportOptions
    sending: SendOptions
    variables: Mapping[str, str] = field(repr=False)  # the user's OTEL_*, which may be secret


@dataclass(frozen=True)
class Job:
    """One run's outstanding targets. Paths are absolute, since a worker may be on another host."""

    name: str
    files: tuple[Path, ...]
    size: int  # of the files, in bytes
    stem: Path  # an output's path, less its suffix
    targets: tuple[str, ...]
    settings: BatchSettings

    def output(self, suffix: str) -> Path:
        """The file of one target."""
        return self.stem.with_name(self.stem.name + suffix)


@dataclass(frozen=True)
class Product:
    """A target that was reached."""

    outputs: dict[str, int]  # the size of each file, by its name; they lie beside the stem
    notes: list[str]
    losses: dict[str, int]


@dataclass
class JobOutcome:
    """A job has failed if there is any error, though it may have reached other targets."""

    products: dict[str, Product] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


Outcomes = Generator[tuple[Job, JobOutcome], None, None]
Runner = Callable[[Sequence[Job]], Outcomes]
"""Starts the jobs in the order given, and yields each one once, as it ends."""


def worker_died(how: str) -> JobOutcome:
    """The outcome of a job that no worker survived."""
    cure = "If it ran out of memory, give each worker more. `wavespan convert` tries it alone."
    return JobOutcome(errors=[f"its worker died on every try ({how}). {cure}"])
