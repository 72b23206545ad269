"""`wavespan batch`."""

import contextlib
import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wavespan.analysis.wording import counted, printable
from wavespan.batch.job import SEND, BatchSettings, Runner
from wavespan.cli.options import listed
from wavespan.cli.options.export import check_outputs, export_options
from wavespan.cli.options.inputs import selection_options
from wavespan.cli.options.otlp import otlp_options
from wavespan.cli.progress import activity, steps
from wavespan.cli.terminal import say
from wavespan.exporters import FORMATS
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.otlp.destination import destinations
from wavespan.exporters.otlp.options import SendOptions
from wavespan.exporters.otlp.policy import Policy
from wavespan.schemas.errors import OutputError
from wavespan.schemas.losses import explanation
from wavespan.stages.select.selection import Selection

if TYPE_CHECKING:
    from wavespan.batch.plan import Plan, RunReport

_FORMATS = ", ".join(suffix[1:] for suffix in FORMATS)
_RUNS_NAMED = 10  # the report names them all


def _suffixes(_ctx: click.Context, _param: click.Parameter, values: list[str]) -> list[str]:
    suffixes = {"." + word.lower().removeprefix("."): word for word in listed(values)}
    for suffix, word in suffixes.items():
        if suffix not in FORMATS:
            raise click.BadParameter(f"{word!r} is none of {_FORMATS}.")
    return list(suffixes)


@click.command()
@click.argument("root", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder for the outputs and the report.",
)
@click.option(
    "--format",
    "suffixes",
    metavar="FORMAT,...",
    multiple=True,
    callback=_suffixes,
    help=f"Any of {_FORMATS}. Default: pftrace, or none when sending.",
)
@click.option("--send", is_flag=True, help="Send each run over OTLP. --endpoint implies it.")
@click.option(
    "-j",
    "--jobs",
    metavar="N",
    type=click.IntRange(min=1),
    help="How many runs to work on at once. Default: one for each core.",
)
@click.option(
    "--scheduler", metavar="ADDRESS", help="Use this Dask scheduler: its address, or its file."
)
@click.option(
    "--depth",
    metavar="N",
    type=click.IntRange(min=0),
    help="Take each folder N levels below ROOT as one run, with all that is in it.",
)
@click.option("--force", is_flag=True, help="Also do the runs that have not changed.")
@export_options
@selection_options
@otlp_options
def command(
    root: Path,
    output: Path,
    suffixes: list[str],
    send: bool,
    jobs: int | None,
    scheduler: str | None,
    depth: int | None,
    force: bool,
    export: ExportOptions,
    selection: Selection,
    sending: SendOptions,
) -> None:
    """Convert or send every run in a folder tree.

    \b
    Examples:
      wavespan batch profiles/ -o traces/
      wavespan batch profiles/ -o traces/ --format pftrace.gz,parquet --jobs 8
      wavespan batch profiles/ -o sent/ --endpoint http://collector:4318
      wavespan batch profiles/ -o traces/ --scheduler tcp://head:8786

    A run is a folder with a profiler's files: ROOT/a/b becomes DIR/a/b.pftrace. A rerun does only
    what is new, has changed or has failed. It exits with 1 if any run failed.
    """
    if jobs and scheduler:
        raise click.UsageError("give either --jobs or --scheduler.")
    send = send or sending.endpoint is not None
    if send:
        destinations(sending, Policy.of(sending).for_network())  # fail before the long part
    elif sending != SendOptions(command_line=sending.command_line):
        raise click.UsageError("the options for sending need --send or --endpoint.")
    from wavespan.batch.ledger import open_ledger
    from wavespan.batch.plan import REPORT_NAME, Plan
    from wavespan.batch.runs import named_runs
    from wavespan.batch.task import otel_variables

    targets = [*suffixes, SEND] if send else suffixes or [".pftrace"]
    check_outputs([Path(f"run{target}") for target in targets if target != SEND], export)
    export = dataclasses.replace(export, command_line=sending.command_line)
    settings = BatchSettings(selection, export, sending, otel_variables())
    with activity("Finding runs"):
        runs = named_runs(root.resolve(), output.resolve(), depth)
    with open_ledger(output) as ledger:
        plan = Plan(runs, output.resolve(), targets, settings, ledger, force)
        try:
            _work(plan, _runner(jobs, scheduler))
        finally:
            reports = plan.close()
    _conclude(reports, output / REPORT_NAME)


def _runner(jobs: int | None, scheduler: str | None) -> Runner:
    if scheduler:
        from wavespan.batch.cluster import run_on_cluster

        return functools.partial(run_on_cluster, scheduler, say)
    from wavespan.batch.pool import run_in_pool

    return functools.partial(run_in_pool, jobs or len(os.sched_getaffinity(0)))


def _work(plan: "Plan", runner: Runner) -> None:
    if not plan.jobs:
        return
    with (
        steps(counted(len(plan.jobs), "run"), len(plan.jobs)) as advance,
        contextlib.closing(runner(plan.jobs)) as outcomes,
    ):
        for job, outcome in outcomes:
            plan.take(job, outcome)
            advance()


def _conclude(reports: Sequence["RunReport"], path: Path) -> None:
    lossy = [report for report in reports if report.losses]
    for report in lossy[:_RUNS_NAMED]:
        losses = ", ".join(f"{reason}: {count:,}" for reason, count in report.losses.items())
        say(printable(f"loss: {report.name}: {losses}"))
    if len(lossy) > _RUNS_NAMED:
        say(f"loss: in {counted(len(lossy) - _RUNS_NAMED, 'run')} more")
    for reason in dict.fromkeys(reason for report in lossy for reason in report.losses):
        say(printable(f"{reason}: {explanation(reason)}"))
    failed = [report for report in reports if report.errors]
    for report in failed[:_RUNS_NAMED]:
        say(f"failed: {report.name}: {' '.join(report.errors)}")
    counts = Counter(report.status for report in reports)
    tally = f"{counts['done']:,} done, {counts['unchanged']:,} unchanged"
    if failed:
        raise OutputError(f"{counted(len(failed), 'run')} failed, {tally}. See {path}")
    say(f"{counted(len(reports), 'run')}: {tally}. The notes on each are in {path}")
