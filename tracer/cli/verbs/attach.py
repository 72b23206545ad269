"""`wavespan attach`: record a running program that was started dormant."""

import dataclasses
import math
import signal
import time
from pathlib import Path

import click

from wavespan.cli.closing import report, tell
from wavespan.cli.options.otlp import live_options
from wavespan.cli.options.recording import recording_options
from wavespan.exporters.otlp.options import SendOptions
from wavespan.launch.application import exit_like
from wavespan.launch.attachment import Attachment, check_attachable
from wavespan.launch.placeholders import expand
from wavespan.launch.processes import status_of
from wavespan.launch.recording import Recording, block_stop_signals
from wavespan.launch.settings import Settings
from wavespan.live import BackgroundSender
from wavespan.schemas.errors import InputError, OutputError

_SCAN_SECONDS = 0.05  # how much of a new descendant's work can be missed


@click.command()
@click.argument("pid", type=click.IntRange(min=1), metavar="PID")
@recording_options()
@live_options
def command(pid: int, output: str, settings: Settings, sending: SendOptions | None) -> None:
    """Record a running program that was started dormant, with its descendants.

    \b
    Examples:
      wavespan record --dormant -- vllm serve MODEL
      wavespan attach 4711 -o slow-requests --duration 10s
      wavespan attach 4711 -o hot --pc-sampling

    It detaches after --duration or on Ctrl-C, and can attach again any number of times.
    """
    check_attachable(pid)
    sender = BackgroundSender(sending, tell) if sending else None
    folder = Path(expand(output, pid, " ".join(status_of(pid).get("Name", []))))
    # Timed here, so that descendants that appear later share the window.
    recording = Recording(folder, dataclasses.replace(settings, delay_ms=0, duration_ms=0), tell)
    time.sleep(settings.delay_ms / 1000)
    stop_signals = block_stop_signals()
    attachment = Attachment(pid, recording.settings)
    refusals = attachment.update()
    if refusals and not attachment.attached:
        recording.abandon()
        raise InputError("\n".join(refusals))
    deadline = time.monotonic() + (settings.duration_ms / 1000 or math.inf)
    state = "recording" if attachment.attached else "waiting for the first use of a GPU in"
    tell(f"{state} process {pid} and its descendants; Ctrl-C detaches")
    recording.start(sender)
    while True:
        for refusal in refusals:
            tell(refusal)
        left = deadline - time.monotonic()
        if left <= 0 or not attachment.has_members:
            break
        if signal.sigtimedwait(stop_signals, min(left, _SCAN_SECONDS)):
            break
        refusals = attachment.update()
    for failure in attachment.detach():
        tell(failure)
    recording.finish()
    report(recording)
    if not attachment.attached:
        recording.abandon()
        raise OutputError(f"nothing was traced: neither process {pid} nor a descendant used a GPU")
    exit_like(int(recording.failed))
