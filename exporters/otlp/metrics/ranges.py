"""A histogram of range durations, with few series however many texts the ranges have."""

import re

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import column, take
from wavespan.schemas.records.host import MarkerStyle
from wavespan.schemas.streams.intervals import groups
from wavespan.schemas.trace import Window

from ..policy import Policy
from ..run_spans import RunState
from ..spans import SentSpans
from ..syntax import fitted
from .histograms import DurationHistograms
from .periodic import PeriodicMetrics
from .writer import MetricWriter

_MOST_TEXTS = 100
_MOST_LABELS = 200  # the further ones are texts without their numbers
_LABEL_BYTES = 200
_NUMBER = re.compile(r"\b(?:0x)?(?=[a-f-]{0,36}\d)[\da-f]+(?:-[\da-f]+)*\b|\d+", re.IGNORECASE)


class RangeMetrics(PeriodicMetrics):
    """Sums up one process's finished ranges."""

    def __init__(self, policy: Policy, run: RunState, is_live: bool) -> None:
        super().__init__(policy, run, is_live)
        self._durations = DurationHistograms("range", range(4, 12), policy)
        self._labels = [""]
        self._places = {"": 0}

    def _place(self, text: bytes) -> int:
        label = fitted(text.decode(errors="replace"), _LABEL_BYTES) or "(no text)"
        if label not in self._places and len(self._labels) > _MOST_TEXTS:
            label = _NUMBER.sub("*", label)
        if label not in self._places and len(self._labels) <= _MOST_LABELS:
            self._places[label] = len(self._labels)
            self._labels.append(label)
        return self._places.get(label, 0)

    def _add(
        self, batch: pa.RecordBatch, sent: SentSpans | None, rows: slice, writer: MetricWriter
    ) -> None:
        style, unfinished = (column(batch, name)[rows] for name in ("style", "unfinished"))
        timed = np.flatnonzero((style != MarkerStyle.INSTANT) & (unfinished == 0)) + rows.start
        texts = take(batch.select(["text"]), timed).column(0).view(pa.binary()).to_pylist()
        place_of = {text: self._place(text) for text in dict.fromkeys(texts)}
        for place, members in groups(np.array([place_of[text] for text in texts])):
            self._durations.add((0, self._labels[place]), batch, sent, timed[members], writer)

    def _write(self, interval: Window, summed: Window, writer: MetricWriter) -> None:
        self._durations.write(summed, writer)
