"""`record` and `pack` around real programs on the virtual GPU, however those end."""

import os
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from support.cli import WAVESPAN, wavespan, wavespan_process
from support.puppet import Puppet, ended, is_packed, kernels_in, kernels_of, puppet_command
from support.waiting import eventually
from wavespan.launch.processes import is_running, status_of
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.wspan.blocks import scan

#: The collector promises what finished 10 ms ago. A loaded machine may not run it that soon.
SWEEP_SECONDS = 0.5
NO_LOG = {"VGPU_LOG": None}


def patched_record(gpu, patch, *flags):
    """The command of a `record` that first runs some Python."""
    start = f"{patch}\nfrom wavespan.cli import main\nmain()"
    return [sys.executable, "-c", start, *gpu.record_command(*puppet_command(gpu), flags=flags)[1:]]


@pytest.mark.every_rocm
def test_it_packs_and_says_what_it_recorded(gpu):
    result = gpu.record(*puppet_command(gpu), input="launch 1200 grow 34")
    assert kernels_in(gpu.capture) == {"alpha": 1200, "beta": 34}
    assert is_packed(gpu.capture)
    assert "recorded 1,234 kernels" in result.stderr
    assert f"wavespan summary {gpu.capture}" in result.stderr
    assert len(result.stderr.splitlines()) == 2
    assert gpu.record(*puppet_command(gpu), input="launch 1", flags=["--quiet"]).stderr == ""


@pytest.mark.parametrize(("ending", "status"), [("kill", -9), ("exit", 7), ("segv", -11)])
def test_a_sudden_end_loses_nothing(any_gpu, ending, status):
    gpu = any_gpu
    puppet = Puppet.recorded(gpu, **NO_LOG)
    puppet.do("threads 1250")
    time.sleep(SWEEP_SECONDS)
    if ending == "kill":
        os.kill(puppet.pid, signal.SIGKILL)
    else:
        puppet.tell(ending)
    assert "recorded 10,000 kernels" in puppet.end(status)
    assert is_packed(gpu.capture)
    (process,) = gather([gpu.capture]).processes
    assert kernels_of(process) == {"alpha": 10_000}
    assert not process.catalogue.ending.orderly
    (note,) = (note for note in process.catalogue.notes if "unfinished" in note)
    assert "last 10 ms" in note


def test_killing_record_too_loses_nothing_and_pack_finishes_its_work(any_gpu):
    puppet = Puppet.recorded(any_gpu, **NO_LOG)
    puppet.do("launch 10000")
    time.sleep(SWEEP_SECONDS)
    os.killpg(puppet.process.pid, signal.SIGKILL)
    eventually(lambda: not is_running(puppet.pid))
    assert not is_packed(any_gpu.capture)
    assert kernels_in(any_gpu.capture) == {"alpha": 10_000}
    assert "packed 1 process" in wavespan("pack", any_gpu.capture).stderr
    assert is_packed(any_gpu.capture)
    assert kernels_in(any_gpu.capture) == {"alpha": 10_000}


def test_a_capture_cut_at_any_byte_of_its_last_blocks_keeps_the_earlier_ones(gpu):
    gpu.record(*puppet_command(gpu), input="launch 10000", flags=["--trace", "kernel"], **NO_LOG)
    (path,) = gpu.capture.glob("*.wspan")
    with path.open("rb") as file:
        (events,) = (block for block in scan(file.fileno()) if block.header.kind == Dispatch.KIND)
    for size in range(path.stat().st_size - 1, events.end - 2, -1):
        os.truncate(path, size)
        (process,) = gather([path]).processes
        assert kernels_of(process).total() == (10_000 if size >= events.end else 0)
        assert any("cut short" in note for note in process.catalogue.notes)
    assert gather([path]).losses.keys() == {"capture_cut_short"}


def test_the_program_carries_on_when_its_capture_is_deleted(any_gpu):
    puppet = Puppet.recorded(any_gpu, **NO_LOG)
    puppet.do("launch 100")
    shutil.rmtree(any_gpu.capture)
    assert puppet.do("launch 50000") == 50_100
    errors = puppet.end()
    (warning,) = (line for line in errors.splitlines() if "lost" in line)
    assert str(any_gpu.capture) in warning
    assert "used no AMD GPU" not in errors
    assert "Traceback" not in errors


