"""Packing, following and pruning a capture while it is written."""

import json

import pytest

from support.cli import wavespan
from support.store import dispatch_ids, up_to
from wavespan.capture.follow import Follower
from wavespan.capture.packer import Packer
from wavespan.capture.packing import Packing
from wavespan.capture.spool import Spool
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Unfinished


def test_two_packers_free_blocks_and_a_reader_sees_each_row_once(store, tmp_path):
    store("open", tmp_path, 0, 0)
    packers = [Packer(tmp_path), Packer(tmp_path)]
    for step in range(1, 13):
        store("write", 25_000, 2)
        packers[step % 2].step()
    assert dispatch_ids(gather([tmp_path])) == up_to(600_000)
    [rows] = tmp_path.glob("*/rows")
    assert rows.stat().st_size < 600_000 * 120 / 2
    store.end()
    for packer in packers:
        packer.finish()
        assert packer.finished == list(tmp_path.iterdir())
    trace = gather([tmp_path])
    assert (dispatch_ids(trace), trace.losses) == (up_to(600_000), {})


def test_the_blocks_are_listed_again_only_once_another_is_sealed(store, tmp_path, monkeypatch):
    store("open", tmp_path, 0, 0)
    store("write", 1000, 1)
    packer, listing, listed = Packer(tmp_path), Spool.listing, []
    monkeypatch.setattr(Spool, "listing", lambda spool: listed.append(spool) or listing(spool))
    packer.step()
    packer.step()
    assert (len(listed), list(tmp_path.glob("*.wspan"))) == (1, [])
    store("write", 100_000, 1)
    packer.step()
    assert len(listed) == 2 and list(tmp_path.glob("*.wspan"))


def test_new_frames_between_seals_do_not_undo_pruning(store, tmp_path, monkeypatch):
    store("open", tmp_path, 0, 0)
    store("write", 400_000, 1)
    packer = Packer(tmp_path)
    packer.step()
    [path] = tmp_path.glob("*.wspan")
    whole = path.stat().st_size
    Packer(tmp_path, keep_bytes=whole - 1).step()
    pruned = path.read_bytes()
    monkeypatch.setattr(Packing, "_has_new_frames", lambda _packing: True)
    packer.step()
    assert len(pruned) <= path.stat().st_size < whole and path.read_bytes().startswith(pruned)


def test_new_frames_between_seals_keep_what_another_packer_added(store, tmp_path, monkeypatch):
    store("open", tmp_path, 0, 0)
    store("write", 100_000, 1)
    packer = Packer(tmp_path)
    packer.step()
    status = Spool.status
    with monkeypatch.context() as short:  # the disk is full for a moment, so all is due
        short.setattr(Spool, "status", lambda spool: status(spool)._replace(limit_bytes=1))
        Packer(tmp_path).step()
    monkeypatch.setattr(Packing, "_has_new_frames", lambda _packing: True)
    packer.step()
    store.end()
    packer.finish()
    trace = gather([tmp_path])
    assert (trace.losses, dispatch_ids(trace)) == ({}, up_to(100_000))


class DeathError(Exception):
    pass


@pytest.mark.parametrize("moment", ["mark_packed", "remove"])
def test_a_packer_can_die_between_any_two_steps(store, tmp_path, monkeypatch, moment):
    store("open", tmp_path, 0, 0)
    store("write", 100_000, 1)
    store("pending", 2)
    store.kill()

    def die(*_):
        raise DeathError

    with monkeypatch.context() as patch, pytest.raises(DeathError):
        patch.setattr(Spool, moment, die)
        Packer(tmp_path).step()
    [archive] = tmp_path.glob("*.wspan")
    whole = archive.read_bytes()
    for cut in (0, 10, 200):
        archive.write_bytes(whole[: len(whole) - cut])
        trace = gather([tmp_path])
        assert (dispatch_ids(trace), trace.losses) == (up_to(100_001), {})
    Packer(tmp_path).finish()
    trace = gather([archive])
    assert (dispatch_ids(trace), trace.losses) == (up_to(100_001), {})
    assert dispatch_ids(trace, Unfinished) == [100_002]


def test_a_follower_gives_each_row_once_across_packing_and_restarts(store, tmp_path):
    store("open", tmp_path, 0, 0)
    packer, follower, seen = Packer(tmp_path), Follower(tmp_path), []
    for step, count in enumerate([3, 40_000, 7, 50_000, 1, 200_000]):
        store("write", count, 2)
        if step % 2:
            packer.step()
            follower = Follower(tmp_path, json.loads(json.dumps(follower.position)))
        trace = follower.poll()
        assert trace.processes[0].catalogue.ending is None
        seen += dispatch_ids(trace)
    assert not follower.caught_up
    store("pending", 2)
    store.kill()
    packer.finish()
    last = follower.poll()
    assert sorted(seen + dispatch_ids(last)) == up_to(580_023)
    assert (dispatch_ids(last, Unfinished), last.losses) == ([580_024], {})
    assert last.processes[0].catalogue.ending
    assert not follower.poll().processes


def test_a_follower_counts_only_what_the_ring_took_before_it_came(store, tmp_path):
    store("open", tmp_path, 1 << 20, 0)
    follower, seen = Follower(tmp_path), 0
    for _ in range(20):
        store("write", 1000, 1)
        trace = follower.poll()
        seen += len(dispatch_ids(trace))
    assert (seen, trace.losses) == (20_000, {})
    store("write", 50_000, 1)
    store.end()
    Packer(tmp_path).finish()
    trace = follower.poll()
    assert trace.losses == {"ring_overwritten": 70_000 - seen - len(dispatch_ids(trace))}


def test_pruning_keeps_the_newest_and_counts_the_rest(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("write", 10, 1)
    store("close")
    Packer(tmp_path).finish()
    [oldest] = tmp_path.iterdir()
    store("open", tmp_path, 0, 0)
    keep = 9000
    packer = Packer(tmp_path, keep_bytes=keep)
    for _ in range(12):
        store("write", 100_000, 1)
        before_pruning = gather([tmp_path])
        packer.finish()
        assert sum(path.stat().st_size for path in tmp_path.glob("*.wspan")) <= keep
    assert dispatch_ids(before_pruning)[-1] == 1_200_010
    store.end()
    packer.finish()
    assert packer.deleted == [oldest]
    trace = gather([tmp_path])
    kept = dispatch_ids(trace)
    assert kept == up_to(1_200_010)[-len(kept) :]
    assert (trace.losses, trace.notes) == ({"pruned": 1_200_000 - len(kept)}, [])
    follower = Follower(tmp_path)
    while not (followed := follower.poll()).processes[0].catalogue.ending:
        pass
    assert followed.losses == trace.losses


def test_a_newer_collectors_records_are_refused_and_left_whole(store, tmp_path, monkeypatch):
    store("open", tmp_path, 0, 0)
    store("write", 1000, 1)
    store.kill()
    with monkeypatch.context() as older:
        older.setattr("wavespan.capture.spool.EVENT_KINDS", ())
        assert "Upgrade wavespan" in wavespan("pack", tmp_path, status=2).stderr
    wavespan("pack", tmp_path)
    trace = gather([tmp_path])
    assert (dispatch_ids(trace), trace.losses) == (up_to(1000), {})
