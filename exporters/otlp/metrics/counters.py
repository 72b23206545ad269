"""Sampled hardware counters: one point for each GPU and name in each interval of the export."""

import functools
import re
from collections import defaultdict

import pyarrow as pa

from wavespan.exporters.presentation.counters import (
    BYTES_IN,
    CounterTally,
    counter_meaning,
    counter_name,
    series_of,
    sound,
)
from wavespan.schemas.counters import canonical
from wavespan.schemas.pulse import Pulse
from wavespan.schemas.trace import Window

from ..policy import Policy
from ..run_spans import RunState
from ..spans import SentSpans
from .periodic import PeriodicMetrics
from .writer import Instrument, InstrumentType, MetricWriter

_PREFIX = "wavespan.gpu.counter."
_MEASURED = Instrument(
    _PREFIX + "time", "s", InstrumentType.COUNTER, about="The time for which a counter was measured"
)
_LONGEST_NAME = 200  # of a metric's 255 characters
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")
# Where splitting by case goes wrong, or would give the name of another metric.
_SPELLINGS = {
    "OccupancyPercent": "occupancy",
    "LdsBankConflict": "lds_conflicts_per_cycle",
    "sL1dCacheHitRate": "sl1d_cache_hit_rate",
}

_Tallies = dict[tuple[int, str], CounterTally]  # by agent and name: a metric's id may change live


def _unit(words: str) -> tuple[str, float]:
    """The unit in UCUM, without a prefix, and the factor that leads to it."""
    if words in BYTES_IN:
        return "By", BYTES_IN[words]
    if words in ("%", "ratio"):
        return "1", 0.01 if words == "%" else 1
    if words == "512 operations":
        return "{operation}", 512
    things = (word.lower().removesuffix("s") or "event" for word in words.split("/"))
    return "/".join(f"{{{thing}}}" for thing in things), 1


@functools.lru_cache(1024)
def instrument_of(name: str) -> tuple[Instrument, float]:
    """A counter's or metric's instrument, and the factor from its values to that unit."""
    meaning = counter_meaning(name)
    words = _SPELLINGS.get(name) or _WORD_START.sub("_", name[:_LONGEST_NAME]).lower()
    unit, factor = _unit(meaning.unit)
    shape = InstrumentType.COUNTER if meaning.adds_up else InstrumentType.GAUGE
    attributes = {"wavespan.counter": name[:_LONGEST_NAME]}
    metric = _PREFIX + re.sub(r"[^a-z0-9]+", "_", words)
    return Instrument(metric, unit, shape, attributes, about=meaning.about), factor


class CounterMetrics(PeriodicMetrics):
    """A sum has only what was measured, so each has a rate too, which gaps do not lower."""

    def __init__(self, policy: Policy, run: RunState, is_live: bool) -> None:
        super().__init__(policy, run, is_live)
        self._latest: _Tallies = defaultdict(CounterTally)
        self._summed: _Tallies = self._latest if self._delta else defaultdict(CounterTally)

    def is_awaited(self, pulse: Pulse) -> bool:
        """Whether the wall clock has ended an interval of a process that samples."""
        return bool(self._began) and not pulse.is_behind and self.is_due(pulse.time)

    def _add(
        self, batch: pa.RecordBatch, sent: SentSpans | None, rows: slice, writer: MetricWriter
    ) -> None:
        for agent, name, samples in series_of(sound(batch[rows])):
            key = agent, counter_name(writer.catalogue, name)
            self._latest[key].add(*samples)
            if not self._delta:
                self._summed[key].add(*samples)

    def _write(self, interval: Window, summed: Window, writer: MetricWriter) -> None:
        for (agent, name), tally in self._summed.items():
            if canonical(name) != name and (agent, canonical(name)) in self._summed:
                continue  # another spelling of the same values
            (instrument, factor), latest = instrument_of(name), self._latest.get((agent, name))
            reading = latest.mean if latest else None
            if instrument.shape is InstrumentType.COUNTER:
                labels = instrument.attributes
                # Always a double: a series must keep its type, and cycles outgrow 64 bits.
                writer.write_sum(agent, instrument, summed, float(tally.total * factor), labels)
                writer.write_sum(agent, _MEASURED, summed, tally.covered_ns / 1e9, labels)
                reading = latest.per_second if latest else None
                instrument = instrument._replace(
                    name=f"{instrument.name}.rate",
                    unit=f"{instrument.unit}/s",
                    shape=InstrumentType.GAUGE,
                )
            if reading is not None:
                writer.write_reading(agent, instrument, interval.last, reading * factor)
        self._latest.clear()