def test_the_program_carries_on_when_the_disk_is_full(any_gpu, new_namespaces, tmp_path):
    any_gpu.capture.mkdir()
    script = (
        'mount -t tmpfs -o size=16m none "$1" && disk=$1 && shift && "$@" && cp -r "$disk" kept'
    )
    fill = f'cd "{tmp_path}"; {script}'
    record = any_gpu.record_command(*puppet_command(any_gpu))
    outer = any_gpu.start(
        *new_namespaces, "sh", "-c", fill, "sh", any_gpu.capture, *record, **NO_LOG
    )
    puppet = Puppet(outer)
    puppet.do("launch 100")
    inside = Path(f"/proc/{outer.pid}/root{any_gpu.capture}")
    with pytest.raises(OSError, match="No space"):
        (inside / ".filler").write_bytes(bytes(16 << 20))
    assert puppet.do("launch 200000") == 200_100
    errors = puppet.end()
    assert "No space left" in errors
    assert str(any_gpu.capture) in errors
    assert "Traceback" not in errors
    trace = gather([tmp_path / "kept"])
    lost = sum(trace.losses.values())
    assert lost > 0
    assert kernels_of(trace.processes[0]).total() + lost == 200_100


def test_a_failing_packer_harms_neither_the_program_nor_the_capture(gpu):
    patch = (
        "from wavespan.capture.packer import Packer\nPacker.step = Packer.finish = lambda _: 1 / 0"
    )
    puppet = Puppet(gpu.start(*patched_record(gpu, patch)))
    assert "division by zero" in puppet.process.stderr.readline()
    puppet.do("launch 300")
    assert "division by zero" not in puppet.end()
    assert kernels_in(gpu.capture) == {"alpha": 300}


def test_ranks_and_reruns_share_one_folder(any_gpu):
    launchers = ["RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"] * 2
    ranks = [Puppet.recorded(any_gpu, **{name: rank}) for rank, name in enumerate(launchers)]
    for rank, puppet in enumerate(ranks):
        puppet.do(f"launch {100 + rank}")
    for puppet in ranks:
        puppet.tell("")
        puppet.process.stdin.close()
    for rank, puppet in enumerate(ranks):
        assert f"recorded {100 + rank} kernels" in puppet.process.stderr.read()
        assert puppet.process.wait() == 0
    rerun = any_gpu.record(*puppet_command(any_gpu), input="launch 50", RANK=0)
    assert "recorded 50 kernels" in rerun.stderr
    assert is_packed(any_gpu.capture)
    processes = gather([any_gpu.capture]).processes
    found = sorted((each.catalogue.process.rank, kernels_of(each).total()) for each in processes)
    assert found == [(0, 50), *((rank, 100 + rank) for rank in range(8))]


def test_outside_a_launcher_it_covers_every_rank(gpu):
    launcher = 'for rank in 0 1 2; do echo launch 1$rank | RANK=$rank "$@" & done; wait'
    result = gpu.record("sh", "-c", launcher, "sh", *puppet_command(gpu))
    assert "recorded 33 kernels from 3 processes" in result.stderr
    processes = [each.catalogue.process for each in gather([gpu.capture]).processes]
    assert sorted(process.rank for process in processes) == [0, 1, 2]
    assert len({process.run_id for process in processes}) == 1


def test_containers_with_the_same_pids_and_host_name_share_one_folder(any_gpu, new_namespaces):
    command = [*new_namespaces, *any_gpu.record_command(*puppet_command(any_gpu))]
    first, second = (Puppet(any_gpu.start(*command, **NO_LOG)) for _ in range(2))
    assert first.pid == second.pid
    first.do("launch 10")
    second.do("launch 20")
    first.end()
    second.do("launch 2")
    second.end()
    processes = gather([any_gpu.capture]).processes
    assert sorted(kernels_of(process).total() for process in processes) == [10, 22]


def test_the_pid_in_the_folders_name_is_the_programs(gpu, tmp_path):
    command = (WAVESPAN, "record", "-o", "out/%tag%-%pid%", *puppet_command(gpu))
    pid = gpu.run(*command, cwd=tmp_path, input="launch 3").stdout.split()[0]
    assert kernels_in(tmp_path / "out" / f"puppet-{pid}") == {"alpha": 3}


def test_a_folder_that_cannot_be_made_is_an_error_before_the_program_runs(tmp_path):
    (tmp_path / "file").touch()
    result = wavespan_process("record", "-o", tmp_path / "file", "echo", "ran", status=1)
    assert result.stdout == ""
    assert "it is a file" in result.stderr


