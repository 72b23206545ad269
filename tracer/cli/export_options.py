"""The options of every verb that writes a trace to files."""

import click

group_by_option = click.option(
    "--group-by",
    type=click.Choice(["queue", "stream"]),
    default="queue",
    show_default=True,
    help="What each of a GPU's tracks stands for.",
)
