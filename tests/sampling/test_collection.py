"""The collector's sampler on the real runtime, against the virtual GPU's log."""

import os
import signal

import pytest

from support.cli import WAVESPAN, wavespan_process
from support.collector import other_runtime
from support.gpu import CLOCK_SLACK_NS, VirtualGpu
from support.programs import library
from support.puppet import Puppet, attach, detach
from support.sampled import FAST, Run, hot_code, rows_of, sampled_command, tally
from support.waiting import eventually
from wavespan.schemas.records.gpu import Dispatch


def test_every_sample_has_its_kernel_offset_and_dispatch(run):
    assert tally(run.stored) == tally(run.logged)
    assert len(run.logged) > 2000
    assert {row["gpu"] for row in run.logged} == {0, 1}
    assert max(row["index"] for row in run.logged) > 4 * 64
    assert set(run.trace.losses) <= {"pc_sample_unmatched"}  # which are the runtime's own kernels
    assert run.trace.losses.get("pc_sample_unmatched", 0) == len(run.gpu.truth("sample")) - len(
        run.logged
    )


def test_samples_keep_their_time_and_queue(run):
    def times(rows, key):
        return [row[key] for row in sorted(rows, key=lambda row: (row["grid"], row[key]))]

    pairs = zip(times(run.stored, "start"), times(run.logged, "time"), strict=True)
    assert max(abs(ours - true) for ours, true in pairs) <= CLOCK_SLACK_NS
    queues = {row["id"]: row["queue"] for row in rows_of(run.process, Dispatch)}
    assert all(row["queue"] == queues[row["dispatch"]] for row in run.stored)


def test_each_code_object_is_stored_once(run):
    stored = [code.elf for code in run.process.catalogue.code_objects.values()]
    assert sorted(stored) == sorted(path.read_bytes() for path in hot_code())


def test_an_unconfigured_gpu_is_traced_but_not_sampled(gpu):
    run = Run.recorded(gpu, "rings 80", flags=[*FAST, "--pc-sampling-agents", "1"])
    assert {row["gpu"] for row in gpu.truth("sample")} == {1}
    assert tally(run.stored) == tally(run.logged)
    assert len(rows_of(run.process, Dispatch)) == len(gpu.kernels()) == 320
    assert [agent["name"] for agent in run.hotspots()["agents"]] == ["GPU 1"]


def test_sampling_alone(gpu):
    run = Run.recorded(gpu, "rings 80", flags=["--trace", "pc_sample", *FAST])
    assert Dispatch not in run.process.events
    keys = "gpu", "name", "offset"
    assert tally(run.stored, *keys) == tally(run.logged, *keys)
    assert sorted(tally(run.stored, "dispatch").values()) == sorted(
        tally(run.logged, "grid").values()
    )


def test_the_kernel_filter_leaves_samples_out(gpu):
    run = Run.recorded(gpu, "rings 80", flags=[*FAST, "--kernel-include", "smooth"])
    assert tally(run.stored) == tally(row for row in run.logged if row["name"] == "smooth")
    assert run.stored


def test_kernels_launched_while_paused_leave_no_samples(gpu):
    run = Run.recorded(gpu, "rings 30 pause rings 70 resume rings 30", flags=FAST)
    paused = range(256 * 121, 256 * 401)
    assert tally(run.stored) == tally(row for row in run.logged if row["grid"] not in paused)
    assert len(run.logged) > len(run.stored) > 0


def test_overflow_is_counted_and_what_was_delivered_is_kept(gpu):
    flags = ["--pc-sampling-interval", "20000", "--pc-sampling-agents", "0"]
    waves = 9000 if gpu.release < "7" else 40_000  # more than its buffer holds
    run = Run.recorded(gpu, "overlap", flags=flags, VGPU_PCS_WAVES=waves)
    lost = sum(row["lost"] for row in gpu.truth("sample"))
    assert 0 < run.trace.losses["pc_sample_lost"] <= lost
    assert any("lower bound" in note for note in run.trace.notes)
    assert tally(run.stored) == tally(run.logged)


