"""A server makes and ends things for ever. Beside a ring, what is kept of them is bounded."""

import json
import shutil
from collections import Counter

import pytest

from support.collector import tracing
from support.programs import code_object, library, program
from support.store import count_of, dispatch_ids, raw_then_packed
from wavespan.capture import workers
from wavespan.capture.follow import Follower
from wavespan.capture.packer import Packer
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker

MOST_ENTRIES = 1024


def churned(gpu, shape, count, ring=32 << 20, preloaded=()):
    variables = {
        **tracing(gpu, *preloaded),
        "WAVESPAN_TRACE": "kernel,hip,marker",
        "WAVESPAN_RING": ring,
    }
    gpu.run(program("churn"), code_object(), shape, count, VGPU_LOG=None, **variables)
    return gather([gpu.capture])


def dispatches(process):
    return [row for batch in process.batches(Dispatch) for row in batch.to_pylist()]


def test_kernels_after_a_burst_of_threads_are_all_kept(gpu):
    trace = churned(gpu, "after_burst", 1000)
    assert (count_of(trace, Dispatch), count_of(trace, Marker), trace.losses) == (1000, 1240, {})
    assert trace.notes == []


def test_ranges_that_outlive_their_kernels_are_pointed_out(gpu):
    trace = churned(gpu, "after_burst", 3000, ring=260 << 10)
    assert set(trace.losses) == {"ring_overwritten"}
    assert "show too few kernels" in trace.notes[0]


@pytest.mark.parametrize(
    ("shape", "table"),
    [("streams", "stream"), ("streams_of_threads", "stream"), ("queues", "queue")],
)
def test_late_streams_and_queues_take_the_numbers_of_ended_ones(gpu, shape, table):
    trace = churned(gpu, shape, 1200)
    [process] = trace.processes
    ids = [row[table] for row in sorted(dispatches(process), key=lambda row: row["launch"])]
    assert (len(ids), trace.losses) == (1200, {})
    assert ids[MOST_ENTRIES:] == ids[: 1200 - MOST_ENTRIES]
    assert len(set(ids) - {0}) == MOST_ENTRIES
    assert len(getattr(process.catalogue, f"{table}s")) <= MOST_ENTRIES + 1
    assert any(f"later {table}s have the numbers" in note for note in trace.notes)


@pytest.mark.parametrize(
    ("shape", "expected", "losses"),
    [
        ("streams_of_two_names", ["even", "odd"] * 600, {}),
        (
            "streams_of_own_names",
            [*map(str, range(MOST_ENTRIES)), *[""] * 176],
            {"stream_name_dropped": 176},
        ),
    ],
    ids=["shared", "own"],
)
def test_a_reused_number_never_shows_another_streams_name(gpu, shape, expected, losses):
    roctx = library("roctx_new", soname="librocprofiler-sdk-roctx.so.0")
    trace = churned(gpu, shape, 1200, preloaded=[roctx])
    [process] = trace.processes
    streams = process.catalogue.streams
    assert [streams[row["stream"]].label for row in dispatches(process)] == expected
    assert (trace.losses, len(streams) <= MOST_ENTRIES + 2) == (losses, True)


def test_kernels_of_ever_new_code_share_entries_and_keep_their_names(gpu):
    [process] = churned(gpu, "new_code", 1100).processes
    kernels = process.catalogue.kernels
    assert [kernels[row["kernel"]].symbol for row in dispatches(process)] == ["alpha", "beta"] * 550
    assert len(kernels) <= MOST_ENTRIES + 2
    assert len(process.catalogue.code_objects) <= MOST_ENTRIES


def test_kernels_in_flight_need_no_descriptor(gpu):
    trace = churned(gpu, "no_descriptors", 3000)
    assert (count_of(trace, Dispatch), trace.losses) == (3000, {})


def test_kernels_that_find_no_slot_are_counted_under_the_true_cause(gpu):
    losses = churned(gpu, "no_file_size", 3000).losses
    assert losses.keys() - {"ring_overwritten", "catalogue_record_dropped"} == {"file_size_limit"}


