"""Writes one process's data points."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2 as otlp

from wavespan.schemas.arrow import Array
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.trace import Window
from wavespan.schemas.wall_clock import WallClock

from ..policy import Policy
from ..requests import RequestPacker
from ..resources import Origins, hardware_id
from ..syntax import key_values

_POINT_BYTES = 512  # more than a reading takes in JSON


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
    alias: str = ""  # a released name, under which the points go out too
    about: str = ""


class MetricWriter:
    """Writes points under their agent's resource. Times are on the process's clock."""

    def __init__(self, catalogue: Catalogue, packer: RequestPacker, policy: Policy) -> None:
        self.catalogue = catalogue
        self.clock = WallClock(catalogue.clocks)
        self._packer, self._delta = packer, policy.delta_metrics
        self._origins = Origins(catalogue, packer.syntax, policy.command_line)
        self._most_points = policy.request_bytes // _POINT_BYTES

    def attributes(self, agent: int, attributes: Mapping[str, object]) -> list[KeyValue]:
        """With `hw.id`: Prometheus drops a resource's attributes, and would mix the GPUs up."""
        known = self.catalogue.agents.get(agent)
        return key_values({"hw.id": known and hardware_id(known), **attributes})

    def write(self, agent: int, instrument: Instrument, points: Sequence[Any]) -> None:
        """Write points that are few enough for one request."""
        metric = otlp.Metric(unit=instrument.unit, description=instrument.about)
        data: Any = {
            InstrumentType.GAUGE: metric.gauge,
            InstrumentType.HISTOGRAM: metric.histogram,
        }.get(instrument.shape, metric.sum)
        data.data_points.extend(points)
        if instrument.shape is not InstrumentType.GAUGE:
            data.aggregation_temporality = (
                otlp.AGGREGATION_TEMPORALITY_DELTA
                if self._delta and instrument.shape is not InstrumentType.LEVEL
                else otlp.AGGREGATION_TEMPORALITY_CUMULATIVE
            )
        if instrument.shape is InstrumentType.COUNTER:
            data.is_monotonic = True
        for name in filter(None, (instrument.name, instrument.alias)):
            metric.name = name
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

    def write_reading(self, agent: int, instrument: Instrument, time: int, value: float) -> None:
        """Write one point."""
        self.write_readings(agent, instrument, np.array([time]), np.array([value]))

    def write_sum(
        self,
        agent: int,
        instrument: Instrument,
        window: Window,
        value: float,
        attributes: Mapping[str, object] = {},
    ) -> None:
        """Write what a counter has gathered over a window."""
        since, time = self.unix_window(window)
        point = otlp.NumberDataPoint(
            attributes=self.attributes(agent, attributes),
            start_time_unix_nano=since,
            time_unix_nano=time,
        )
        if isinstance(value, int):
            point.as_int = min(value, (1 << 63) - 1)
        else:
            point.as_double = value
        self.write(agent, instrument, [point])

    def unix_window(self, window: Window) -> Window:
        """It does not run backwards, even if the wall clock was set back."""
        last = self.clock.unix(window.last)
        return Window(min(self.clock.unix(window.first), last), last)
