"""The device services together: off, paused, attached, forked and under sanitizers."""

from pathlib import Path

import pytest

from support.devices import COPIES, HELD_AT_START, DevicePuppet, Recorded
from support.gpu import VirtualGpu
from support.puppet import attach, detach, ended
from wavespan.schemas.records.driver import KfdEvent, Telemetry
from wavespan.schemas.records.gpu import Copy
from wavespan.schemas.records.memory import Allocation, Scratch

DEVICES = "--trace=copy,allocation,scratch,kfd,telemetry"
KINDS = (Copy, Allocation, Scratch, KfdEvent, Telemetry)
WATCHERS = {"wavespan-kfd", "wavespan-sensor"}


def watchers(puppet):
    names = Path(f"/proc/{puppet.pid}/task").glob("*/comm")
    return WATCHERS & {name.read_text().strip() for name in names}


def work(puppet, scratch_bytes=64):
    """Return how many of the driver's lines had a reader."""
    for order in ("copies", "allocate 0 5000", f"scratch 0 {scratch_bytes}"):
        puppet.do(order)
    return puppet.do("fault")


def test_what_is_off_has_no_thread_no_stream_and_no_record(gpu):
    puppet = DevicePuppet.recorded(gpu, "--trace=kernel")
    assert work(puppet) == 0
    assert not watchers(puppet)
    puppet.end()
    recorded = Recorded(gpu.capture)
    assert not any(recorded[kind] for kind in KINDS)
    assert not gpu.truth("sensor")


def test_nothing_is_recorded_or_lost_while_paused(gpu):
    puppet = DevicePuppet.recorded(gpu, DEVICES, "--paused")
    assert work(puppet) == 4
    puppet.driver_says("9 1 -7 5a10 0\n8 1 -7 @a(5a10) U\n")
    puppet.end()
    recorded = Recorded(gpu.capture)
    assert not any(recorded[kind] for kind in KINDS)
    assert recorded.losses == {}


@pytest.mark.every_rocm
def test_each_attach_has_its_own_events_and_the_whole_runs_totals(gpu, tmp_path):
    puppet = DevicePuppet.recorded(gpu, "--dormant")
    assert work(puppet, 16) == 0
    for name, scratch_bytes in (("first", 32), ("second", 64)):
        attacher = attach(gpu, puppet.pid, tmp_path / name, DEVICES)
        assert watchers(puppet) == WATCHERS
        assert work(puppet, scratch_bytes) == 4
        # The child keeps only the virtual driver's own ends of the two streams.
        assert puppet.do("fork") <= puppet.do("sockets") - 2
        detach(attacher)
        assert work(puppet, 16) == 0
    assert puppet.end() == ""
    scratch = [row["bytes"] for row in gpu.truth("scratch")]
    for name, allocations, held in (("first", 2, scratch[1]), ("second", 4, scratch[2])):
        recorded = Recorded(tmp_path / name)
        assert [copy.bytes for copy in recorded[Copy]] == [*COPIES]
        assert [row.in_use for row in recorded[Allocation]] == [HELD_AT_START + allocations * 5000]
        # ROCm 6.0 reports no scratch, and 7 also the freeing of the outgrown block.
        totals = [] if gpu.release < "6.1" else [held] if gpu.release < "7" else [held, 0]
        assert [row.in_use for row in recorded[Scratch]] == totals
        assert len(recorded[KfdEvent]) == 2
        assert len({(row.agent, row.metric) for row in recorded[Telemetry]}) == 26
        assert recorded.losses == {}


def test_a_second_round_of_the_runtime_starts_from_nothing(gpu):
    puppet = DevicePuppet.recorded(gpu, DEVICES)
    assert work(puppet) == 4
    puppet.do("restart")
    assert work(puppet) == 4
    assert puppet.end() == ""
    recorded = Recorded(gpu.capture)
    totals = [row.in_use for row in recorded[Allocation] if row.bytes == 5000]
    assert totals == 2 * [HELD_AT_START + 5000]
    assert (len(recorded[KfdEvent]), len(recorded[Scratch])) == (4, 4)
    assert recorded.losses == {}


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_attaching_while_eight_threads_do_everything(release, sanitizer, tmp_path):
    with VirtualGpu(tmp_path, release, sanitizer) as gpu:
        puppet = DevicePuppet.recorded(gpu, "--dormant")
        puppet.do("busy")
        for name in ("first", "last"):
            attacher = attach(gpu, puppet.pid, tmp_path / name, DEVICES, "--telemetry-interval=5ms")
            puppet.do("rounds 100")
            if name == "first":
                detach(attacher)
        puppet.do("calm")
        assert puppet.end() == ""
        ended(attacher)
    for name in ("first", "last"):
        recorded = Recorded(tmp_path / name)
        assert len(recorded[Copy]) >= 2 * (100 - 8)
        assert all(recorded[kind] for kind in KINDS)
        # An event can straddle a session's start or end, and a starved reader can fall behind.
        assert all(reason.startswith("kfd_") for reason in recorded.losses)
