"""What a run recorded, for its closing message."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

NOTHING_TRACED = "nothing-traced.wspan"


@dataclass
class Outcome:
    """The totals of one run's processes."""

    processes: int = 0
    still_recording: int = 0  # of those
    counts: Counter[str] = field(default_factory=Counter)  # by noun, such as `kernel`
    losses: dict[str, int] = field(default_factory=dict)
    size: int = 0  # bytes of the packed files
    waiting: list[str] = field(default_factory=list)  # a line for each queue that is held up
    deleted: bool = False  # there was a capture, but it is gone


def read_outcome(packed: Sequence[Path], live: Sequence[Path]) -> Outcome:
    """Add up the finished `.wspan` files and the spools that are still in use."""
    from wavespan.capture.totals import totals_of
    from wavespan.schemas.records.gpu import Copy, CounterSample, CounterValue, Dispatch, Unfinished
    from wavespan.schemas.records.host import UNFINISHED_CALL_KINDS, Call, Marker
    from wavespan.schemas.records.sampling import PcSample

    nouns = {
        Dispatch: "kernel",
        Unfinished: "unfinished kernel",
        Copy: "copy",
        Call: "call",
        **dict.fromkeys(UNFINISHED_CALL_KINDS, "unfinished call"),
        Marker: "marker",
        PcSample: "PC sample",
        CounterValue: "counter value",
        CounterSample: "counter sample",
    }
    outcome = Outcome(len(packed) + len(live), len(live))
    outcome.counts.update(dict.fromkeys(nouns.values(), 0))  # sets their order
    outcome.size = sum(path.stat().st_size for path in packed)
    losses = Counter[str]()
    for path in packed:
        totals = totals_of(path)
        losses += totals.losses
        for kind, rows in totals.rows.items():
            outcome.counts[nouns.get(kind, "other event")] += rows
    outcome.losses = dict(sorted(losses.items()))
    if outcome.counts[nouns[Unfinished]]:
        from wavespan.launch.waiting import waiting_lines

        outcome.waiting = waiting_lines(packed)
    return outcome


def write_empty_capture(folder: Path, pid: int, program: str, reason: str) -> None:
    """Leave the reason where the verbs that a script runs next will find it."""
    from wavespan.exporters.output import atomic_output
    from wavespan.schemas.records.identity import Process
    from wavespan.schemas.records.run import Note
    from wavespan.schemas.wspan.writer import SectionWriter

    name, host = os.path.basename(program), os.uname().nodename
    process = Process(pid=pid, name=name, host=host, source="wavespan")
    writer = SectionWriter(level=1)
    with atomic_output(folder / NOTHING_TRACED) as file:
        file.write(writer.opening(converted=True))
        file.writelines(writer.catalogue([process, Note(reason)]))
        file.write(writer.closing())
