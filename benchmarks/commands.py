"""What a user waits for: start-up, and parallel batch jobs. These are wall times."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import inputs
from harness import WAVESPAN, Figure, Setting, interleaved, usage_of

_RUNS = 16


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
    halves = (root / "first", root / "second")
    database = inputs.rocpd(setting.scaled(1_000_000), setting.folder / "results.db")
    for number in range(_RUNS):
        (folder := halves[number % 2] / f"run-{number}").mkdir(parents=True)
        shutil.copy(database, folder)  # links to one file would count as one run

    def seconds(jobs: int, *folders: Path) -> float:
        def batch(folder: Path) -> float:
            command = ("batch", folder, "-o", output / folder.name, "--jobs", jobs)
            return usage_of(WAVESPAN, *command).wall_seconds

        with ThreadPoolExecutor() as pool:
            longest = max(pool.map(batch, folders))
        if len(list(output.rglob("*.pftrace"))) != _RUNS:
            raise RuntimeError("`batch` did not convert every run")
        shutil.rmtree(output)
        return longest

    measures = {
        "one": partial(seconds, 1, root),
        "two": partial(seconds, 2, root),
        "apart": partial(seconds, 1, *halves),  # all that this machine's second core can give
    }
    taken = interleaved(measures, setting.scaled(5, least=3))
    yield Figure("`batch` of 16 databases on one worker", taken["one"], "s")
    yield Figure("... two workers against one", taken["one"] / taken["two"], "x", at_least=1.7)
    yield Figure("... two separate batches, of half each", taken["one"] / taken["apart"], "x")
