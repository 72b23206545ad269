"""Large inputs, made by repeating real runs. They flatter compressors: take no sizes from them.

python benchmarks/inputs.py capture|rocpd DISPATCHES OUTPUT
"""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import scale_rocpd
from harness import UnavailableError
from support import corpus
from wavespan.exporters import wspan
from wavespan.exporters.options import ExportOptions
from wavespan.pipeline import gather
from wavespan.schemas.arrow import column, with_column
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.trace import Events, Request, Trace, Window

LLM_RUNS = ("rocprofv3-csv/gemma4-r9700", "rocprofv3-csv/qwen35-9b-r9700")
ROCPD_RUN = "rocpd/llm-prefill-rx9070xt"
_GAP_NS = 10_000
_MOST_NOISE_NS = 250


def real_run(name: str) -> Path:
    """A run of the corpus."""
    runs = corpus.found_runs()
    if name not in runs:
        raise UnavailableError(f"it needs the corpus's {name}")
    return Path(runs[name].path)


def _repeats(pattern: pa.RecordBatch, period_ns: int, total: int) -> Iterator[pa.RecordBatch]:
    random = np.random.default_rng(1)
    start, end = column(pattern, "start"), column(pattern, "end")
    for number, done in enumerate(range(0, total, pattern.num_rows)):
        trimmed = np.minimum(random.integers(0, _MOST_NOISE_NS, len(end)), end - start)
        batch = with_column(pattern, "start", start + number * period_ns)
        batch = with_column(batch, "end", end - trimmed + number * period_ns)
        for name in ("id", "correlation"):
            ids = column(pattern, name)
            batch = with_column(batch, name, ids + number * ids.max())
        yield batch.slice(0, total - done)


def capture(dispatches: int, path: Path) -> Path:
    """Write a .wspan file with that many dispatches of a language model."""
    (process,) = gather([real_run(LLM_RUNS[0])]).processes
    pattern = pa.concat_batches(list(process.batches(Dispatch)))
    first = int(column(pattern, "start").min())
    period_ns = int(column(pattern, "end").max()) - first + _GAP_NS
    window = Window(first, first + -(-dispatches // pattern.num_rows) * period_ns)

    def read(_: Request) -> Iterator[pa.RecordBatch]:
        return _repeats(pattern, period_ns, dispatches)

    repeated = dataclasses.replace(process, events={Dispatch: Events(read, dispatches, window)})
    wspan.export(Trace([repeated]), path, ExportOptions())
    return path


def rocpd(dispatches: int, path: Path) -> Path:
    """Write a rocpd database with that many dispatches of a language model."""
    scale_rocpd.write(next(real_run(ROCPD_RUN).glob("*.db")), path, dispatches)
    return path


if __name__ == "__main__":
    {"capture": capture, "rocpd": rocpd}[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
