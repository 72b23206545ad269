"""The `copy` category."""

import pytest

from support.devices import COPIES, DevicePuppet, Recorded, name_of
from support.gpu import CLOCK_SLACK_NS, RUNTIME_BLIT
from support.puppet import attach, detach, ended
from wavespan.schemas.records.gpu import Copy, Direction


def test_each_copy_has_its_size_ends_and_direction(tour):
    copies = tour.recorded[Copy]
    assert [(c.bytes, (name_of(c.source), name_of(c.destination))) for c in copies] == [
        *COPIES.items()
    ]
    assert [(Direction(c.direction).label, name_of(c.agent)) for c in copies[:5]] == [
        ("host_to_device", "GPU 0"),
        ("device_to_device", "GPU 0"),
        ("device_to_device", "GPU 0"),
        ("device_to_host", "GPU 1"),
        ("host_to_host", "CPU 0"),
    ]
    assert len({copy.id for copy in copies}) == len(copies)
    assert {copy.thread for copy in copies} == {
        tour.recorded.trace.processes[0].catalogue.process.pid
    }
    assert all(copy.launch <= copy.start + CLOCK_SLACK_NS for copy in copies)
    assert tour.recorded.losses == {}


def test_each_copy_on_a_gpu_encloses_what_the_gpu_did(tour):
    by_engine = {row["bytes"]: row for row in tour.gpu.truth("copy")}
    blits = [row for row in tour.gpu.truth("kernel") if row["name"] == RUNTIME_BLIT]
    copies = {copy.bytes: copy for copy in tour.recorded[Copy]}
    for size in (65536, 2048, 1024, 256, 128, 48):
        assert copies[size].start - CLOCK_SLACK_NS <= by_engine[size]["start"]
        assert by_engine[size]["end"] <= copies[size].end + CLOCK_SLACK_NS
    as_kernel = copies[2 << 20]
    assert abs(as_kernel.start - blits[0]["start"]) <= CLOCK_SLACK_NS
    assert abs(as_kernel.end - blits[0]["end"]) <= CLOCK_SLACK_NS


def test_the_program_is_told_the_same_times(tour):
    told = [tuple(map(int, line.split())) for line in tour.own_times.read_text().splitlines()]
    assert told == [(copy.bytes, copy.start, copy.end) for copy in tour.recorded[Copy]]


def test_a_program_that_turns_its_own_timing_off_is_still_timed(gpu):
    puppet = DevicePuppet.recorded(gpu, "--trace=copy")
    for order in ("timing 1", "timing 0", "copies", "restart", "copies"):
        puppet.do(order)
    puppet.end()
    recorded = Recorded(gpu.capture)
    assert [copy.bytes for copy in recorded[Copy]] == 2 * [*COPIES]
    assert recorded.losses == {}


def test_copies_beyond_the_limit_complete_and_are_counted(gpu):
    puppet = DevicePuppet.recorded(gpu, "--trace=copy")
    for order in ("gate 2100", "open", "gate 5", "open"):
        puppet.do(order)
    puppet.end()
    recorded = Recorded(gpu.capture)
    assert len(recorded[Copy]) == 2048 + 5
    assert recorded.losses == {"too_many_copies_in_flight": 52}


@pytest.mark.every_rocm
def test_copies_in_flight_complete_after_a_detach_and_belong_to_no_later_capture(gpu, tmp_path):
    puppet = DevicePuppet.recorded(gpu, "--dormant")
    puppet.do("timing 1")
    puppet.do("copies")
    attacher = attach(gpu, puppet.pid, tmp_path / "first", "--trace=copy")
    puppet.do("copies")
    puppet.do("gate 3")
    detach(attacher)
    puppet.do("copies")  # its own timing is still on, and gives no stale answer
    attacher = attach(gpu, puppet.pid, tmp_path / "second", "--trace=copy")
    puppet.do("open")
    puppet.do("copies")
    assert puppet.end() == ""
    ended(attacher)
    for folder, losses in (("first", {"copy_unfinished": 3}), ("second", {})):
        recorded = Recorded(tmp_path / folder)
        assert [copy.bytes for copy in recorded[Copy]] == [*COPIES]
        assert recorded.losses == losses


def test_copies_complete_after_the_capture_has_closed_at_exit(gpu):
    puppet = DevicePuppet.recorded(gpu, "--trace=copy")
    puppet.do("gate 3")
    puppet.tell("open_at_exit")
    puppet.end()
    assert len(gpu.truth("copy")) == 3
    assert Recorded(gpu.capture).losses == {"copy_unfinished": 3}
