"""The reference pages that `make reference` writes."""

import inspect
import itertools
import re
import textwrap

from .. import losses
from ..fields import Event, Record, fields_of, kind_name
from ..records import DERIVED_KINDS, STORED_KINDS

_LOSSES_START = """\
# Losses

<!-- Generated from schemas/losses.py by `make reference`. -->

When wavespan has to drop a record, or to repair one, it counts that under a name. Such a count is
called a *loss*. A loss does not stop your program or a conversion, but it tells you that the trace
is incomplete, and how. Unless its entry below says otherwise, a loss counts records: kernels,
copies, calls, markers or samples. The [glossary](glossary.md) explains the other words used here.

Losses stay with the trace, so you see them wherever you look at it:

| Where | How they appear |
|---|---|
| The terminal | A line that begins with `loss:`, after recording or reading a trace |
| `--json`, Parquet's metadata and Python | `losses`, with a count for each name |
| Perfetto | A track called Losses |
| OpenTelemetry | `wavespan.loss` events on the run's span, and the metric `wavespan.losses` |
| pprof | The profile's comments |

The names never change, so a script can rely on them.
"""


def _table(kind: type[Record]) -> str:
    title = f"### `{kind_name(kind)}` (kind {kind.KIND})\n\n{inspect.getdoc(kind)}"
    if kind.__base__ and kind.__base__ not in (Record, Event):
        return f"{title} Its fields are those of `{kind_name(kind.__base__)}`.\n"
    comments = dict(re.findall(r"^    (\w+): .*  # (.*)$", inspect.getsource(kind), re.MULTILINE))
    lines = [title, "", "| Field | Type | Meaning |", "|---|---|---|"]
    for field in fields_of(kind):
        values = ", ".join(f"{member.value} `{member.label}`" for member in field.choices or ())
        meaning = "; ".join(filter(None, [comments.get(field.name), values]))
        lines.append(f"| `{field.name}` | {field.scalar.name} | {meaning} |")
    return "\n".join(lines) + "\n"


def record_kinds_page() -> str:
    """The reference page of the stored kinds."""
    derived = " and ".join(f"`{kind_name(kind)}`" for kind in DERIVED_KINDS)
    start = (
        "# Record kinds\n\n"
        "<!-- Generated from schemas/records by `make reference`. -->\n\n"
        "The records of a [capture](capture-format.md). Ids are local to a process, and 0 means\n"
        "none or unknown. A `time` is in ns of the host's `CLOCK_BOOTTIME`. The kinds\n"
        f"{derived} are computed on reading and never stored.\n"
    )
    return "\n".join([start, *map(_table, STORED_KINDS)])


def _wrapped(paragraph: str) -> str:
    return textwrap.fill(paragraph, 100, break_long_words=False, break_on_hyphens=False) + "\n"


def losses_page() -> str:
    """Each loss under a heading of its own, grouped by area."""
    parts = [_LOSSES_START]
    for area, declared in itertools.groupby(losses.DECLARED.items(), lambda item: item[1].area):
        parts.append(f"## {area}\n")
        for name, loss in declared:
            unit = "" if loss.unit == "record" else f" The count is of {loss.unit}s."
            paragraphs = (f"{loss.meaning}{unit} {loss.details}", f"**What to do:** {loss.cure}")
            parts += [f"### {name}\n", *map(_wrapped, paragraphs)]
    return "\n".join(parts)