def test_a_hanging_kernel_is_sampled_and_a_kill_keeps_that(gpu):
    command = gpu.record_command(*sampled_command(gpu), flags=["--pc-sampling"])
    puppet = Puppet(gpu.start(*command))
    puppet.do("endless")
    seen = eventually(lambda: len(Run(gpu, gpu.capture).stored))
    os.kill(puppet.pid, signal.SIGKILL)
    puppet.process.wait()
    stored = Run(gpu, gpu.capture).stored
    assert len(stored) >= seen
    assert set(tally(stored, "name", "dispatch")) == {("relax", 1)}


def dormant(gpu, **variables):
    settings = wavespan_process("env", "--dormant").stdout
    script = f'{settings}\nLD_PRELOAD="$0:$LD_PRELOAD" exec "$@"'
    preload = gpu.variables()["LD_PRELOAD"]
    return Puppet(gpu.start("sh", "-c", script, preload, *sampled_command(gpu), **variables))


def test_after_a_pause_samples_without_a_dispatch_are_still_kept_and_counted(gpu):
    puppet = dormant(gpu)
    puppet.do("endless")
    attacher = attach(gpu, puppet.pid, gpu.capture, "--pc-sampling", "--delay", "1ms")
    eventually(lambda: Run(gpu, gpu.capture).stored)
    detach(attacher)
    run = Run(gpu, gpu.capture)
    assert set(tally(run.stored, "name", "dispatch")) == {("relax", 0)}
    assert run.trace.losses["pc_sample_unmatched"] == len(run.stored)


