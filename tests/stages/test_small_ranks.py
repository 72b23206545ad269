"""The shortcuts for a small process give the answers that the general way does."""

import dataclasses

import numpy as np
import pytest

from support.sketches import Sketch, trace_of
from wavespan.analysis.summary import Summary, summarise
from wavespan.capture import assembly
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.wspan import export
from wavespan.pipeline import read
from wavespan.schemas.arrow import column
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.run import Clock
from wavespan.schemas.streams import keyed_table
from wavespan.schemas.wspan import batches
from wavespan.stages.select.selection import Selection

S = 10**9
FIELDS = ["start", "end", "launch", "kernel", "queue", "grid_x"]


def write_rank(folder, rank, grids=(64, 128), name="k"):
    """Each rank has its own host and clock. The first kernel has no launch."""
    began, host = (rank + 1) * 100 * S, f"node{rank}"
    sketch = Sketch(host=host, boot_id=host, rank=rank, pid=1, source="wavespan")
    sketch.catalogue.add(Clock(began, 1_790_000_000 * S))
    sketch.range(began + 1, began + 9000, "step")
    shape = {"grid_y": 1, "grid_z": 1, "workgroup_x": 64, "workgroup_y": 1, "workgroup_z": 1}
    for number, grid in enumerate(grids):
        start = began + 1000 * (number + 1)
        launch = start - 500 if number else 0
        sketch.kernel(start, start + 100, name, launch=launch, thread=1, grid_x=grid, **shape)
    export(trace_of(sketch), folder / f"{rank}.wspan", ExportOptions())


@pytest.fixture
def job(tmp_path):
    for rank, grids in enumerate([(64, 128), (64, 128), (64, 256, 64), (64, 128)]):
        write_rank(tmp_path, rank, grids)
    write_rank(tmp_path, 4, name="other")
    return tmp_path


@pytest.mark.parametrize("selection", [Selection(), Selection(from_ns=1500)])
def test_columns_are_those_of_the_batches_after_every_stage(job, selection):
    for process in read([job], selection).processes:
        (batch,), (columns,) = process.batches(Dispatch), process.columns(Dispatch, FIELDS)
        for name in FIELDS:
            assert columns[name].tolist() == column(batch, name).tolist()
            assert columns[name].dtype.char == column(batch, name).dtype.char


def test_a_stage_that_changes_the_events_drops_the_quicker_way(job):
    events = read([job]).processes[1].events[Dispatch]
    assert events.at_once
    assert not dataclasses.replace(events, rows=1).at_once
    assert not events.mapped(lambda batch: batch).at_once


def test_a_summary_is_the_same_without_the_quicker_way(job, monkeypatch):
    quick = summarise(read([job]))
    monkeypatch.setattr(assembly, "FEW_ROWS", 0)
    assert summarise(read([job])) == quick


def test_a_block_whose_rows_are_out_of_order_is_sorted(tmp_path, monkeypatch):
    write_rank(tmp_path, 0, (64, 128, 256))
    (process,) = read([tmp_path]).processes
    expected = {kind: next(process.batches(kind)).to_pylist() for kind in (Dispatch, Marker)}
    load = assembly.EventBlock.load

    def backwards(block, names=None):
        batch = batches.batch_in(load(block, names))
        return batches.table_of(block.layout.kind, batch.take(np.arange(len(batch))[::-1]))

    monkeypatch.setattr(assembly.EventBlock, "load", backwards)
    (process,) = read([tmp_path]).processes
    assert {kind: next(process.batches(kind)).to_pylist() for kind in expected} == expected


def test_ranks_that_open_alike_and_unlike_count_for_their_own_launches(job):
    rows = Summary(read([job]), ["kernels"], by_grid=True).figures["kernels"]
    calls = {(row["name"], row["grid"][0]): row["calls"] for row in rows}
    own = {("k", 64): 5, ("k", 128): 3, ("k", 256): 1}
    assert calls == own | {("other", 64): 1, ("other", 128): 1}


@pytest.mark.parametrize("exact", [True, False])
def test_a_few_keys_are_looked_up_as_many_are(exact, monkeypatch):
    table = keyed_table.KeyedTable([(np.array([30, 10, 20]), {"value": np.array([3, 1, 2])})])
    answers = []
    for few in (100, 0):
        monkeypatch.setattr(keyed_table, "_FEW_KEYS", few)
        found, values = table.lookup(np.array([35, 5, 10, 25, 30]), exact)
        answers.append((found.tolist(), values["value"].tolist()))
    assert answers[0] == answers[1]
    assert answers[0][1] == ([0, 0, 1, 0, 3] if exact else [3, 0, 1, 2, 3])
