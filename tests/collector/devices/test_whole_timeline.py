"""One HIP program with every category on, as each output shows it."""

import json
from collections import Counter
from itertools import pairwise

import pytest

from support.calls import old_roctx
from support.cli import wavespan
from support.gpu import CLOCK_SLACK_NS, VirtualGpu
from support.otlp import points_of, spans_in
from support.programs import code_object, program
from support.trace_processor import open_trace
from support.waiting import eventually
from toolchain import ROCM_RELEASES

STEPS = 4
BATCH_BYTES = 8 << 20
#: The slice that each of the driver's lines begins, and the line that ends it.
DRIVER_EVENTS = {
    5: ("Page migration", 6),
    7: ("Page fault", 8),
    9: ("Queue eviction", 10),
    11: ("Unmap", 11),
}


@pytest.fixture(scope="module", params=ROCM_RELEASES)
def run(request, tmp_path_factory):
    roctx = old_roctx()
    training = program("training", link=[roctx, f"-Wl,-rpath,{roctx.parent}"])
    with VirtualGpu(tmp_path_factory.mktemp("timeline"), request.param) as gpu:
        gpu.record(training, code_object("training"), flags=["--trace=all"], VGPU_GPUS=1)
    wavespan("convert", gpu.capture, "-o", gpu.folder / "t.pftrace")
    return gpu


@pytest.fixture(scope="module")
def summary(run):
    return json.loads(wavespan("summary", run.capture, "--json").stdout)


@pytest.fixture
def trace(run):
    return open_trace(run.folder / "t.pftrace")


def reported(gpu, *names):
    """ROCm 6.0 does not report scratch."""
    return [name for name in names if gpu.release >= "6.1" or "scratch" not in name]


def counter(trace, name, under="GPU 0"):
    rows = trace.query(
        "select value from counter join track on track.id = track_id"
        " join track as parent on parent.id = track.parent_id"
        f" where track.name = '{name}' and parent.name like '{under}%' order by ts"
    )
    return [row["value"] for row in rows]


def test_every_category_is_there_and_nothing_is_lost(run, summary, trace):
    assert summary["losses"] == {}
    assert summary["unfinished"] == []
    assert not trace.slices("loss")
    counts = summary["counts"]
    as_slices = reported(
        run, "kernel", "copy", "hip", "hsa", "marker", "allocation", "scratch", "kfd"
    )
    assert set(counts) == {*as_slices, "telemetry"}
    assert {name: len(trace.slices(name)) for name in as_slices} == {
        name: counts[name] for name in as_slices
    }


def test_every_kernel_and_copy_has_one_arrow_from_its_call(run, trace):
    arrows = trace.query(
        "select work.id, work.name as work, call.name as call from flow"
        " join slice as call on call.id = slice_out join slice as work on work.id = slice_in"
    )
    work = trace.slices("kernel") + trace.slices("copy")
    assert sorted(arrow["id"] for arrow in arrows) == sorted(each["id"] for each in work)
    assert len(trace.slices("kernel")) == len(run.kernels())
    assert Counter((arrow["call"], arrow["work"]) for arrow in arrows) >= Counter(
        {
            ("hipModuleLaunchKernel", "forward"): STEPS,
            ("hipModuleLaunchKernel", "backward"): STEPS,
            ("hipGraphLaunch", "update"): 3 * STEPS,
            ("hipMemcpyAsync", "Host to device"): STEPS,
        }
    )
    # HIP 7 may have a kernel do this copy.
    to_host = {
        each["id"]
        for each in work
        if each["name"] == "Device to host" or each["args"].get("direction") == "device_to_host"
    }
    assert [arrow["call"] for arrow in arrows if arrow["id"] in to_host] == STEPS * [
        "hipMemcpyAsync"
    ]


def test_copies_agree_with_the_gpus_log(run, trace):
    """The runtime cuts a large copy into several commands, which the log has one by one."""
    commands = run.truth("copy")
    copies = trace.slices("copy")
    for copy in copies:
        first, last = copy["ts"] - CLOCK_SLACK_NS, copy["ts"] + copy["dur"] + CLOCK_SLACK_NS
        inside = [row for row in commands if first <= row["start"] and row["end"] <= last]
        assert copy["args"]["bytes"] == sum(row["bytes"] for row in inside)
        assert copy["args"]["bandwidth_gb_per_s"] > 0
        assert copy["track"] == f"Copies, {copy['name'].lower()}"
    assert sum(copy["args"]["bytes"] for copy in copies) == sum(row["bytes"] for row in commands)


def test_each_event_of_the_driver_appears_once(run, trace):
    def times(event):
        return [row["time"] for row in run.truth("driver_line") if row["event"] == event]

    emitted = [
        (start, end - start, name)
        for begins, (name, ends) in DRIVER_EVENTS.items()
        for start, end in zip(times(begins), times(ends), strict=True)
    ]
    assert len(emitted) == 5 * STEPS
    assert [(s["ts"], s["dur"], s["name"]) for s in trace.slices("kfd")] == sorted(emitted)


def test_memory_scratch_and_sensors_are_counter_tracks(run, trace):
    in_use = counter(trace, "Memory in use")
    changes = [after - before for before, after in pairwise(in_use)]
    assert (changes.count(BATCH_BYTES), changes.count(-BATCH_BYTES)) == (STEPS, STEPS)
    if reported(run, "scratch"):
        assert counter(trace, "Scratch in use")[0] == run.truth("scratch")[0]["bytes"] > 0
    watts = [row["value"] / 1e6 for row in run.truth("sensor") if row["name"] == "power1_average"]
    assert counter(trace, "Power", under="Telemetry") == watts[1:]


def test_a_receiver_gets_the_same_spans_and_the_metrics(run, summary, trace, rotel):
    wavespan("send", run.capture, "--endpoint", rotel.http)
    expected = {
        name: summary["counts"][name]
        for name in reported(run, "copy", "allocation", "scratch", "kfd")
    }

    def arrived():
        spans = Counter(span["wavespan.category"] for span in spans_in(rotel.data("traces")))
        return {name: spans[name] for name in expected}

    def values(metric):
        points = points_of(list(rotel.bodies["metrics"]), metric)
        return [point.message.as_int or point.message.as_double for point in points]

    metrics = reported(
        run, "hw.gpu.memory.allocated", "hw.gpu.memory.scratch", "hw.gpu.utilization"
    )
    eventually(
        lambda: arrived() == expected and all(map(values, (*metrics, "hw.gpu.memory.usage")))
    )
    assert max(values("hw.gpu.memory.allocated")) == max(counter(trace, "Memory in use"))
    if reported(run, "scratch"):
        assert max(values("hw.gpu.memory.scratch")) == max(counter(trace, "Scratch in use"))
    assert values("hw.gpu.memory.usage") == counter(trace, "VRAM used", under="Telemetry")
    assert [100 * share for share in values("hw.gpu.utilization")] == pytest.approx(
        counter(trace, "Utilization", under="Telemetry")
    )
