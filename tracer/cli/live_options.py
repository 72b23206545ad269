"""--otlp, with which `record` and `attach` send what they record while it happens."""

import functools
from pathlib import Path
from typing import Any

import click

from wavespan.cli.otlp_options import otlp_options
from wavespan.cli.rocprofv3_flags import Verb
from wavespan.exporters.otlp.options import SendOptions
from wavespan.launch.recording import Sender


def live_options(verb: Verb) -> Verb:
    """Add --otlp and `send`'s options. The verb gets `sending`, which is None without them."""

    @functools.wraps(verb)
    def with_choice(otlp: bool, sending: SendOptions, **options: Any) -> None:
        wanted = otlp or sending.endpoint is not None
        if not wanted and sending != SendOptions():
            raise click.UsageError("the options for sending need --otlp.")
        verb(sending=sending if wanted else None, **options)

    flag = click.option("--otlp", is_flag=True, help="Also send it live, as `wavespan send` would.")
    return flag(otlp_options(with_choice))


def live_sender(folder: Path, sending: SendOptions | None) -> Sender | None:
    """A sender that has checked its settings, and is yet to start."""
    if not sending:
        return None
    from wavespan.live import LiveSender

    return LiveSender(folder, sending)
