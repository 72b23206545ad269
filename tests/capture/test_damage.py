"""Damage to a spool either changes nothing, or is counted. Death is no damage."""

import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

from support.store import count_of, dispatch_ids, raw_then_packed, up_to
from wavespan.capture.archive import Archive
from wavespan.capture.packer import Packer
from wavespan.capture.spool import spools_in
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.run import Loss

SEGMENT_BYTES = 4096 + 64 * 65536
TRIES = 60


def everything(trace):
    [process] = trace.processes
    events = {kind: [*process.batches(kind)] for kind in process.events}
    records = process.catalogue.records()
    if not process.catalogue.ending.orderly:  # nothing checks when its ring last turned
        records = [replace(each, end=0) if isinstance(each, Loss) else each for each in records]
    return events, records


def spoil(dice, path, end=None):
    """Changes a byte that is in use, more often near the start, where the states are."""
    data = bytearray(path.read_bytes())
    used = np.flatnonzero(np.frombuffer(data, np.uint8)[:end])
    near = used[: dice.choice((40, 200, None))]
    place = min(int(dice.choice(near)) + dice.randrange(4), (end or len(data)) - 1)
    how = dice.choice(("bit", "bit", "byte", "wipe", "cut"))
    if how == "bit":
        data[place] ^= 1 << dice.randrange(8)
    elif how == "byte":
        data[place] = dice.randrange(256)
    elif how == "wipe":
        data[place // 64 * 64 : place // 64 * 64 + 64] = bytes(64)
    else:
        del data[place:]
    path.write_bytes(data)
    return f"{how} at {place} of {path.name}"


@pytest.mark.parametrize("ring", [0, 260 << 10])
@pytest.mark.parametrize("ending", ["end", "kill"])
def test_no_damage_changes_the_result_in_silence(store, tmp_path, ring, ending):
    store("open", tmp_path / "sound", ring, 0)
    store("write_here", 2500)
    store("markers", 100, 20)
    store("pending", 3)
    store("lose", 3)
    getattr(store, ending)()
    sound = everything(gather([tmp_path / "sound"]))
    dice, noticed = random.Random(f"{ring} {ending}"), 0
    for attempt in range(TRIES):
        copy = shutil.copytree(tmp_path / "sound", tmp_path / str(attempt))
        [path] = copy.glob("*/" + dice.choice(("rows", "rows", "rows", "catalogue", "pending")))
        # The slots of a killed process have no checksum.
        damage = spoil(dice, path, 256 if (path.name, ending) == ("pending", "kill") else None)
        try:
            trace = gather([copy])
        except InputError as error:
            assert "pending is damaged" in str(error), damage
            continue
        if trace.losses.keys() & {"damaged_block", "catalogue_record_dropped"}:
            noticed += 1
            Packer(copy).finish()
            assert gather([copy]).losses == trace.losses, damage
        else:
            assert everything(trace) == sound, damage
        if path.name == "rows":
            assert set(dispatch_ids(trace)) <= set(up_to(2501)), damage
        shutil.rmtree(copy)
    assert noticed > TRIES / 4


@pytest.mark.parametrize("ring", [0, 64 << 20])
@pytest.mark.parametrize("size", [100_000, SEGMENT_BYTES, SEGMENT_BYTES + 70_000])
def test_the_rows_that_are_cut_off_are_counted(store, tmp_path, ring, size):
    store("open", tmp_path, ring, 0)
    store("write_here", 40_000)
    store.kill()
    [spool] = spools_in(tmp_path, recursive=False)
    blocks, places = spool.listing().blocks, spool.status().tally.places
    [last] = (block for block in blocks if not block.sealed)
    with (spool.folder / "rows").open("r+b") as rows:
        rows.truncate(size)
    # An open block's rows are known only to its own state.
    known = 40_000 - (last.rows if size <= last.place // 64 * SEGMENT_BYTES else 0)
    # Under load the collector prepares more places. Lost states of unknown use count as one row.
    last_sealed = max(block.place for block in blocks if block.sealed)
    known += last_sealed // 64 * SEGMENT_BYTES < size <= (places - 1) // 64 * SEGMENT_BYTES
    for trace in raw_then_packed(tmp_path):
        assert trace.losses == {"damaged_block": known - len(dispatch_ids(trace))}


def test_damage_is_listed_before_the_pruning_that_precedes_it(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("write", 400_000, 1)
    store.end()
    Packer(tmp_path).finish()
    [path] = tmp_path.iterdir()
    Packer(tmp_path, keep_bytes=path.stat().st_size - 1).finish()
    *_, (last, _) = Archive(path).advance()
    data = bytearray(path.read_bytes())
    data[last.offset + 100] ^= 1
    path.write_bytes(data)
    losses = gather([path]).processes[0].catalogue.losses.values()
    assert [loss.reason for loss in losses] == ["damaged_block", "pruned"]


def test_a_damaged_mark_does_not_bring_packed_rows_back(store, tmp_path):
    store("open", tmp_path, 0, 1 << 20)
    for _ in range(20):
        store("write_here", 1000)
        Packer(tmp_path).step()
    store.kill()
    [rows] = tmp_path.glob("*/rows")
    data = bytearray(rows.read_bytes())
    for place in range(64):
        data[place * 64 + 39] ^= 1
    rows.write_bytes(data)
    for trace in raw_then_packed(tmp_path):
        assert (dispatch_ids(trace), trace.losses) == (up_to(20_000), {})


def test_a_kill_between_the_two_counts_of_a_row_keeps_the_row(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("write_here", 10)
    store.kill()
    [rows] = tmp_path.glob("*/rows")
    data = bytearray(rows.read_bytes())
    assert data[8] == 10
    data[8] = 9
    rows.write_bytes(data)
    for trace in raw_then_packed(tmp_path):
        assert (dispatch_ids(trace), trace.losses) == (up_to(10), {})


@pytest.mark.parametrize("attempt", range(5))
def test_a_turning_ring_shows_no_damage_while_it_is_read_or_once_it_is_killed(
    store, tmp_path, attempt
):
    store("open", tmp_path, 1 << 20, 0)
    store("write", 20_000, 1)
    store.begin("write", 10**9, 3)
    for _ in range(attempt):
        assert set(gather([tmp_path]).losses) == {"ring_overwritten"}
    store.kill()
    trace = gather([tmp_path])
    assert set(trace.losses) == {"ring_overwritten"}
    # Each thread may have drawn an id that it never wrote.
    written = count_of(trace, Dispatch) + trace.losses["ring_overwritten"]
    assert abs(max(dispatch_ids(trace)) - written) <= 3
