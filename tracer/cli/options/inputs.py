"""The arguments and options of every verb that reads a trace."""

import dataclasses
import functools
import gc
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wavespan.analysis.wording import printable
from wavespan.cli.options import Verb, listed, stacked
from wavespan.cli.options.values import DURATION, MOMENT, PATTERN
from wavespan.cli.terminal import say
from wavespan.schemas.definitions import ClassRule
from wavespan.schemas.losses import describe
from wavespan.schemas.start_up import import_for_good
from wavespan.stages.select.selection import Anchor, Selection

if TYPE_CHECKING:
    from wavespan.schemas.trace import Trace


_RANKS = re.compile(r"(\d{1,6})(?:-(\d{1,6}))?")
# Jaeger leaves out leading zeros, and logs often have the whole `traceparent`.
_TRACE_ID = re.compile(r"(?i)(?:0x|00-)?(?P<id>[0-9a-f]{1,32})(?:-[0-9a-f]{16}-[0-9a-f]{2})?")

_FULL_SEARCH_EVERY = 200  # searches of younger objects; each full one goes over all ranks


def _categories(_ctx: click.Context, _param: click.Parameter, values: list[str]) -> tuple[str, ...]:
    if not values:
        return ()
    from wavespan.schemas.categories import CATEGORIES

    for word in listed(values):
        if word not in CATEGORIES:
            raise click.BadParameter(f"{word!r} is none of {', '.join(CATEGORIES)}.")
    return tuple(listed(values))


def _ranks(_ctx: click.Context, _param: click.Parameter, values: list[str]) -> tuple[int, ...]:
    ranks: list[int] = []
    for word in listed(values):
        found = _RANKS.fullmatch(word)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise click.BadParameter(f"{word!r} is not a rank or a range, such as 0 or 4-7.")
        ranks += range(int(found[1]), int(found[2] or found[1]) + 1)
    return tuple(ranks)


def _trace_id(_ctx: click.Context, _param: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    found = _TRACE_ID.fullmatch(value.strip())
    if not found or not int(found["id"], 16):
        raise click.BadParameter(
            f"{value!r} is not a trace id. Give its 32 hex digits, as your back end shows them."
        )
    return int(found["id"], 16)


def _anchor(ctx: click.Context, param: click.Parameter, value: str | None) -> Anchor:
    if value is None:
        return None
    return "now" if value == "now" else MOMENT.convert(value, param, ctx)


def _classes(
    ctx: click.Context, param: click.Parameter, values: list[str]
) -> tuple[ClassRule, ...]:
    rules = []
    for value in values:
        name, _, pattern = value.partition("=")
        if not name.strip() or not pattern:
            raise click.BadParameter(f"{value!r} is not NAME=REGEX, such as attention=my_kernel.")
        rules.append(ClassRule(name.strip(), PATTERN.convert(pattern, param, ctx)))
    return tuple(rules)


_with_options = stacked(
    click.option(
        "--kernel-include",
        type=PATTERN,
        multiple=True,
        help="Keep only kernels whose name or symbol contains a match.",
    ),
    click.option(
        "--kernel-exclude", type=PATTERN, multiple=True, help="Leave out kernels that match."
    ),
    click.option(
        "--from", "from_ns", type=DURATION, help="Begin this long after the first event: 1.5s."
    ),
    click.option("--to", "to_ns", type=DURATION, help="Stop this long after the first event."),
    click.option("--last", "last_ns", type=DURATION, help="Keep only this much of the end: 10s."),
    click.option(
        "--marker",
        metavar="TEXT",
        help="Keep what happened, or was launched, inside the ranges with this text.",
    ),
    click.option(
        "--marker-regex",
        type=PATTERN,
        help="The same, for the ranges whose text contains a match.",
    ),
    click.option(
        "--trace-id",
        metavar="HEX",
        callback=_trace_id,
        help="Keep the request with this OpenTelemetry trace id, and what else ran meanwhile.",
    ),
    click.option(
        "--category",
        "categories",
        metavar="CATEGORY,...",
        multiple=True,
        callback=_categories,
        help="Keep only these, such as kernel,copy.",
    ),
    click.option(
        "--rank",
        "ranks",
        metavar="N,...",
        multiple=True,
        callback=_ranks,
        help="Keep only these ranks, such as 0,4-7.",
    ),
    click.option(
        "--step",
        type=PATTERN,
        help="A step is each range whose text contains a match. By default it is each of PyTorch's "
        "ProfilerStep ranges, or else each graph launch.",
    ),
    click.option(
        "--class",
        "classes",
        metavar="NAME=REGEX",
        multiple=True,
        callback=_classes,
        help="Put the kernels that match in this class, such as attention or communication.",
    ),
    click.option(
        "--anchor",
        metavar="TIME|now",
        callback=_anchor,
        help="For input without a wall clock: when it began (ISO 8601 or Unix seconds), or that "
        "it ended now. By default it ended when its newest file was written.",
    ),
)


def selection_options(verb: Verb) -> Verb:
    """Add the filters, and pass them to the verb as `selection`."""

    @functools.wraps(verb)
    def with_selection(**options: Any) -> None:
        names = [field.name for field in dataclasses.fields(Selection)]
        chosen = Selection(**{name: options.pop(name) for name in names})
        if chosen.last_ns is not None and (chosen.from_ns, chosen.to_ns) != (None, None):
            raise click.UsageError("give either --last, or --from and --to.")
        if chosen.marker is not None and chosen.marker_regex is not None:
            raise click.UsageError("give either --marker or --marker-regex.")
        if chosen.last_ns == 0:
            raise click.UsageError("--last needs a length above 0, such as 10s.")
        if chosen.to_ns is not None and chosen.to_ns < (chosen.from_ns or 0):
            raise click.UsageError("--to is before --from. Both count from the first event.")
        import_for_good("wavespan.pipeline")
        verb(selection=chosen, **options)

    return _with_options(with_selection)


input_paths = click.argument(
    "inputs", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
"""Adds INPUT..., as `inputs`."""


def read_trace(inputs: Iterable[Path], selection: Selection) -> "Trace":
    """Read and prepare the inputs, showing on a terminal that this is under way."""
    from wavespan.cli.progress import activity
    from wavespan.pipeline import read
    from wavespan.schemas.allocator import keep_freed_memory

    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _FULL_SEARCH_EVERY)
    with activity("Reading"):
        trace = read(inputs, selection)
    keep_freed_memory()  # not sooner, as the importers' large buffers are better returned
    gc.freeze()  # a job's catalogues live as long as the command
    return trace


def show_remarks(notes: Iterable[str], losses: Mapping[str, int]) -> None:
    """Tell the user what was assumed, and what was dropped or repaired."""
    for note in dict.fromkeys(notes):
        say(f"note: {printable(note)}")
    for reason, count in losses.items():
        say(f"loss: {describe(reason, count)}")
