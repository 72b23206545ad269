"""What sensor readings are called, and their units."""

from typing import NamedTuple

from wavespan.schemas.records.driver import Metric

from .labels import choice_label, sentence


class Sensor(NamedTuple):
    """How one metric is shown to people."""

    name: str
    unit: str
    scale: float = 1.0  # from the stored value to `unit`


_SENSORS: dict[int, Sensor] = {
    Metric.BUSY: Sensor("Utilization", "%", 100),
    Metric.MEMORY_BUSY: Sensor("Memory utilization", "%", 100),
    Metric.VRAM_USED: Sensor("VRAM used", "bytes"),
    Metric.VRAM_TOTAL: Sensor("VRAM total", "bytes"),
    Metric.GTT_USED: Sensor("GTT used", "bytes"),
    Metric.GTT_TOTAL: Sensor("GTT total", "bytes"),
    Metric.POWER: Sensor("Power", "W"),
    Metric.POWER_CAP: Sensor("Power cap", "W"),
    Metric.TEMPERATURE_EDGE: Sensor("Edge temperature", "°C"),
    Metric.TEMPERATURE_JUNCTION: Sensor("Junction temperature", "°C"),
    Metric.TEMPERATURE_MEMORY: Sensor("Memory temperature", "°C"),
    Metric.SHADER_CLOCK: Sensor("Shader clock", "Hz"),
    Metric.MEMORY_CLOCK: Sensor("Memory clock", "Hz"),
}


def sensor_of(metric: int) -> Sensor:
    """The name and unit of a stored metric, also one that only a later release knows."""
    return _SENSORS.get(metric) or Sensor(sentence(choice_label(Metric, metric)), "")