def test_raw_data_stays_local_when_the_output_is_on_a_network_file_system(gpu):
    patch = "from wavespan.launch import folders\n"
    patch += "folders.file_system_type = lambda path: 'nfs4' if 'capture' in path.name else 'xfs'"
    puppet = Puppet(gpu.start(*patched_record(gpu, patch)))
    puppet.do("launch 100")
    (raw,) = (path.resolve() for path in gpu.capture.glob("*.spool"))
    assert raw.is_relative_to(f"/tmp/wavespan-{os.geteuid()}")
    puppet.end()
    assert not raw.parent.exists()
    assert is_packed(gpu.capture)
    assert kernels_in(gpu.capture) == {"alpha": 100}


def test_a_process_that_outlives_the_command_is_named_and_keeps_recording(gpu):
    script = 'exec 3<&0; "$@" <&3 & trap "exit 0" USR1; wait'
    puppet = Puppet(gpu.start(*gpu.record_command("sh", "-c", script, "sh", *puppet_command(gpu))))
    puppet.process.send_signal(signal.SIGUSR1)
    assert puppet.process.wait(60) == 0
    puppet.do("launch 40")
    assert "1 process is still recording" in puppet.end()
    wavespan("pack", gpu.capture)
    assert is_packed(gpu.capture)
    assert kernels_in(gpu.capture) == {"alpha": 40}


def test_it_says_why_nothing_was_traced(gpu, tmp_path):
    assert "nothing was traced: true used no AMD GPU" in gpu.record("true").stderr
    rival = gpu.record("true", ROCP_TOOL_LIBRARIES="librival.so")
    assert "ROCP_TOOL_LIBRARIES=librival.so" in rival.stderr
    early = gpu.record(*puppet_command(gpu), input="launch 9", flags=["--delay", "1h"])
    assert "before --delay" in early.stderr


@pytest.mark.parametrize(
    ("script", "status", "ending"),
    [
        ("exit 3", 3, "failed with status 3"),
        ("kill -TERM $$", -signal.SIGTERM, "was killed by signal 15 (Terminated)"),
    ],
)
def test_a_program_that_fails_before_it_uses_the_gpu_is_told_so(gpu, script, status, ending):
    said = gpu.record("sh", "-c", script, status=status).stderr
    reason = f"nothing was traced: sh {ending} before any use of a GPU was seen."
    assert said.splitlines()[-1] == f"wavespan: {reason}"
    assert "LD_PRELOAD" not in said
    assert reason in gather([gpu.capture]).notes


def test_a_failure_does_not_hide_another_profiler(gpu):
    said = gpu.record("false", status=1, ROCP_TOOL_LIBRARIES="librival.so").stderr
    assert "false failed with status 1" in said
    assert "ROCP_TOOL_LIBRARIES=librival.so" in said


@pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="this machine has an AMD GPU")
def test_without_rocm_it_says_so_and_the_capture_still_converts(tmp_path):
    result = wavespan_process("record", "-o", tmp_path / "run", "true")
    assert re.fullmatch(r"wavespan: nothing was traced: .*/dev/kfd is missing.*\n", result.stderr)
    converted = wavespan("convert", tmp_path / "run", "-o", tmp_path / "run.pftrace")
    assert "/dev/kfd is missing" in converted.stderr


def test_with_a_stalled_packer_kept_and_dropped_add_up(any_gpu):
    puppet = Puppet.recorded(any_gpu, "--trace", "kernel", "--buffer", "4M", **NO_LOG)
    puppet.process.send_signal(signal.SIGSTOP)
    puppet.do("launch 1000000")
    puppet.process.send_signal(signal.SIGCONT)
    errors = puppet.end()
    trace = gather([any_gpu.capture])
    (loss,) = trace.processes[0].catalogue.losses.values()
    kept = kernels_of(trace.processes[0]).total()
    assert 0 < kept < 1_000_000 == kept + loss.count
    assert 0 < loss.start < loss.end
    assert f"{loss.reason}: {loss.count:,}" in errors


