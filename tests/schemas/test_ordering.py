"""Any input comes out in start order, and little of it is held at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wavespan.schemas.arrow import column, make_batch
from wavespan.schemas.builder import ProcessBuilder
from wavespan.schemas.records.derived import Busy
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.identity import Process
from wavespan.schemas.streams import ordering
from wavespan.schemas.streams.ordering import Chunk, in_start_order, window_of
from wavespan.schemas.trace import Window

spans = st.tuples(st.integers(1, 30), st.integers(0, 5)).map(lambda s: (s[0], s[0] + s[1]))


def chunk_of(pairs):
    starts, ends = zip(*pairs, strict=True)
    batch = make_batch(Busy, len(pairs), {"start": starts, "end": ends})
    return Chunk(window_of(batch), len(pairs), lambda _: batch)


def pairs_in(batches):
    return [(row["start"], row["end"]) for batch in batches for row in batch.to_pylist()]


@given(st.lists(st.lists(spans, min_size=1, max_size=9), max_size=12))
def test_enclosing_spans_come_first(chunks):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ordering, "BATCH_ROWS", 4)
        merged = pairs_in(in_start_order(map(chunk_of, chunks)))
    assert merged == sorted(
        (pair for chunk in chunks for pair in chunk), key=lambda s: (s[0], -s[1])
    )


@pytest.mark.parametrize("highest_start", [1, 10**9])
def test_chunks_that_all_overlap_are_merged_through_the_disk(monkeypatch, highest_start):
    for name, rows in (("BATCH_ROWS", 64), ("_HELD_ROWS", 512), ("_PIECE_ROWS", 8)):
        monkeypatch.setattr(ordering, name, rows)
    starts = np.random.default_rng(1).integers(1, highest_start + 1, (100, 100))
    starts[:, 0] = 1
    chunks = [chunk_of([(start, start + 1) for start in row]) for row in starts.tolist()]
    largest, merge = 0, ordering._merged

    def measured(batches):
        nonlocal largest
        largest = max(largest, sum(batch.num_rows for batch in batches))
        return merge(batches)

    monkeypatch.setattr(ordering, "_merged", measured)
    assert [start for start, _ in pairs_in(in_start_order(chunks))] == sorted(starts.flat)
    assert largest <= 512 + 100


def test_the_builder_counts_what_cannot_be_true():
    builder = ProcessBuilder(Process())
    for start, end, grid in (
        (9, 12, 1),
        (5, 4, 1),
        (0, 4, 1),
        (1, 2**61, 1),
        (1, 2, -1),
        (3, 4, 1),
    ):
        builder.append(Dispatch(start=start, end=end, grid_x=grid))
    process = builder.finish()
    assert pairs_in(process.batches(Dispatch, ["start"])) == [(3, 4), (9, 12)]
    losses = {loss.reason: loss.count for loss in process.catalogue.losses.values()}
    assert losses == {"impossible_time": 3, "impossible_value": 1}


def test_a_window_skips_chunks_outside_it():
    builder = ProcessBuilder(Process())
    starts = np.arange(1, 300_001)
    builder.add(Dispatch, len(starts), start=starts, end=starts + 1)
    batches = builder.finish().batches(Dispatch, ["start"], Window(299_000, 299_500))
    read = np.concatenate([column(batch, "start") for batch in batches])
    assert read[0] <= 299_000 < 299_500 <= read[-1]
    assert len(read) <= ordering.BATCH_ROWS
