"""The spans that hold the others together: one for the run, and a root for each of its parts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.trace import TraceFlags

from wavespan.schemas.arrow import Array
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.losses import explanation
from wavespan.schemas.wall_clock import WallClock

from .identity import Context, Identity, family_of_part
from .syntax import fitted, key_values

_MOST_EVENTS = 100
_REMEMBERED_PARTS = 512  # in a checkpoint


def _widened(extent: Sequence[int] | None, start: int, end: int) -> list[int]:
    return [min(extent[0], start), max(extent[1], end)] if extent else [start, end]


@dataclass
class RunState:
    """What has been seen of a process so far. Times are Unix ns."""

    extent: list[int] | None = None
    open_parts: dict[int, list[int]] = field(default_factory=dict)
    closed_parts: dict[int, None] = field(default_factory=dict)  # oldest first
    left_out: Counter[str] = field(default_factory=Counter)
    reported: dict[str, dict[str, int]] = field(default_factory=dict)  # by metric, then by reason
    reported_until: int = 0  # the latest point of any metric, on the process's clock

    def saved(self) -> dict[str, Any]:
        """This state as JSON, less the parts that were closed long ago."""
        self.closed_parts = dict.fromkeys(list(self.closed_parts)[-_REMEMBERED_PARTS:])
        return {
            "extent": self.extent,
            "open_parts": list(self.open_parts.items()),
            "closed_parts": list(self.closed_parts),
            "left_out": dict(self.left_out),
            "reported": self.reported,
            "reported_until": self.reported_until,
        }

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> "RunState":
        """The state that `saved` gave."""
        return cls(
            saved["extent"],
            dict(saved["open_parts"]),
            dict.fromkeys(saved["closed_parts"]),
            Counter(saved["left_out"]),
            saved.get("reported", {}),
            saved.get("reported_until", 0),
        )

    def cover(self, start: int, end: int) -> None:
        """Stretch the run over these times."""
        self.extent = _widened(self.extent, start, end)

    def cover_parts(self, parts: Array, start: Array, end: Array) -> list[int]:
        """Stretch the parts over their rows. Returns the earlier ones that these rows passed by."""
        if not len(parts):
            return []
        runs = np.append(0, np.flatnonzero(parts[1:] != parts[:-1]) + 1)  # mostly few and long
        start, end = np.minimum.reduceat(start, runs), np.maximum.reduceat(end, runs)
        parts = parts[runs]
        order = np.argsort(parts, kind="stable")
        touched, firsts = np.unique(parts[order], return_index=True)
        starts = np.minimum.reduceat(start[order], firsts).tolist()
        ends = np.maximum.reduceat(end[order], firsts).tolist()
        lowest: dict[int, int] = {}
        for part, first, last in zip(touched.tolist(), starts, ends, strict=True):
            if part and part not in self.closed_parts:
                self.open_parts[part] = _widened(self.open_parts.get(part), first, last)
                lowest.setdefault(family_of_part(part), part)
        return [part for part in self.open_parts if part < lowest.get(family_of_part(part), 0)]


def _ids(context: Context) -> dict[str, Any]:
    return {
        "trace_id": context.trace.to_bytes(16, "big"),
        "span_id": context.span.to_bytes(8, "big"),
    }


def _span(context: Context, name: str, extent: Sequence[int], **attributes: object) -> Span:
    named = {f"wavespan.{key}": value for key, value in {"category": "run", **attributes}.items()}
    return Span(
        **_ids(context),
        name=name,
        kind=Span.SPAN_KIND_INTERNAL,
        flags=TraceFlags.SAMPLED,
        start_time_unix_nano=extent[0],
        end_time_unix_nano=extent[1],
        attributes=key_values(named),
    )


def part_roots(identity: Identity, state: RunState, parts: Sequence[int]) -> Iterator[Span]:
    """Close these parts. A straggler still joins its part, but no longer stretches the root."""
    for part, context in zip(parts, identity.parts(parts), strict=True):
        name = family_of_part(part).name.capitalize()
        span = _span(context, name, state.open_parts.pop(part), part=part >> 3)
        span.links.add(**_ids(identity.run))
        state.closed_parts[part] = None
        yield span


def _loss_attributes(reason: str, count: int) -> dict[str, object]:
    facts = {"reason": reason, "count": count, "explanation": explanation(reason)}
    return {f"wavespan.{key}": value for key, value in facts.items()}


def run_span(
    catalogue: Catalogue,
    identity: Identity,
    state: RunState,
    notes: Sequence[str],
    losses: Mapping[str, int],
) -> Span:
    """The process as a whole, with an event for each loss and note. Those given are added."""
    clock = WallClock(catalogue.clocks)
    extent = state.extent or [catalogue.clocks[0].unix if catalogue.clocks else 0] * 2
    lost = [
        *((loss.reason, loss.count, loss.start) for loss in catalogue.losses.values()),
        *((reason, count, 0) for reason, count in losses.items()),
    ]
    span = _span(
        identity.run,
        fitted(f"Run {catalogue.process.name}".strip(), 256),
        extent,
        unfinished=(catalogue.ending and not catalogue.ending.orderly) or None,
        lost=sum(count for _, count, _ in lost) or None,
        **{f"left_out.{reason}": count for reason, count in state.left_out.items() if count},
    )
    if identity.parent:
        span.parent_span_id = identity.parent.span_id.to_bytes(8, "big")
        span.trace_state = identity.parent.trace_state.to_header()
    events: list[tuple[str, int, dict[str, object]]] = [
        ("wavespan.loss", start, _loss_attributes(reason, count))
        for reason, count, start in lost
        if count
    ]
    events += [
        ("wavespan.note", 0, {"wavespan.note": fitted(note, 1024)})
        for note in dict.fromkeys((*catalogue.notes, *notes))
    ]
    for name, start, attributes in events[:_MOST_EVENTS]:
        time = clock.unix(start) if start else extent[1]
        span.events.add(name=name, time_unix_nano=time, attributes=key_values(attributes))
    span.dropped_events_count = len(events[_MOST_EVENTS:])
    return span
