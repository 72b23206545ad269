"""Decides what is left to do, takes in the outcomes, and reports on every run."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wavespan.batch.job import SEND, BatchSettings, Job, JobOutcome, Product
from wavespan.batch.ledger import Ledger
from wavespan.batch.runs import NamedRun
from wavespan.exporters.otlp.destination import destinations
from wavespan.exporters.otlp.policy import Policy
from wavespan.exporters.output import atomic_output, remove_partials
from wavespan.schemas.definitions import Definitions

REPORT_NAME = "batch-report.json"


@dataclass
class RunReport:
    """One entry of the report, whose keys are these."""

    name: str
    status: Literal["done", "unchanged", "failed", "not_finished"]
    errors: list[str]
    outputs: list[str]  # below the output folder
    notes: list[str]
    losses: dict[str, int]


def _recipe(target: str, settings: BatchSettings) -> str:
    """All that shapes a target besides the run's files."""
    selection = settings.selection
    request: list[object] = [selection.trace_id] if selection.trace_id else []
    if selection.marker_regex is not None or selection.definitions != Definitions():
        request += [selection.marker_regex, selection.definitions]
    if target != SEND:
        version = importlib.metadata.version("wavespan")
        return repr((selection, settings.export, version, *request))
    # Neither an upgrade nor a new token is a reason to send spans twice.
    policy = Policy.of(settings.sending).for_network()
    receivers = sorted(map(str, destinations(settings.sending, policy).values()))
    thinning = policy.min_span_ns, policy.sample_ratio
    return repr((selection, receivers, thinning, *request))


def _is_intact(product: Product, folder: Path) -> bool:
    try:
        return all((folder / name).stat().st_size == size for name, size in product.outputs.items())
    except OSError:
        return False


class Plan:
    """One batch. `jobs` are the runs with work left, the largest first so that none ends late."""

    def __init__(
        self,
        runs: Sequence[NamedRun],
        output: Path,
        targets: Sequence[str],
        settings: BatchSettings,
        ledger: Ledger,
        force: bool,
    ) -> None:
        self._output = output
        self._ledger = ledger
        self._recipes = {target: _recipe(target, settings) for target in targets}
        self._runs = {run.name: run for run in runs}
        self._inputs = {path for run in runs for path in run.files}
        self._outcomes = {run.name: JobOutcome({} if force else self._reached(run)) for run in runs}
        self.jobs: list[Job] = []
        for run in runs:
            outcome = self._outcomes[run.name]
            left = tuple(target for target in targets if target not in outcome.products)
            size = sum(size for _, size, _ in run.states)
            job = Job(run.name, run.files, size, output / run.name, left, settings)
            if taken := self._inputs.intersection(map(job.output, left)):
                outcome.errors.append(f"{min(taken)} is an input. Choose another folder for -o.")
            elif left:
                self.jobs.append(job)
        self.jobs.sort(key=lambda job: -job.size)
        self._finished = dict.fromkeys((job.name for job in self.jobs), False)

    def _stamp(self, run: NamedRun, target: str) -> str:
        return hashlib.sha256(ascii((run.states, self._recipes[target])).encode()).hexdigest()

    def _reached(self, run: NamedRun) -> dict[str, Product]:
        folder = (self._output / run.name).parent
        entries = {target: self._ledger.latest(run.name, target) for target in self._recipes}
        return {
            target: entry[1]
            for target, entry in entries.items()
            if entry and entry[0] == self._stamp(run, target) and _is_intact(entry[1], folder)
        }

    def take(self, job: Job, outcome: JobOutcome) -> None:
        """Note how a job ended."""
        for target, product in outcome.products.items():
            self._remove_superseded(job, target, product)
            self._ledger.enter(job.name, target, self._stamp(self._runs[job.name], target), product)
        self._outcomes[job.name].products.update(outcome.products)
        self._outcomes[job.name].errors += outcome.errors
        self._finished[job.name] = True

    def _remove_superseded(self, job: Job, target: str, product: Product) -> None:
        """A run that has changed may have fewer files than before, such as parts."""
        if earlier := self._ledger.latest(job.name, target):
            for name in earlier[1].outputs.keys() - product.outputs.keys():
                with contextlib.suppress(OSError, ValueError):
                    if job.stem.with_name(name) not in self._inputs:
                        job.stem.with_name(name).unlink()

    def report_on(self, name: str) -> RunReport:
        """How a run stands."""
        outcome = self._outcomes[name]
        products = outcome.products.values()
        losses = Counter[str]()
        for product in products:
            losses |= Counter(product.losses)  # each target meets the same records
        report = RunReport(
            name,
            "unchanged",
            list(dict.fromkeys(outcome.errors)),
            sorted(str(Path(name).with_name(file)) for each in products for file in each.outputs),
            list(dict.fromkeys(note for product in products for note in product.notes)),
            dict(losses),
        )
        if outcome.errors:
            report.status = "failed"
        elif name in self._finished:
            report.status = "done" if self._finished[name] else "not_finished"
        return report

    def close(self) -> list[RunReport]:
        """Clear away what dead workers left, and write the report."""
        stems: dict[Path, list[str]] = defaultdict(list)
        for job in self.jobs:
            stems[job.stem.parent].append(job.stem.name)
        for folder, names in stems.items():
            remove_partials(folder, names)
        reports = [self.report_on(name) for name in self._runs]
        with atomic_output(self._output / REPORT_NAME) as file:
            runs = [dataclasses.asdict(report) for report in reports]
            file.write(json.dumps({"runs": runs}, indent=2).encode() + b"\n")
        return reports
