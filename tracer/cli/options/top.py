"""The option of every verb that prints tables."""

from collections.abc import Callable

import click

from wavespan.cli.options import Verb


def top_option(default: int, explanation: str) -> Callable[[Verb], Verb]:
    """Adds --top, for `print_table`."""
    rows = click.IntRange(min=0)
    return click.option(
        "--top", type=rows, metavar="N", default=default, show_default=True, help=explanation
    )
