"""Metrics that are read straight from records: sensors, and memory in use."""

import numpy as np

from wavespan.exporters.presentation.labels import choice_label
from wavespan.schemas.arrow import Array, column
from wavespan.schemas.records.driver import Metric, Telemetry
from wavespan.schemas.records.identity import Device
from wavespan.schemas.records.memory import Allocation, Scratch
from wavespan.schemas.trace import ProcessTrace

from ..spans import grouped
from .writer import Instrument, InstrumentType, MetricWriter

_MEMORY_STEP_NS = 100_000_000


def _temperature(place: str) -> Instrument:
    return Instrument("hw.temperature", "Cel", attributes={"hw.sensor_location": place})


def _frequency(domain: str) -> Instrument:
    attributes = {"wavespan.clock": domain}
    return Instrument(
        "wavespan.gpu.frequency", "Hz", attributes=attributes, alias="hw.gpu.frequency"
    )


def _own_bytes(name: str) -> Instrument:
    return Instrument(f"wavespan.gpu.{name}", "By", InstrumentType.LEVEL, alias=f"hw.gpu.{name}")


# A name begins with `hw.` only if OpenTelemetry's conventions define it.
_SENSORS: dict[int, Instrument] = {
    Metric.BUSY: Instrument("hw.gpu.utilization", "1", attributes={"hw.gpu.task": "general"}),
    Metric.MEMORY_BUSY: Instrument("wavespan.gpu.memory.busy", "1", alias="hw.gpu.memory.busy"),
    Metric.VRAM_USED: Instrument("hw.gpu.memory.usage", "By", InstrumentType.LEVEL),
    Metric.VRAM_TOTAL: Instrument("hw.gpu.memory.limit", "By", InstrumentType.LEVEL),
    Metric.GTT_USED: _own_bytes("gtt.usage"),
    Metric.GTT_TOTAL: _own_bytes("gtt.limit"),
    Metric.POWER: Instrument("hw.power", "W", attributes={"hw.type": "gpu"}),
    Metric.POWER_CAP: Instrument(
        "wavespan.gpu.power.limit", "W", attributes={"hw.type": "gpu"}, alias="hw.power.limit"
    ),
    Metric.TEMPERATURE_EDGE: _temperature("edge"),
    Metric.TEMPERATURE_JUNCTION: _temperature("junction"),
    Metric.TEMPERATURE_MEMORY: _temperature("memory"),
    Metric.SHADER_CLOCK: _frequency("shader"),
    Metric.MEMORY_CLOCK: _frequency("memory"),
}
_MEMORY = {Allocation: _own_bytes("memory.allocated"), Scratch: _own_bytes("memory.scratch")}
_HOST_MEMORY = Instrument("wavespan.host.memory.allocated", "By", InstrumentType.LEVEL)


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
