"""`wavespan hotspots`."""

from pathlib import Path

import click

from wavespan.cli.options.inputs import input_paths, read_trace, selection_options, show_remarks
from wavespan.cli.progress import activity
from wavespan.reports.hotspot_tables import VIEWS, print_hotspots, print_listing
from wavespan.reports.tables import print_json, top_option
from wavespan.stages.select.selection import Selection


@click.command()
@input_paths
@click.option("--json", "as_json", is_flag=True, help="Print every figure as one JSON object.")
@click.option(
    "--by", "views", type=click.Choice(list(VIEWS)), multiple=True, help="Show only this table."
)
@click.option(
    "--annotate",
    metavar="KERNEL",
    help="List one kernel's instructions in order, with their samples. KERNEL is a name or a "
    "regular expression; the match with the most samples is shown.",
)
@top_option(10, "Rows in each table; 0 is all. JSON always has all.")
@selection_options
def command(
    inputs: tuple[Path, ...],
    selection: Selection,
    as_json: bool,
    views: tuple[str, ...],
    annotate: str | None,
    top: int,
) -> None:
    """Show the kernels, lines, instructions and stall reasons with the most PC samples.

    \b
    Examples:
      wavespan record -o run --pc-sampling -- ./solver
      wavespan hotspots run
      wavespan hotspots run --by line --kernel-include gemm --top 30
      wavespan hotspots run --annotate gemm
    """
    if views and (as_json or annotate is not None):
        raise click.UsageError("--by chooses among the tables. Leave out --json and --annotate.")
    from wavespan.analysis.hotspots import Hotspots

    trace = read_trace(inputs, selection)
    with activity("Counting"):
        hotspots = Hotspots(trace)
        report = hotspots.report()
        if annotate is not None:
            report["listing"] = hotspots.listing(annotate)
    if as_json:
        print_json(report)
        return
    if annotate is not None:
        print_listing(report["listing"])
    else:
        print_hotspots(report, views, top)
    show_remarks(report["notes"], report["losses"])