def test_a_forked_worker_takes_little_disk_whatever_its_parent_did(gpu):
    trace = churned(gpu, "workers", 10)
    forked = [process for process in trace.processes if process.catalogue.is_forked_worker]
    rows = [row for each in forked for batch in each.batches(Marker) for row in batch.to_pylist()]
    assert Counter((row["text"], row["unfinished"]) for row in rows) == {
        ("load", 0): 5,
        ("load", 1): 5,
    }
    for process in forked:
        files = gpu.capture.glob(f"*-{process.catalogue.process.pid}-*.spool/*")
        assert 0 < sum(file.stat().st_size for file in files) < 48 << 10


def test_threads_of_one_name_add_nothing_to_the_catalogue_and_keep_the_name(store, tmp_path):
    store("open", tmp_path, 32 << 20, 0)
    store("threads", 1100, "handler")
    follower, [catalogue] = Follower(tmp_path), tmp_path.glob("*/catalogue")
    follower.poll()
    size = catalogue.stat().st_size
    for _ in range(3):
        store("threads", 5000, "handler")
        assert len(follower.poll().processes[0].catalogue.threads) == MOST_ENTRIES + 5000
    assert catalogue.stat().st_size == size
    store("threads", 1, "another")
    store.end()
    for trace in raw_then_packed(tmp_path):
        [process] = trace.processes
        names = [process.catalogue.threads[row["thread"]].name for row in dispatches(process)]
        assert (names, trace.losses) == (["handler"] * 16_100 + ["another"], {})
        assert process.catalogue.properties == {}


def test_threads_with_too_many_names_keep_their_ids(store, tmp_path):
    store("open", tmp_path, 32 << 20, 0)
    store("threads", 3000, "*")
    trace = gather([tmp_path])
    [process] = trace.processes
    names = [process.catalogue.threads[row["thread"]].name for row in dispatches(process)]
    assert names == [*map(str, range(1, 2049)), *[""] * 952]
    assert trace.losses == {"thread_name_dropped": 952}


def test_a_trace_lists_a_bounded_number_of_threads(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("threads", 67_000, "handler")
    trace = gather([tmp_path])
    assert (count_of(trace), trace.losses) == (67_000, {"thread_name_dropped": 67_000 - 66_560})


def test_old_workers_go_and_a_follower_counts_those_that_it_missed(store, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_MOST_WORKERS", 8)
    store("open", tmp_path, 1 << 20, 0)
    packer, follower = Packer(tmp_path, run_id="run"), Follower(tmp_path)
    given, losses = [], {}

    def poll():
        for process in (trace := follower.poll()).processes:
            lost = {loss.reason: loss.count for loss in process.catalogue.losses.values()}
            assert Counter(lost) >= losses.get(process.catalogue.key, Counter())
            losses[process.catalogue.key] = Counter(lost)
        given.extend(dispatch_ids(trace))

    for index in range(60):
        store("worker", 10)
        if index % 2:
            packer.step()
        if not 20 <= index < 45:  # the receiver is down
            poll()
        if index == 30:
            follower = Follower(tmp_path, json.loads(json.dumps(follower.position)))
        assert len(list(tmp_path.iterdir())) <= 8 + 3
    store.end()
    packer.finish()
    poll()
    missed = 600 - len(given)
    assert (len(set(given)), 150 <= missed < 250) == (len(given), True)
    assert sum(losses.values(), Counter()) == {"ring_overwritten": missed, "stray_range_pop": 60}
    assert len(follower.position) <= 8 + 2
    assert sorted(packer.finished) == sorted(tmp_path.iterdir())
    trace = gather([tmp_path])
    kept = sorted(dispatch_ids(trace))
    assert kept == list(range(601 - len(kept), 601))
    assert trace.losses == {"ring_overwritten": 600 - len(kept), "stray_range_pop": 60}


def test_a_follower_ends_a_process_whose_capture_is_gone(store, tmp_path):
    store("open", tmp_path, 1 << 20, 0)
    follower = Follower(tmp_path)
    [live] = follower.poll().processes
    store.end()
    shutil.rmtree(next(tmp_path.iterdir()))
    [ended] = follower.poll().processes
    assert (ended.catalogue.key, ended.catalogue.ending.orderly) == (live.catalogue.key, 0)
    assert (follower.poll().processes, follower.position) == ([], {})


def test_without_a_ring_all_workers_stay(store, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_MOST_WORKERS", 2)
    store("open", tmp_path, 0, 0)
    for _ in range(5):
        store("worker", 10)
    Packer(tmp_path, run_id="run").finish()
    assert count_of(gather([tmp_path])) == 50
