"""What sensor readings are called, and their units."""

from typing import NamedTuple

from wavespan.schemas.records.driver import Metric

from .labels import choice_label, sentence


class Reading(NamedTuple):
    """How one metric is shown to people."""

    name: str
    unit: str
    scale: float = 1.0  # from the stored value to `unit`


_READINGS: dict[int, Reading] = {
    Metric.BUSY: Reading("Utilization", "%", 100),
    Metric.MEMORY_BUSY: Reading("Memory utilization", "%", 100),
    Metric.VRAM_USED: Reading("VRAM used", "bytes"),
    Metric.VRAM_TOTAL: Reading("VRAM total", "bytes"),
    Metric.GTT_USED: Reading("GTT used", "bytes"),
    Metric.GTT_TOTAL: Reading("GTT total", "bytes"),
    Metric.POWER: Reading("Power", "W"),
    Metric.POWER_CAP: Reading("Power cap", "W"),
    Metric.TEMPERATURE_EDGE: Reading("Edge temperature", "°C"),
    Metric.TEMPERATURE_JUNCTION: Reading("Junction temperature", "°C"),
    Metric.TEMPERATURE_MEMORY: Reading("Memory temperature", "°C"),
    Metric.SHADER_CLOCK: Reading("Shader clock", "Hz"),
    Metric.MEMORY_CLOCK: Reading("Memory clock", "Hz"),
}


def reading_of(metric: int) -> Reading:
    """The name and unit of a stored metric, also one that only a later release knows."""
    return _READINGS.get(metric) or Reading(sentence(choice_label(Metric, metric)), "")
