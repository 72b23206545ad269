"""`wavespan summary`."""

from pathlib import Path

import click

from wavespan.cli.options.inputs import input_paths, read_trace, selection_options, show_remarks
from wavespan.cli.progress import activity
from wavespan.reports.summary_tables import SECTIONS, print_summary
from wavespan.reports.tables import print_csv, print_json, top_option
from wavespan.stages.select.selection import Selection


@click.command()
@input_paths
@click.option("--json", "as_json", is_flag=True, help="Print every figure as one JSON object.")
@click.option("--csv", "as_csv", is_flag=True, help="Print one section, by default the kernels.")
@click.option(
    "--section",
    "sections",
    type=click.Choice(list(SECTIONS)),
    metavar="NAME",
    multiple=True,
    help=f"Show only this: {', '.join(SECTIONS)}.",
)
@top_option(10, "Rows in each table; 0 is all. JSON and CSV always have all.")
@selection_options
def command(
    inputs: tuple[Path, ...],
    selection: Selection,
    as_json: bool,
    as_csv: bool,
    sections: tuple[str, ...],
    top: int,
) -> None:
    """Show where the time went, why the GPUs waited, and what never finished.

    \b
    Examples:
      wavespan summary run
      wavespan summary run --last 10s --section gaps
      wavespan summary run --marker decode --json
      wavespan summary rocprofv3-output/ --csv > kernels.csv
    """
    if as_json and (as_csv or sections):
        raise click.UsageError("--json prints all sections. Leave out --csv and --section.")
    if as_csv and len(sections) > 1:
        raise click.UsageError("--csv prints one table. Give one --section.")
    from wavespan.analysis.summary import summarise

    trace = read_trace(inputs, selection)
    with activity("Summarising"):
        summary = summarise(trace)
    if as_json:
        print_json(summary)
        return
    if as_csv:
        print_csv(summary[sections[0] if sections else "kernels"])
    else:
        print_summary(summary, sections, top)
    show_remarks(summary["notes"], summary["losses"])
