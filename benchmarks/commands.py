"""What a user waits for: start-up, and parallel batch jobs. These are wall times."""

import shutil
import subprocess
import time
from collections.abc import Iterator

import inputs
from harness import WAVESPAN, Figure, Setting, interleaved, usage_of


def bench_start_up(setting: Setting) -> Iterator[Figure]:
    def delay_of_record() -> float:
        command = [str(WAVESPAN), "record", "-o", str(setting.folder), "--", "date", "+%s.%N"]
        began = time.time()
        return float(subprocess.run(command, capture_output=True, check=True).stdout) - began

    taken = interleaved(
        {"help": lambda: usage_of(WAVESPAN, "--help").wall_seconds, "record": delay_of_record},
        setting.scaled(21, least=3),
    )
    yield Figure("`wavespan --help`", taken["help"], "s", at_most=0.2)
    yield Figure("`record`'s delay before the program starts", taken["record"], "s", at_most=0.2)


def bench_batch(setting: Setting) -> Iterator[Figure]:
    root, output = setting.folder / "runs", setting.folder / "converted"
    for number in range(16):
        (folder := root / f"run-{number}").mkdir(parents=True)
        inputs.rocpd(setting.scaled(300_000) + number, folder / "results.db")

    def seconds(jobs: int) -> float:
        usage = usage_of(WAVESPAN, "batch", root, "-o", output, "--jobs", jobs)
        shutil.rmtree(output)
        return usage.wall_seconds

    taken = interleaved({"one": lambda: seconds(1), "two": lambda: seconds(2)}, 3)
    speed_up = taken["one"] / taken["two"]
    yield Figure("`batch` of 16 databases: two workers against one", speed_up, "x", at_least=1.7)
