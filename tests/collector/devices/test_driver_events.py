"""The `kfd` category."""

import os
import signal
import time
from pathlib import Path

import pytest

from support.devices import GPU_IDS, DevicePuppet, Recorded, name_of
from support.gpu import VirtualGpu
from support.missing import missing
from support.waiting import eventually
from wavespan.schemas.records.driver import KfdEvent, KfdEventType, Pairing

GPU0, GPU1 = (f"{id:x}" for id in GPU_IDS)
PAGE = 4096

# What GPU 0 says, with times in ns after a start of the test's choosing, and what must come of it.
FORMS = {
    "vm fault": (["1 4d2:py thon"], "vm_fault", {"detail": "py thon (pid 1234)"}),
    "throttle": (["2 a0:1f"], "thermal_throttle", {"trigger": "0xa0", "detail": "interrupt 31"}),
    "reset": (["3 b"], "reset_begin", {"detail": "reset 11"}),
    "reset with a cause": (
        ["4 b job hang on ring:gfx"],
        "reset_end",
        {"detail": "reset 11", "trigger": "job hang on ring:gfx"},
    ),
    "migration of an old driver": (
        [f"5 {{0}} -7 @10(200) 0->{GPU0} {GPU0}:ffffffff 0", f"6 {{1}} -7 @10(200) 0->{GPU0} 0"],
        "page_migration",
        {"address": 16 * PAGE, "bytes": 512 * PAGE, "destination": "GPU 0", "trigger": "prefetch"},
    ),
    "failed migration": (
        [f"5 {{0}} -7 @7f0000200(1) {GPU1}->0 0:0 2", f"6 {{1}} -7 @7f0000200(1) {GPU1}->0 2 -12"],
        "page_migration",
        {"address": 0x7F0000200000, "bytes": PAGE, "source": "GPU 1"}
        | {"trigger": "pagefault_cpu", "error": -12},
    ),
    "write fault": (
        [f"7 {{0}} -7 @ab({GPU0}) W", f"8 {{1}} -7 @ab({GPU0}) M"],
        "page_fault",
        {"address": 0xAB * PAGE, "trigger": "write", "detail": "migrated"},
    ),
    "read fault": (
        [f"7 {{0}} -7 @ac({GPU0}) R", f"8 {{1}} -7 @ac({GPU0}) U"],
        "page_fault",
        {"address": 0xAC * PAGE, "trigger": "read", "detail": "updated"},
    ),
    **{
        f"restore ending in {ending!r}": (
            [f"9 {{0}} -7 {GPU0} {number}", f"a {{1}} -7 {GPU0}{ending}"],
            "queue_eviction",
            {"trigger": trigger},
        )
        for ending, number, trigger in (
            ("", 1, "userptr"),
            (" 0", 5, "criu_restore"),
            (" \0", 6, "6"),
        )
    },
    "restore put off": ([f"a {{0}} -7 {GPU0} R"], "queue_rescheduled", {}),
    "restore put off, as event 14": ([f"e {{0}} -7 {GPU0}"], "queue_rescheduled", {}),
    "unmap": (
        [f"b {{0}} -7 @20(3) {GPU0} 2"],
        "unmap",
        {"address": 32 * PAGE, "bytes": 3 * PAGE, "trigger": "unmap_from_cpu"},
    ),
    "process start": (["c 4d2 -1 2"], "process_start", {"detail": "-1 2 (pid 1234)"}),
    "process end": (["d 10 a.out"], "process_end", {"detail": "a.out (pid 16)"}),
    "dropped as event 12": (["c {0} -7 30"], "events_dropped", {"detail": "30 events"}),
    "dropped as event 14": (["e {0} -7 12"], "events_dropped", {"detail": "12 events"}),
    "unknown event": (["2f new"], "unknown", {"detail": "2f new"}),
    "cut line": (["5 1 -7 @10(200) 0-"], "unknown", {"detail": "5 1 -7 @10(200) 0-"}),
}
UNSET = {"address": 0, "bytes": 0, "trigger": "", "detail": "", "error": 0}
UNSET |= {"source": None, "destination": None}


def now():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def described(row):
    fields = row._asdict() | {
        name: name_of(getattr(row, name)) for name in ("source", "destination")
    }
    return {name: fields[name] for name in UNSET}


@pytest.fixture(scope="module", params=["whole", "split"])
def spoken(request, tmp_path_factory):
    """The events of each form, and the losses. Split lines come three bytes a read."""
    with VirtualGpu(tmp_path_factory.mktemp("forms")) as gpu:
        puppet = DevicePuppet.recorded(gpu, "--trace=kfd")
        starts = {}
        for form, (lines, _, _) in FORMS.items():
            start = now()
            text = "".join(f"{line}\n" for line in lines).format(start, start + 5)
            step = len(text) if request.param == "whole" else 3
            for first in range(0, len(text), step):
                assert puppet.driver_says(text[first : first + step]) == 1
            starts[form] = start
        puppet.end()
        recorded = Recorded(gpu.capture)
        return starts, sorted(recorded[KfdEvent], key=lambda row: row.id), recorded.losses


