"""`wavespan open`."""

import errno
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal
from urllib.parse import urlsplit

import click

from wavespan.cli.options.inputs import input_paths, read_trace, selection_options, show_remarks
from wavespan.cli.progress import watched
from wavespan.cli.terminal import say
from wavespan.exporters.options import ExportOptions
from wavespan.schemas.errors import InputError, OutputError
from wavespan.stages.select.selection import Selection

if TYPE_CHECKING:
    from wavespan.viewer import TraceServer

_PERFETTO_SUFFIXES = (".pftrace", ".perfetto-trace", ".perfetto")


def _web_address(_context: click.Context, _option: click.Parameter, address: str) -> str:
    try:
        parts = urlsplit(address)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.netloc or not address.isascii():
        raise click.BadParameter("give an address such as https://ui.perfetto.dev.")
    return address


def _is_perfetto(path: Path) -> bool:
    return path.is_file() and path.name.lower().removesuffix(".gz").endswith(_PERFETTO_SUFFIXES)


def _as_it_is(inputs: tuple[Path, ...], is_changed: bool) -> BinaryIO:
    path = next(filter(_is_perfetto, inputs))
    if len(inputs) > 1 or is_changed:
        raise InputError(
            f"{path} is already a Perfetto trace, which cannot be merged, filtered or regrouped. "
            "Open it alone, or give what it was made from."
        )
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def _converted(
    inputs: tuple[Path, ...], selection: Selection, options: ExportOptions, suffix: str
) -> BinaryIO:
    """The trace as a file without a name, so that nothing is left however the command ends."""
    import tempfile

    from wavespan.pipeline import write

    trace = read_trace(inputs, selection)
    with tempfile.TemporaryDirectory(prefix="wavespan-") as folder:
        path = Path(folder, f"trace{suffix}")
        with watched(trace, "Converting") as followed:
            report = write(followed, path, options)
        show_remarks([*trace.notes, *report.notes], Counter(trace.losses) + report.losses)
        return path.open("rb")


def _listen(file: BinaryIO, name: str, port: int | None, ui: str) -> "TraceServer":
    from wavespan.viewer import DIRECT_PORT, TraceServer

    try:
        return TraceServer(file, name, DIRECT_PORT if port is None else port, ui)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(file, name, 0, ui)
        raise OutputError(
            f"cannot listen on port {port}: {error.strerror}. Choose another with --port."
        ) from error


def _has_browser() -> bool:
    """Without a display, Python would start a text browser, which cannot run the UI."""
    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))


def _show(server: "TraceServer", use_browser: bool) -> None:
    import socket
    import threading
    import webbrowser

    port = server.server_port
    if use_browser:
        server.users = {os.geteuid(), 0}  # `ps` shows the browser's arguments to everybody
        say("opening this link in your browser:")
    else:
        say(
            "open the link below in a browser. If that runs on another machine, run there first:\n"
            f"  ssh -N -L {port}:127.0.0.1:{port} {socket.gethostname()}"
        )
    click.echo(server.link)  # first, since the browser writes to the same output
    if use_browser:
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=(server.link,), daemon=True).start()
    say("waiting for the browser to fetch the trace; Ctrl-C stops.")
    server.serve_until_delivered()


@click.command()
@input_paths
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="The loopback port to serve on; 0 is any.  [default: 9001, or any if that is taken]",
)
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option(
    "--ui",
    metavar="URL",
    default="https://ui.perfetto.dev",
    show_default=True,
    callback=_web_address,
    help="Where Perfetto's UI is hosted.",
)
@click.option(
    "--group-by", type=click.Choice(["queue", "stream"]), default="queue", help="As for `convert`."
)
@selection_options
def command(
    inputs: tuple[Path, ...],
    selection: Selection,
    port: int | None,
    no_browser: bool,
    ui: str,
    group_by: Literal["queue", "stream"],
) -> None:
    """Show a trace in Perfetto's UI.

    \b
    Examples:
      wavespan open run
      wavespan open run --last 10s
      wavespan open run.pftrace

    Anything but a Perfetto trace is converted first. The browser fetches the trace from this
    machine's loopback, and nothing is uploaded. The command ends once it has.
    """
    options = ExportOptions(group_by=group_by)
    use_browser = not no_browser and _has_browser()
    if any(map(_is_perfetto, inputs)):
        name = inputs[0].name
        file = _as_it_is(inputs, selection != Selection() or options != ExportOptions())
    else:
        suffix = ".pftrace" if use_browser else ".pftrace.gz"  # it may have to cross a network
        name = (inputs[0].resolve().stem or "trace") + suffix
        file = _converted(inputs, selection, options, suffix)
    with file, _listen(file, name, port, ui) as server:
        _show(server, use_browser)
