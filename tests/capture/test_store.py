"""What the collector's store writes is read back whole, before and after packing."""

import shutil

import pytest

from support.store import Store, dispatch_ids, raw_then_packed, up_to
from wavespan.capture.packer import Packer
from wavespan.pipeline import gather
from wavespan.schemas.fields import row_size
from wavespan.schemas.records.gpu import Dispatch, Unfinished
from wavespan.schemas.records.host import Marker


def markers(trace):
    return [row for batch in trace.processes[0].batches(Marker) for row in batch.to_pylist()]


def test_rows_of_many_threads_come_back_once_and_in_order(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("write", 20_000, 8)
    assert store.end() == ""
    for trace in raw_then_packed(tmp_path):
        assert dispatch_ids(trace) == up_to(160_000)
        catalogue = trace.processes[0].catalogue
        assert (trace.losses, trace.notes, catalogue.ending.orderly) == ({}, [], 1)
        assert catalogue.kernels[1].symbol == "the_kernel"
        assert len(catalogue.clocks) == 1


def test_a_killed_process_leaves_rows_pending_work_and_losses(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("write", 1000, 1)
    store("pending", 4)
    store("lose", 3)
    assert dispatch_ids(gather([tmp_path]), Unfinished) == [1002, 1003, 1004]
    store.kill()
    for trace in raw_then_packed(tmp_path):
        ending = trace.processes[0].catalogue.ending
        assert dispatch_ids(trace) == up_to(1001)
        assert dispatch_ids(trace, Unfinished) == [1002, 1003, 1004]
        [marker] = markers(trace)
        assert (marker["text"], marker["unfinished"]) == ("still open", 1)
        assert (marker["end"], ending.orderly) == (ending.time, 0)
        assert trace.losses == {"stray_range_pop": 3}
        assert "last 10 ms" in trace.notes[0]


def test_texts_are_any_bytes_and_overlong_ones_are_counted(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("markers", 3000, 20)
    store("markers", 1, 100_000)
    store.end()
    for trace in raw_then_packed(tmp_path):
        expected = [f"\\xff{n}" + "." * 20 for n in up_to(3000)] + ["\\xff1" + "." * 16382]
        assert sorted(row["text"] for row in markers(trace)) == sorted(expected)
        assert trace.losses == {"text_shortened": 1}


def test_a_ring_keeps_the_newest_within_its_size(store, tmp_path):
    store("open", tmp_path, 2 << 20, 0)
    store("write", 1_000_000, 1)
    Packer(tmp_path).step()
    assert sum(path.stat().st_size for path in tmp_path.glob("*/rows")) <= 2 << 20
    assert not list(tmp_path.glob("*.wspan"))
    store.end()
    for trace in raw_then_packed(tmp_path):
        kept = dispatch_ids(trace)
        assert kept == up_to(1_000_000)[-len(kept) :]
        assert len(kept) * row_size(Dispatch) > 1.4 * 2**20
        assert trace.losses == {"ring_overwritten": 1_000_000 - len(kept)}
        assert trace.processes[0].catalogue.kernels[1].symbol == "the_kernel"


def test_snapshots_of_a_turning_ring_hold_only_whole_rows(store, tmp_path):
    store("open", tmp_path, 1 << 20, 0)
    store("write", 20_000, 1)
    store.begin("write", 10**9, 1)
    for _ in range(5):
        ids = dispatch_ids(gather([tmp_path]))
        assert ids == sorted(set(ids))


def test_a_full_buffer_drops_the_newest_until_a_packer_makes_room(store, tmp_path):
    store("open", tmp_path, 0, 1 << 20)
    store("write", 1_000_000, 1)
    kept = len(dispatch_ids(gather([tmp_path])))
    Packer(tmp_path).step()
    written = 1_000_000
    while dispatch_ids(gather([tmp_path]))[-1] == kept:
        store("write", 1, 1)
        written += 1
    store.end()
    for trace in raw_then_packed(tmp_path):
        ids = dispatch_ids(trace)
        assert ids[:kept] == up_to(kept)
        assert trace.losses == {"buffer_full": written - len(ids)}


def test_deleting_the_capture_is_one_warning(store, tmp_path):
    store("open", tmp_path / "run", 0, 0)
    shutil.rmtree(tmp_path / "run")
    store("write", 100_000, 2)
    [warning] = store.end().splitlines()
    assert str(tmp_path / "run") in warning
    assert "was deleted" in warning


def test_an_unwritable_folder_is_refused_with_the_reason(store, tmp_path):
    (tmp_path / "file").touch()
    store.begin("open", tmp_path / "file" / "run", 0, 0)
    assert store.answer() == "failed"
    store("write", 10, 1)
    assert "Not a directory" in store.end()


def test_a_forked_child_changes_nothing(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("write", 10, 1)
    store("fork")
    store("write", 10, 1)
    trace = gather([tmp_path])
    assert (dispatch_ids(trace), trace.losses) == (up_to(20), {})
    assert "snapshot" in trace.notes[0]


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_captures_open_and_close_under_writing_threads(sanitizer, tmp_path):
    store = Store(sanitizer)
    store("reopen", 10, tmp_path / "many")
    store("open", tmp_path / "one", 1 << 20, 0)
    store("write", 10_000, 4)
    assert store.end() == ""
    trace = gather([tmp_path / "many"])
    ids = dispatch_ids(trace)
    assert (len(trace.processes), len(ids)) == (10, len(set(ids)))
    trace = gather([tmp_path / "one"])
    assert len(dispatch_ids(trace)) + sum(trace.losses.values()) == 40_000


def test_a_file_that_takes_our_descriptor_as_the_capture_grows_is_left_alone(store, tmp_path):
    store("open", tmp_path / "capture", 0, 0)
    store("reuse", tmp_path / "own")
    assert (tmp_path / "own").stat().st_size == 0
    assert dispatch_ids(gather([tmp_path / "capture"])) == up_to(20_000)