def test_a_ring_keeps_the_newest_in_a_fixed_size_and_no_reader_holds_it_up(any_gpu, tmp_path):
    puppet = Puppet.recorded(any_gpu, "--trace", "kernel", "--ring", "8M", **NO_LOG)
    puppet.do("launch 200000")
    # A reader that has stopped in the middle of the live capture.
    reading = gather([any_gpu.capture]).processes[0].batches(Dispatch)
    assert next(reading).num_rows
    puppet.do("launch 200000")
    puppet.do("grow 7")
    size = sum(path.stat().st_blocks * 512 for path in any_gpu.capture.rglob("*"))
    assert size < 16 << 20
    eventually(lambda: kernels_in(any_gpu.capture)["beta"] == 7)
    puppet.do("busy")
    wavespan("convert", any_gpu.capture, "--last", "10s", "-o", tmp_path / "live.wspan")
    total = puppet.do("calm")
    assert kernels_in(tmp_path / "live.wspan")["alpha"] > 10_000
    puppet.end()
    trace = gather([any_gpu.capture])
    kept = kernels_of(trace.processes[0])
    assert set(kept) == {"alpha", "beta"}
    assert kept.total() < 200_000
    assert kept.total() + sum(trace.losses.values()) == total


def wakes(pid):
    """How often the collector's threads have gone to sleep so far."""
    statuses = [status_of(task.name) for task in Path(f"/proc/{pid}/task").iterdir()]
    ours = [status for status in statuses if status["Name"][0].startswith("wavespan")]
    assert ours
    return sum(int(status["voluntary_ctxt_switches"][0]) for status in ours)


@pytest.mark.parametrize(("flag", "most_wakes_a_second"), [("--paused", 30), ("--dormant", 1)])
def test_paused_or_dormant_it_records_nothing_and_sleeps(any_gpu, flag, most_wakes_a_second):
    puppet = Puppet.recorded(any_gpu, flag)
    puppet.do("launch 1000")
    time.sleep(SWEEP_SECONDS)
    began, before = time.monotonic(), wakes(puppet.pid)
    time.sleep(2)
    assert wakes(puppet.pid) - before <= most_wakes_a_second * (time.monotonic() - began)
    errors = puppet.end()
    if flag == "--paused":
        assert "never resumed" in errors
        assert not kernels_in(any_gpu.capture)
    else:
        assert f"wavespan attach {puppet.pid}" in errors
        assert not any_gpu.capture.exists()


def test_with_env_a_sidecar_packs_and_prunes(gpu):
    def start():
        script = 'eval "$("$1" env -o "$2" --ring 0)"; shift 2; exec "$@"'
        command = ("sh", "-c", script, "sh", WAVESPAN, gpu.capture, *puppet_command(gpu))
        return Puppet(gpu.start(*command, **NO_LOG))

    sidecar = gpu.start(WAVESPAN, "pack", gpu.capture, "--follow")  # before the folder exists
    dead = start()
    dead.do("launch 20000")
    time.sleep(SWEEP_SECONDS)
    dead.process.kill()
    eventually(lambda: is_packed(gpu.capture))
    (old,) = gpu.capture.glob("*.wspan")
    newer = start()
    newer.do("grow 500")
    newer.end()
    sidecar.terminate()
    assert "packed 2 processes" in ended(sidecar)
    assert kernels_in(gpu.capture) == {"alpha": 20_000, "beta": 500}
    wavespan("pack", gpu.capture, "--keep", old.stat().st_size)
    assert kernels_in(gpu.capture)["beta"] == 500
    assert kernels_in(gpu.capture)["alpha"] < 20_000


def test_a_sidecar_behind_a_ring_and_a_spool_accounts_for_every_kernel(gpu):
    spool = gpu.folder / "spool"
    spool.mkdir()
    sidecar = gpu.start(WAVESPAN, "pack", gpu.capture, "--follow", "--keep", "100K")
    flags = ("-o", gpu.capture, "--trace=kernel", "--ring=1M", "--spool", spool)
    variables = gpu.run(WAVESPAN, "env", "--format=docker", *flags).stdout.splitlines()
    puppet = Puppet(gpu.start("env", *variables, *puppet_command(gpu), **NO_LOG))
    puppet.do("launch 100000")
    assert any(spool.iterdir())
    puppet.end()
    eventually(lambda: is_packed(gpu.capture))
    sidecar.terminate()
    ended(sidecar)
    losses, kept = gather([gpu.capture]).losses, kernels_in(gpu.capture).total()
    assert losses.keys() <= {"ring_overwritten", "pruned"}
    assert 0 < kept == 100_000 - sum(losses.values())
    assert not any(spool.iterdir())


def test_pack_names_a_folder_that_is_missing(tmp_path):
    assert "no such folder" in wavespan("pack", tmp_path / "typo", status=2).stderr
