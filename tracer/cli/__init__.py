"""The `wavespan` command. It loads a verb only when that runs."""

import errno
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from wavespan.schemas.errors import WavespanError
from wavespan.schemas.start_up import import_for_good

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# The summaries are here so that `--help` and completion import no verb.
_VERBS = {
    "record": "Run a program and record what its GPUs do.",
    "attach": "Record a program that is already running.",
    "snapshot": "Save the last seconds of a run as one capture.",
    "top": "Show what the GPUs of a running program are doing now.",
    "summary": "Show where the time went.",
    "hotspots": "Show the instructions and lines with the most PC samples.",
    "diff": "Show which kernels got slower or faster.",
    "report": "Write the findings, charts and tables as one web page.",
    "open": "Show a trace in ui.perfetto.dev.",
    "convert": "Write Perfetto, OTLP, Parquet, pprof or a packed capture.",
    "send": "Send spans and metrics to an OpenTelemetry collector.",
    "batch": "Convert or send every run in a folder tree.",
    "pack": "Compress captures that no `record` is packing.",
    "env": "Print the variables that load the collector without `record`.",
    "doctor": "Say what can be traced on this machine, and if not, why.",
}


def _drop_unwritten_output() -> None:
    """Or Python tries again at exit, and complains a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _Verbs(click.Group):
    """Loads a verb only when it is used, and turns our errors into messages and exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            return None
        command: click.Command = import_for_good(f"{__name__}.verbs.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_VERBS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        verbs = [CompletionItem(verb, help=summary) for verb, summary in _VERBS.items()]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [verb for verb in verbs if verb.value.startswith(incomplete)] + options

    def invoke(self, ctx: click.Context) -> Any:
        from wavespan.cli.terminal import say

        try:
            result = super().invoke(ctx)
            if sys.stdout:
                sys.stdout.flush()  # so that a full disk shows here
            return result
        except WavespanError as error:
            say(f"error: {error}")
            ctx.exit(error.exit_code)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly
            where = f" ({error.filename})" if error.filename else ""
            say(f"error: cannot go on: {error.strerror or error}{where}.")
            _drop_unwritten_output()
            ctx.exit(1)
        except KeyboardInterrupt:
            say("interrupted")
            ctx.exit(130)


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="wavespan")
def cli() -> None:
    """Trace AMD GPUs, and see the result in Perfetto or OpenTelemetry.

    \b
    Examples:
      wavespan record -o run -- python train.py
      wavespan summary run
      wavespan open run
      wavespan convert rocprofv3-output/ -o run.pftrace

    \b
    Completion, for ~/.bashrc (or zsh_source in ~/.zshrc):
      eval "$(_WAVESPAN_COMPLETE=bash_source wavespan)"
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one verb, and exit with its status."""
    # NumPy's idle BLAS threads cost CPU. A traced program must not inherit the setting.
    if (sys.argv[1:2] if arguments is None else list(arguments[:1])) not in (["record"], ["env"]):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    cli.main(arguments, prog_name="wavespan")
