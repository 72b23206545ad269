"""Metrics of one process: how they are written, and those that are read from its events."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp

from wavespan.exporters.presentation.labels import choice_label
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.driver import Metric, Telemetry
from wavespan.schemas.records.identity import Device
from wavespan.schemas.records.memory import Allocation, Scratch
from wavespan.schemas.trace import ProcessTrace
from wavespan.schemas.wall_clock import WallClock

from .options import Policy
from .requests import RequestPacker
from .resources import Origins, hardware_id
from .spans import grouped
from .syntax import key_values

_POINT_BYTES = 512  # more than a reading takes in JSON
_MEMORY_STEP_NS = 100_000_000


class InstrumentType(enum.Enum):
    """OpenTelemetry's kinds of metric."""

    GAUGE = enum.auto()
    LEVEL = enum.auto()  # an up-down counter
    COUNTER = enum.auto()
    HISTOGRAM = enum.auto()


class Instrument(NamedTuple):
    """A metric, and the attributes that all these points have."""

    name: str
    unit: str
    shape: InstrumentType = InstrumentType.GAUGE
    attributes: Mapping[str, object] = {}


def _temperature(place: str) -> Instrument:
    return Instrument("hw.temperature", "Cel", attributes={"hw.sensor_location": place})


def _frequency(domain: str) -> Instrument:
    return Instrument("hw.gpu.frequency", "Hz", attributes={"wavespan.clock": domain})


_SENSORS: dict[int, Instrument] = {
    Metric.BUSY: Instrument("hw.gpu.utilization", "1", attributes={"hw.gpu.task": "general"}),
    Metric.MEMORY_BUSY: Instrument("hw.gpu.memory.busy", "1"),
    Metric.VRAM_USED: Instrument("hw.gpu.memory.usage", "By", InstrumentType.LEVEL),
    Metric.VRAM_TOTAL: Instrument("hw.gpu.memory.limit", "By", InstrumentType.LEVEL),
    Metric.GTT_USED: Instrument("hw.gpu.gtt.usage", "By", InstrumentType.LEVEL),
    Metric.GTT_TOTAL: Instrument("hw.gpu.gtt.limit", "By", InstrumentType.LEVEL),
    Metric.POWER: Instrument("hw.power", "W", attributes={"hw.type": "gpu"}),
    Metric.POWER_CAP: Instrument("hw.power.limit", "W", attributes={"hw.type": "gpu"}),
    Metric.TEMPERATURE_EDGE: _temperature("edge"),
    Metric.TEMPERATURE_JUNCTION: _temperature("junction"),
    Metric.TEMPERATURE_MEMORY: _temperature("memory"),
    Metric.SHADER_CLOCK: _frequency("shader"),
    Metric.MEMORY_CLOCK: _frequency("memory"),
}
_MEMORY = {
    Allocation: Instrument("hw.gpu.memory.allocated", "By", InstrumentType.LEVEL),
    Scratch: Instrument("hw.gpu.memory.scratch", "By", InstrumentType.LEVEL),
}
_HOST_MEMORY = Instrument("wavespan.host.memory.allocated", "By", InstrumentType.LEVEL)
_LOSSES = Instrument("wavespan.losses", "{record}", InstrumentType.COUNTER)
_LEFT_OUT = Instrument("wavespan.spans.left_out", "{span}", InstrumentType.COUNTER)


