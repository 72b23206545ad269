"""`wavespan send`."""

import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import click

from wavespan.cli.options.inputs import input_paths, read_trace, selection_options, show_remarks
from wavespan.cli.options.otlp import otlp_options
from wavespan.cli.progress import watched
from wavespan.cli.terminal import say
from wavespan.exporters.otlp.destination import destinations
from wavespan.exporters.otlp.options import Policy, SendOptions
from wavespan.schemas.errors import OutputError
from wavespan.stages.select.selection import Selection

if TYPE_CHECKING:
    from wavespan.exporters.otlp.delivery import SendReport


@click.command()
@input_paths
@otlp_options
@click.option("--follow", is_flag=True, help="Keep sending what is recorded into this folder.")
@click.option(
    "--checkpoint",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where --follow keeps its place. Default: a hidden file in the folder.",
)
@selection_options
def command(
    inputs: tuple[Path, ...],
    sending: SendOptions,
    selection: Selection,
    follow: bool,
    checkpoint: Path | None,
) -> None:
    """Send spans and metrics to an OpenTelemetry collector.

    \b
    Examples:
      wavespan send run --endpoint http://collector:4318
      wavespan send rocprofv3-output/ --protocol grpc --anchor now
      wavespan send --follow /traces --min-span 100us

    The standard OTEL_* variables apply. It exits with 1 if anything was not delivered.
    """
    destinations(sending, Policy.of(sending).for_network())  # fail before the long part
    if checkpoint and not follow:
        raise click.UsageError("--checkpoint is for --follow.")
    if follow:
        report = _follow(inputs, sending, selection, checkpoint)
    else:
        report = _send(inputs, sending, selection)
    for line in report.lines():
        say(line)
    if report.failure:
        raise OutputError(report.failure)


def _send(inputs: tuple[Path, ...], sending: SendOptions, selection: Selection) -> "SendReport":
    from wavespan.pipeline import send

    trace = read_trace(inputs, selection)
    with watched(trace, "Sending") as followed:
        report = send(followed, sending)
    show_remarks(trace.notes, trace.losses)
    return report


def _follow(
    inputs: tuple[Path, ...], sending: SendOptions, selection: Selection, checkpoint: Path | None
) -> "SendReport":
    directory = inputs[0]
    if len(inputs) > 1 or directory.is_file():
        raise click.UsageError("--follow takes one folder.")
    whole_run = ("from_ns", "to_ns", "last_ns", "marker", "anchor")
    if any(getattr(selection, name) is not None for name in whole_run):
        raise click.UsageError(
            "--from, --to, --last, --marker and --anchor do not go with --follow."
        )
    from wavespan.live.checkpoint import default_path
    from wavespan.live.sender import LiveSender

    sender = LiveSender(
        directory, sending, say, selection, checkpoint or default_path(directory, sending)
    )
    stopping = threading.Event()

    def stop() -> None:
        stopping.set()
        sender.delivery.lose_patience()

    def on_signal(_number: int, _frame: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait
        threading.Thread(target=stop, daemon=True).start()  # this thread may hold their locks

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    say(f"following {directory}; stop with Ctrl-C")
    try:
        sender.run(stopping, catch_up=False)
    finally:
        sender.delivery.close()
    report = sender.delivery.report()
    if report.failure and sender.delivery.gave_up:
        report.failure += "\nThe same command resumes where this one left off."
    return report
