"""The `telemetry` category."""

from collections import defaultdict

from support.devices import DevicePuppet, Recorded, name_of
from support.waiting import eventually
from wavespan.schemas.records.driver import Metric, Telemetry

FILES = {
    "gpu_busy_percent": (Metric.BUSY, 100),
    "mem_busy_percent": (Metric.MEMORY_BUSY, 100),
    "mem_info_vram_used": (Metric.VRAM_USED, 1),
    "mem_info_vram_total": (Metric.VRAM_TOTAL, 1),
    "mem_info_gtt_used": (Metric.GTT_USED, 1),
    "mem_info_gtt_total": (Metric.GTT_TOTAL, 1),
    "power1_average": (Metric.POWER, 1e6),
    "power1_cap": (Metric.POWER_CAP, 1e6),
    "temp1_input": (Metric.TEMPERATURE_EDGE, 1e3),
    "temp2_input": (Metric.TEMPERATURE_JUNCTION, 1e3),
    "temp3_input": (Metric.TEMPERATURE_MEMORY, 1e3),
    "freq1_input": (Metric.SHADER_CLOCK, 1),
    "freq2_input": (Metric.MEMORY_CLOCK, 1),
}


def series(folder):
    values = defaultdict(list)
    for row in Recorded(folder)[Telemetry]:
        values[name_of(row.agent), row.metric].append(row.value)
    return values


def test_each_reading_is_what_the_gpu_gave_in_its_unit(tour):
    given = defaultdict(list)
    for row in tour.gpu.truth("sensor"):
        metric, per_unit = FILES[row["name"]]
        given[f"GPU {row['gpu']}", metric].append(row["value"] / per_unit)
    recorded = series(tour.gpu.capture)
    assert len(recorded) == 2 * len(FILES)
    (rounds,) = {len(values) for values in recorded.values()}
    for sensor, values in recorded.items():
        assert values == given[sensor][-rounds:]  # the first reads only look for the file
    assert recorded["GPU 1", Metric.VRAM_USED][-1] >= 3_000_000


def test_a_partition_with_few_sensors_and_a_gpu_with_none(gpu, tmp_path):
    device = tmp_path / "devices" / "0000:10:00.0"
    monitor = device / "hwmon" / "hwmon17"
    monitor.mkdir(parents=True)
    (monitor / "power1_average").mkdir()  # it is there, but reading it fails
    for path, text in {
        device / "gpu_busy_percent": "37",
        device / "mem_busy_percent": "N/A",
        monitor / "power1_input": "151500000",
        monitor / "temp1_label": "junction",
        monitor / "temp1_input": "-5500",
        monitor / "temp2_label": "vrm",
        monitor / "temp2_input": "70000",
    }.items():
        path.write_text(f"{text}\n")
    puppet = DevicePuppet.recorded(
        gpu, "--telemetry-interval=10ms", VGPU_PCI_DEVICES=device.parent, VGPU_PCI_FUNCTION=3
    )
    eventually(lambda: len(series(gpu.capture)["GPU 0", Metric.BUSY]) >= 3)
    (device / "gpu_busy_percent").unlink()
    assert "GPU 1 has no telemetry" in puppet.end()
    assert {sensor: set(values) for sensor, values in series(gpu.capture).items()} == {
        ("GPU 0", Metric.BUSY): {0.37},
        ("GPU 0", Metric.POWER): {151.5},
        ("GPU 0", Metric.TEMPERATURE_JUNCTION): {-5.5},
    }
    recorded = Recorded(gpu.capture)
    assert list(recorded.losses) == ["telemetry_reading_failed"]
    assert any("/sys/bus/pci/devices/0000:11:00.0" in note for note in recorded.trace.notes)