class MetricWriter:
    """Writes points under their agent's resource. Times are on the process's clock."""

    def __init__(self, catalogue: Catalogue, packer: RequestPacker, policy: Policy) -> None:
        self.catalogue = catalogue
        self.clock = WallClock(catalogue.clocks)
        self._packer = packer
        self._origins = Origins(catalogue, packer.syntax, policy.command_line)
        self._most_points = policy.request_bytes // _POINT_BYTES

    def attributes(self, agent: int, attributes: Mapping[str, object]) -> list[KeyValue]:
        """With `hw.id`: Prometheus drops a resource's attributes, and would mix the GPUs up."""
        known = self.catalogue.agents.get(agent)
        return key_values({"hw.id": known and hardware_id(known), **attributes})

    def write(
        self, agent: int, instrument: Instrument, points: Sequence[Any], delta: bool = False
    ) -> None:
        """Write points that are few enough for one request."""
        metric = otlp.Metric(name=instrument.name, unit=instrument.unit)
        data: Any = {
            InstrumentType.GAUGE: metric.gauge,
            InstrumentType.HISTOGRAM: metric.histogram,
        }.get(instrument.shape, metric.sum)
        data.data_points.extend(points)
        if instrument.shape is not InstrumentType.GAUGE:
            data.aggregation_temporality = (
                otlp.AGGREGATION_TEMPORALITY_DELTA
                if delta
                else otlp.AGGREGATION_TEMPORALITY_CUMULATIVE
            )
        if instrument.shape is InstrumentType.COUNTER:
            data.is_monotonic = True
        self._packer.add_message(self._origins.of(agent), metric, len(points))

    def write_readings(
        self, agent: int, instrument: Instrument, times: Array, values: Array
    ) -> None:
        """Write a series of any length."""
        attributes = self.attributes(agent, instrument.attributes)
        unix = np.maximum(times + self.clock.offsets(times), 0)
        field = "as_double" if values.dtype.kind == "f" else "as_int"
        for first in range(0, len(times), self._most_points):
            piece = slice(first, first + self._most_points)
            points = [
                otlp.NumberDataPoint(attributes=attributes, time_unix_nano=time, **{field: value})
                for time, value in zip(unix[piece].tolist(), values[piece].tolist(), strict=True)
            ]
            self.write(agent, instrument, points)

    def write_counts(
        self, losses: Mapping[str, int], left_out: Mapping[str, int], since: int, time: int
    ) -> None:
        """Write the totals of what was lost and left out, by reason."""
        for instrument, counts in ((_LOSSES, losses), (_LEFT_OUT, left_out)):
            for reason, count in counts.items():
                point = otlp.NumberDataPoint(
                    attributes=key_values({"wavespan.reason": reason}),
                    start_time_unix_nano=self.clock.unix(since),
                    time_unix_nano=self.clock.unix(time),
                    as_int=min(count, (1 << 63) - 1),
                )
                self.write(0, instrument, [point])


def write_telemetry(process: ProcessTrace, writer: MetricWriter) -> None:
    """Every sensor reading."""
    for batch in process.batches(Telemetry):
        times, values = column(batch, "start"), column(batch, "value")
        for agent, of_agent in grouped(column(batch, "agent"), np.arange(batch.num_rows)):
            for metric, rows in grouped(column(batch, "metric"), of_agent):
                unknown = Instrument(f"wavespan.gpu.{choice_label(Metric, metric)}", "")
                instrument = _SENSORS.get(metric, unknown)
                readings = values[rows]
                if instrument.unit == "By" and (np.abs(readings) < 2**62).all():
                    readings = readings.astype(np.int64)
                writer.write_readings(agent, instrument, times[rows], readings)


def _peaks_and_lasts(times: Array, values: Array) -> Array:
    """The rows with each step's highest and last value: a busy allocator has too many."""
    steps = times // _MEMORY_STEP_NS
    lasts = np.flatnonzero(np.append(steps[1:] != steps[:-1], True))
    return np.union1d(np.lexsort((values, steps))[lasts], lasts)


def write_memory_in_use(process: ProcessTrace, writer: MetricWriter) -> None:
    """What the process holds on each agent."""
    for kind, instrument in _MEMORY.items():
        for batch in process.batches(kind, ("end", "in_use", "agent")):
            times, in_use = column(batch, "end"), column(batch, "in_use")
            by_time = np.argsort(times, kind="stable")
            for agent, known in grouped(column(batch, "agent"), by_time[in_use[by_time] >= 0]):
                rows = known[_peaks_and_lasts(times[known], in_use[known])]
                on_host = getattr(process.catalogue.agents.get(agent), "device", None) is Device.CPU
                chosen = _HOST_MEMORY if on_host else instrument
                writer.write_readings(agent, chosen, times[rows], in_use[rows])
