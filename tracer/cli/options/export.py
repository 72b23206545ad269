"""The options of every verb that writes a trace to files."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import click

from wavespan.cli.options import Verb, stacked
from wavespan.exporters import format_of
from wavespan.exporters.options import ExportOptions

_PART_SIZE = 1_000_000  # busy tracks can double that, to all that Perfetto's UI is good for

_with_options = stacked(
    click.option(
        "--group-by",
        type=click.Choice(["queue", "stream"]),
        default="queue",
        show_default=True,
        help="What each of a GPU's tracks stands for.",
    ),
    click.option(
        "--split",
        is_flag=True,
        help="Write a Perfetto trace that is too big for the UI as NAME.part001.pftrace, ...",
    ),
    click.option(
        "--part-size",
        metavar="N",
        type=click.IntRange(min=1),
        help=f"The most records in a part. Implies --split. Default: {_PART_SIZE}.",
    ),
)


def export_options(verb: Verb) -> Verb:
    """Add the options, and pass them to the verb as `export`."""

    @functools.wraps(verb)
    def with_export(
        group_by: Literal["queue", "stream"], split: bool, part_size: int | None, **options: Any
    ) -> None:
        size = part_size or (_PART_SIZE if split else None)
        verb(export=ExportOptions(group_by=group_by, part_size=size), **options)

    return _with_options(with_export)


def check_outputs(outputs: Iterable[Path], export: ExportOptions) -> None:
    """Refuse unknown formats, and --split where it would do nothing, before the long part."""
    formats = [format_of(output) for output in outputs]
    if export.part_size and not any(each.splits for each in formats):
        raise click.UsageError("--split is for .pftrace and .pftrace.gz.")