def test_every_form_of_line_is_one_event(spoken):
    starts, rows, losses = spoken
    for (form, (lines, event, fields)), row in zip(FORMS.items(), rows, strict=True):
        assert (KfdEventType(row.event).label, described(row)) == (event, UNSET | fields), form
        assert (name_of(row.agent), row.pairing) == ("GPU 0", Pairing.WHOLE), form
        assert row.end - row.start == (5 if len(lines) == 2 else 0), form
        assert row.start == starts[form] if "{0}" in lines[0] else row.start > starts[form], form
    assert losses == {"kfd_event_dropped_by_driver": 42, "kfd_line_not_understood": 2}


def test_a_fault_and_its_migration_have_the_drivers_times(tour):
    times = {row["event"]: row["time"] for row in tour.gpu.truth("driver_line")}
    assert [(row.event, row.start, row.end) for row in tour.recorded[KfdEvent]] == [
        (KfdEventType.PAGE_FAULT, times[7], times[8]),
        (KfdEventType.PAGE_MIGRATION, times[5], times[6]),
    ]


def test_ends_find_their_own_starts_and_orphans_are_kept_and_counted(gpu):
    puppet = DevicePuppet.recorded(gpu, "--trace=kfd")
    base = now()

    def say(*lines, gpu=0):
        text = "".join(f"{event} {base + ns} -7 {rest}\n" for event, ns, rest in lines)
        puppet.driver_says(text, gpu)

    say((7, 1, f"@a({GPU0}) R"), (7, 2, f"@b({GPU0}) R"), (7, 3, f"@a({GPU0}) R"))
    say((8, 4, f"@a({GPU1}) U"), gpu=1)
    say((8, 5, f"@b({GPU0}) U"), (8, 6, f"@a({GPU0}) U"))
    say((9, 7, f"{GPU0} 0"), (9, 8, f"{GPU0} 2"), ("a", 9, f"{GPU0} R"))
    say(("a", 10, GPU0), ("a", 11, GPU0), ("a", 12, GPU0))
    say((5, 13, f"@a(1) 0->{GPU0} 0:0 1"), (6, 14, f"@a(2) 0->{GPU0} 1"))
    # More than can wait for their ends, and than the driver's buffer holds.
    say(*((7, 100 + n, f"@{0x1000 + n:x}({GPU0}) W") for n in range(300)))
    puppet.end()
    recorded = Recorded(gpu.capture)
    rows = [(r.start - base, r.end - base, Pairing(r.pairing).label) for r in recorded[KfdEvent]]
    assert rows == [
        *((1, 1, "no_end"), (2, 5, "whole"), (3, 6, "whole"), (4, 4, "no_start")),
        *((7, 11, "whole"), (8, 10, "whole"), (9, 9, "whole"), (12, 12, "no_start")),
        *((13, 13, "no_end"), (14, 14, "no_start")),
        *((100 + n, 100 + n, "no_end") for n in range(300)),
    ]
    assert recorded.losses == {
        "kfd_event_without_end": 302,
        "kfd_event_without_start": 3,
        "kfd_buffer_full": 1,
    }


@pytest.mark.parametrize(("minor", "losses"), [(17, {"kfd_buffer_full": 1}), (18, {})])
def test_a_kilobyte_fills_the_buffer_of_an_old_driver(gpu, minor, losses):
    puppet = DevicePuppet.recorded(gpu, "--trace=kfd", VGPU_KFD_MINOR=minor)
    puppet.driver_says("1 10:crashing\n" * 72)
    puppet.end()
    recorded = Recorded(gpu.capture)
    assert (len(recorded[KfdEvent]), recorded.losses) == (72, losses)


def test_an_eviction_that_is_under_way_survives_a_kill(gpu):
    puppet = DevicePuppet.recorded(gpu, "--trace=kfd")
    start = now()
    puppet.driver_says(f"9 {start} -7 {GPU0} 2\n1 10:crashing\n")
    eventually(
        lambda: any(row.event == KfdEventType.VM_FAULT for row in Recorded(gpu.capture)[KfdEvent])
    )
    os.kill(puppet.pid, signal.SIGKILL)
    puppet.process.wait()
    eviction, fault = Recorded(gpu.capture)[KfdEvent]
    assert (eviction.start, eviction.trigger, eviction.pairing) == (start, "ttm", Pairing.NO_END)
    assert eviction.end >= fault.start


def test_a_privileged_program_gets_only_its_own_events_and_keeps_its_rights(gpu):
    as_root = ("unshare", "--user", "--map-root-user")
    if gpu.run(*as_root, "true", status=None).returncode:
        missing("this machine allows no namespaces")
    puppet = DevicePuppet.recorded(gpu, "--trace=kfd", before=as_root)
    line = f"b {now()} -7 @20(3) {GPU0} 2\n"
    assert puppet.driver_says(line, order="driver_of_another") == 0
    assert puppet.driver_says(line) == 1
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{puppet.pid}/status").read_text().splitlines()
    )
    assert int(status["CapEff"], 16) == int(status["CapPrm"], 16) != 0
    puppet.end()
