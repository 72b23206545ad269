"""Whatever runs out, the store names it, uses its blocks again, and recovers by itself."""

import re
from pathlib import Path

import pytest

from support.store import count_of, dispatch_ids, raw_then_packed, up_to
from support.waiting import eventually
from wavespan.capture.packer import Packer
from wavespan.capture.spool import spools_in
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch

CAUSES = {
    "disk": ("disk_full", "No space left on device"),
    "file_size": ("file_size_limit", "File too large"),
    "descriptors": ("no_descriptor", "Too many open files"),
    "address_space": ("no_address_space", "Cannot allocate memory"),
    "health": ("capture_unwritable", "Input/output error"),
}


def resident_bytes(store):
    status = Path(f"/proc/{store.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) << 10


def write_until_kept(store, folder):
    """Gives the number of rows written."""
    [spool], written = spools_in(folder, recursive=False), []
    before = spool.listing().rows_ever
    eventually(lambda: written.append(store("write_here", 1)) or spool.listing().rows_ever > before)
    return len(written)


def await_refill(spool):
    """The store's thread readies blocks between any two heartbeats."""
    beats = set()
    eventually(lambda: beats.add(spool.status().heartbeat) or len(beats) > 2)


@pytest.mark.parametrize("what", CAUSES)
def test_a_loss_has_its_true_cause_and_ends_with_it(store, tmp_path, what):
    store("open", tmp_path, 0, 0)
    store("write_here", 1000)
    store("short_of", what)
    store("write_here", 100_000)
    lost = 101_000 - count_of(gather([tmp_path]))
    store("short_of", "nothing")
    retried = write_until_kept(store, tmp_path)
    store("write_here", 100_000)
    [warning] = store.end().splitlines()
    loss, reason = CAUSES[what]
    assert f"cannot grow {tmp_path}" in warning
    assert reason in warning
    for trace in raw_then_packed(tmp_path):
        assert trace.losses == {loss: lost + retried - 1}
        assert dispatch_ids(trace)[-100_001:] == up_to(201_000 + retried)[-100_001:]


@pytest.mark.parametrize("what", ["disk", "file_size", "descriptors", "address_space"])
def test_a_file_that_cannot_grow_loses_nothing_beside_a_packer(store, tmp_path, what):
    store("open", tmp_path, 0, 0)
    store("write_here", 10_000)
    packer, [spool] = Packer(tmp_path), spools_in(tmp_path, recursive=False)
    await_refill(spool)
    store("short_of", what)
    # The store learns of the shortage when it replaces a block, and 600 rows take one or two.
    for _ in range(2):
        store("write_here", 300)
        await_refill(spool)
        packer.step()
    store("write_here", 400)
    packer.step()
    for _ in range(99):
        store("write_here", 1000)
        packer.step()
    assert spool.status().limit_bytes > 0
    store("short_of", "nothing")
    assert store.end() == ""
    trace = gather([tmp_path])
    assert (dispatch_ids(trace), trace.losses) == (up_to(110_000), {})


def test_a_ring_that_cannot_grow_turns_in_what_it_has_and_says_so(store, tmp_path):
    store("open", tmp_path, 200 << 20, 0)
    store("short_of", "file_size")
    store("write_here", 200_000)
    assert "File too large" in store.end()
    trace = gather([tmp_path])
    kept = dispatch_ids(trace)
    assert kept == up_to(200_000)[-len(kept) :]
    assert len(kept) * 120 > 4.5 * 2**20
    assert trace.losses == {"ring_overwritten": 200_000 - len(kept)}
    assert "File too large" in trace.notes[0]


@pytest.mark.parametrize("recovers", [True, False])
def test_names_wait_for_room_and_are_counted_if_a_kill_comes_first(store, tmp_path, recovers):
    store("open", tmp_path, 0, 0)
    store("short_of", "descriptors")
    store("threads", 3, "handler")
    if recovers:
        store("short_of", "nothing")
        eventually(lambda: gather([tmp_path]).processes[0].catalogue.threads)
        store("threads", 1, "last")  # waits for the store's lock
    store.kill()
    for trace in raw_then_packed(tmp_path):
        found = (len(trace.processes[0].catalogue.threads), trace.losses)
        assert found == ((4, {}) if recovers else (0, {"catalogue_record_dropped": 3}))


def test_a_stuck_disk_holds_the_program_up_once(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("short_of", "speed")
    written = []
    eventually(lambda: written.append(store("write_here", 500)) or gather([tmp_path]).losses)
    store("write_here", 100_000)
    store("short_of", "nothing")
    total = 500 * len(written) + 100_000 + write_until_kept(store, tmp_path)
    trace = gather([tmp_path])
    assert trace.losses == {"capture_stalled": total - count_of(trace)}


@pytest.mark.parametrize("ring", [260 << 10, 32 << 20])
def test_idle_threads_leave_the_ring_to_those_that_work(store, tmp_path, ring):
    store("open", tmp_path, ring, 0)
    store("crowd", 600, 1)
    store("write", 1000, 1)
    trace = gather([tmp_path])
    assert dispatch_ids(trace)[-1000:] == up_to(1600)[-1000:]
    assert trace.losses == ({"ring_overwritten": 2200 - count_of(trace)} if ring < 2**20 else {})


def test_a_crowd_that_starts_at_once_loses_nothing_and_needs_little_memory(store, tmp_path):
    store("open", tmp_path, 0, 2 << 30)
    before = resident_bytes(store)
    store("crowd", 1600, 50)
    assert resident_bytes(store) - before < 64 << 20  # with the threads' own stacks
    trace = gather([tmp_path])
    assert (count_of(trace, Dispatch), count_of(trace), trace.losses) == (80_000, 81_600, {})
