"""Reads sets of files, on several cores where they are many and slow to read.

A helper is a new interpreter that calls `serve`. Unlike those of `multiprocessing`, it does not
run the caller's script again. It leaves its rows in a file that it inherits, and sends the rest.
"""

import contextlib
import io
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.registry import IMPORTERS, importer_named
from wavespan.schemas.errors import InputError
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import FileSet

_Outcome = FileSet | InputError

_SHARED_FORMATS = ("pytorch", "rocprof.v3_json", "rpd")
_BYTES_FOR_A_CORE = 64 << 20  # which take about as long to read as a helper takes to start
_GZIP_FACTOR = 15  # by which real traces expand
_MOST_CORES = 8  # each takes the memory of one reader
# It imports from where this process does, and never from the folder with the traces.
_PROGRAM = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"import {__name__} as tasks; tasks.serve()"
)


class ReadingTask(NamedTuple):
    """Files that belong together, and the name of their importer."""

    importer: str
    files: Sequence[InputFile]
    ranks: tuple[int, ...] = ()  # a hint that the others will be left out

    def run(self, spill: Spill) -> _Outcome:
        """What the files hold, or why they cannot be read."""
        module = importer_named(self.importer)
        try:
            if hasattr(module, "read_set"):
                hint = [self.ranks] * hasattr(module, "TAKES_RANKS")
                trace = module.read_set(self.files, spill, *hint)
            else:
                trace = module.read(self.files[0], spill)
            converted = hasattr(module, "is_converted") and module.is_converted(self.files[0])
        except InputError as error:
            return error
        paths = [file.path for file in self.files]
        return FileSet(paths, trace, list(IMPORTERS).index(self.importer), converted)


def _weight(task: ReadingTask) -> int:
    """About how many bytes a helper could take over."""
    with contextlib.suppress(OSError):  # reading reports it
        if task.importer in _SHARED_FORMATS:
            return sum(
                f.path.stat().st_size * (_GZIP_FACTOR if f.gzipped else 1) for f in task.files
            )
    return 0


def _shares(tasks: Sequence[ReadingTask]) -> list[list[int]]:
    """The places of each helper's tasks. Those that are left are this process's share."""
    weights = {place: weight for place, task in enumerate(tasks) if (weight := _weight(task))}
    # A worker of `batch` has told Arrow to use one core.
    cores = min(len(os.sched_getaffinity(0)), pa.cpu_count(), _MOST_CORES, len(weights))
    count = max(min(cores, sum(weights.values()) // _BYTES_FOR_A_CORE), 1)
    shares: list[list[int]] = [[] for _ in range(count)]
    loads = [0] * count
    for place in sorted(weights, key=weights.__getitem__, reverse=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(place)
        loads[lightest] += weights[place]
    return shares[1:]


class _OutcomePickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        return "spill" if isinstance(value, Spill) else None


class _OutcomeUnpickler(pickle.Unpickler):
    spill: Spill

    def persistent_load(self, _name: Any) -> Spill:
        return self.spill


def _outcomes(helper: "subprocess.Popen[bytes]", spill: Spill) -> Iterator[_Outcome]:
    assert helper.stdout
    data = helper.stdout.read()
    if helper.wait() == 0:
        unpickler = _OutcomeUnpickler(io.BytesIO(data))
        unpickler.spill = spill
        yield from unpickler.load()


def _started(tasks: Sequence[ReadingTask], stack: contextlib.ExitStack) -> Iterator[_Outcome]:
    """A helper's outcomes, which are waited for when they are asked for. None if it fails."""
    spill = Spill()
    try:
        helper = subprocess.Popen(
            [sys.executable, "-I", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[spill.fileno()],
        )
        stack.enter_context(helper)
        stack.callback(helper.kill)
        assert helper.stdin
        with helper.stdin:
            helper.stdin.write(pickle.dumps(sys.path) + pickle.dumps((spill.fileno(), tasks)))
    except OSError:
        return iter(())
    return _outcomes(helper, spill)


def run_tasks(tasks: Sequence[ReadingTask], spill: Spill) -> list[_Outcome]:
    """Each task's outcome. What a helper fails to do is done here, where any error then shows."""
    shares = _shares(tasks)
    given = {place for share in shares for place in share}
    with contextlib.ExitStack() as stack:
        helpers = [_started([tasks[place] for place in share], stack) for share in shares]
        done = {place: task.run(spill) for place, task in enumerate(tasks) if place not in given}
        for share, outcomes in zip(shares, helpers, strict=True):
            done.update(zip(share, outcomes, strict=False))
    return [done.get(place) or task.run(spill) for place, task in enumerate(tasks)]


def serve() -> None:
    """Be a helper."""
    descriptor, tasks = pickle.load(sys.stdin.buffer)
    spill = Spill(descriptor)
    _OutcomePickler(sys.stdout.buffer).dump([task.run(spill) for task in tasks])