def test_attaching_again_and_again_harms_no_memory(gpu, tmp_path):
    puppet = dormant(gpu)
    puppet.do("fragment")
    for number in range(3):
        first = puppet.do("rings 5")
        attacher = attach(gpu, puppet.pid, tmp_path / str(number), *FAST)
        last = puppet.do("rings 70")
        detach(attacher)
        puppet.do("check")
    refused = gpu.run(
        *(WAVESPAN, "attach", puppet.pid, "-o", tmp_path / "no", "--pc-sampling-unit", "cycles"),
        status=2,
    )
    assert "gfx90a offers host_trap every 1 to 4294967295 microseconds" in refused.stderr
    puppet.end()
    run = Run(gpu, tmp_path / "2")
    during = [row for row in run.logged if first < row["grid"] // 256 <= last]
    assert tally(run.stored) == tally(during)
    assert during
    assert [code.elf for code in run.process.catalogue.code_objects.values()] == [
        hot_code()[0].read_bytes()
    ]


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_under_a_sanitizer(tmp_path, release, sanitizer):
    with VirtualGpu(tmp_path, release, sanitizer) as gpu:
        run = Run.recorded(gpu, "rings 80 overlap reload requeue rings 10", flags=FAST)
    assert "Sanitizer" not in run.errors
    assert tally(run.stored) == tally(run.logged)
    assert run.logged


@pytest.mark.parametrize(
    ("release", "flags", "variables", "message"),
    [
        (
            None,
            ["--pc-sampling-interval", 1 << 32],
            {},
            "GPU 0, 1: host_trap with an interval of 4294967296 is not supported. gfx90a offers "
            "host_trap every 1 to 4294967295 microseconds.",
        ),
        (None, ["--pc-sampling-agents", "0,2"], {}, "no GPU 2. Choose --pc-sampling-agents from"),
        (None, [], {"VGPU_PCS_VERSION": 0}, "has version 0.0, and host_trap on gfx90a is only"),
        (None, [], {"HSA_DISABLE_FRAGMENT_ALLOCATOR": 1}, "Unset HSA_DISABLE_FRAGMENT_ALLOCATOR"),
        (
            None,
            ["--pc-sampling-interval", 50],
            {"VGPU_PCS_TAKEN_US": 70},
            "another process is sampling it with host_trap every 70 microseconds. Ask for the same",
        ),
        ("6.1.0", [], {}, "this HSA runtime has no PC sampling. Use ROCm 6.2 or later."),
    ],
)
def test_a_refusal_says_why_and_the_rest_is_recorded(tmp_path, release, flags, variables, message):
    with VirtualGpu(tmp_path, release) as gpu:
        run = Run.recorded(gpu, "rings 5", flags=["--pc-sampling", *flags], **variables)
    assert run.errors.count(message) == 1
    assert any(message in note for note in run.hotspots()["notes"])
    assert gpu.truth("sample") == []
    assert len(rows_of(run.process, Dispatch)) == 20


@pytest.mark.parametrize("flags", [FAST, ["--pc-sampling"]])
def test_a_rank_joins_the_sampling_that_another_has_begun(gpu, flags):
    run = Run.recorded(gpu, "rings 40", flags=flags, VGPU_PCS_TAKEN_US=50)
    assert tally(run.stored) == tally(run.logged)
    assert run.logged
    assert run.hotspots()["agents"][0]["sampling"] == "host_trap every 50 microseconds"


def test_a_gpu_without_samples_reports_zero(gpu):
    report = Run.recorded(gpu, "rings 5", flags=["--pc-sampling"], VGPU_PCS_WAVES=0).hotspots()
    assert (report["samples"], report["instructions"]) == (0, [])
    assert [(each["name"], each["sampling"], each["samples"]) for each in report["agents"]] == [
        (f"GPU {number}", "host_trap every 1000 microseconds", 0) for number in (0, 1)
    ]
    assert sum("gave 0 PC samples" in note for note in report["notes"]) == 2


def stochastic_run(gpu, cycles, as_rocm_7=True):
    tools = [library("stochastic_runtime"), *([other_runtime()] if as_rocm_7 else [])]
    before_ours = ["sh", "-c", 'HSA_TOOLS_LIB="$0 $HSA_TOOLS_LIB" exec "$@"']
    command = [*before_ours, " ".join(map(str, tools)), *sampled_command(gpu, "gfx942")]
    flags = ["--pc-sampling-method", "stochastic", "--pc-sampling-unit", "cycles"]
    flags += ["--pc-sampling-interval", cycles]
    variables = {"VGPU_ISA": "gfx942", "AS_AMD_FUNCTIONS": 74, "AS_INTERFACE": 11}
    result = gpu.record(*command, flags=flags, input="rings 150", **variables)
    return Run(gpu, gpu.capture, result.stderr)


@pytest.mark.rocm("6.3.3")
def test_a_method_that_the_driver_offers_and_the_runtime_lacks_is_refused(gpu):
    errors = stochastic_run(gpu, 65536, as_rocm_7=False).errors
    assert "too old for stochastic on gfx942. Use ROCm 7.0 or later" in errors
    assert gpu.truth("sample") == []


def test_invalid_samples_are_counted_and_kept_out(gpu):
    run = stochastic_run(gpu, 65536)
    valid = [row for row in run.logged if row["pc"] // 4 % 5 >= 3]
    invalid = sum(row["pc"] // 4 % 5 < 3 for row in gpu.truth("sample"))
    assert 0.5 < invalid / len(run.logged) < 0.7
    assert tally(run.stored) == tally(valid)
    report = run.hotspots()
    assert report["losses"]["pc_sample_invalid"] == invalid
    assert report["samples"] == len(gpu.truth("sample")) - invalid
    assert {
        (row["kernel"], row["offset"]): row["stalls"]["waitcnt"]
        for row in report["instructions"]
        if row["stalls"] and row["offset"] is not None
    } == tally((row for row in valid if row["pc"] // 4 % 5 == 3), "name", "offset")


def test_both_methods_are_offered_for_an_odd_interval(gpu):
    assert (
        "gfx942 offers stochastic every 256 to 2147483648 cycles (a power of two), or host_trap"
        in stochastic_run(gpu, 100_000).errors
    )
