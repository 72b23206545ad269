"""What is particular to `--source hip`."""

import json
import os
import shutil
import signal
from collections import Counter

import pytest
from elftools.elf.elffile import ELFFile

from support.calls import Outputs, hip_program
from support.cli import wavespan
from support.collector import tracing
from support.programs import code_object, library, program
from support.puppet import Puppet, kernels_in
from support.sampled import FAST, Run, tally
from support.waiting import eventually
from wavespan.schemas.records.gpu import Dispatch

GRAPH_SIZE = 20
HIPS_WORD = "the kernels of graphs are as HIP reported them"
#: The C library then overwrites what is freed, so HIP cannot read it and get away with it.
SPOILED = {"MALLOC_PERTURB_": 165}


def test_a_kernel_that_hip_never_reports_is_counted(gpu):
    hip = hip_program(gpu, "--source=hip", "--trace=kernel", "--kernel-exclude=beta")
    hip.do("graph 6 1")
    hip.do("leave")
    hip.end()
    out = Outputs(gpu.capture)
    assert out.summary["losses"] == {"launch_not_reported_by_hip": 1}
    assert out.summary["counts"] == {"kernel": 3}
    assert {kernel.thread for kernel in out.rows(Dispatch)} == {hip.pid}


def test_only_work_launched_in_the_range_is_recorded_each_piece_with_an_arrow(gpu):
    hip = hip_program(gpu, "--source=hip", "--marker=step")
    for order in ("launch 9", "push", "copying-graph", "leave", "pop", "launch 9", "wait"):
        hip.do(order)
    hip.end()
    out = Outputs(gpu.capture)
    assert out.summary["losses"] == {}
    copies = int(gpu.release < "6.4")  # from then on, a graph copies with a kernel
    counts = out.summary["counts"]
    assert (counts["kernel"], counts.get("copy", 0)) == (6 - copies, copies)
    assert Counter((arrow["call"], arrow["category"]) for arrow in out.arrows()) == Counter(
        {
            ("hipGraphLaunch", "kernel"): 5 - copies,
            ("hipGraphLaunch", "copy"): copies,
            ("hipModuleLaunchKernel", "kernel"): 1,
        }
    )


@pytest.mark.parametrize(("last_function", "known"), [(459, True), (460, False)])
def test_a_later_hip_gives_its_kernels_and_if_it_is_known_their_calls(gpu, last_function, known):
    hip = library("hip_standin", soname="libamdhip64.so.7", link=["-Wl,-soname,libamdhip64.so.7"])
    result = gpu.record(
        program("late_hip"), hip, flags=["--source=hip"], LAST_FUNCTION=last_function
    )
    assert ("does not know this release of HIP" in result.stderr) != known
    out = Outputs(gpu.capture)
    assert any("does not know this release of HIP" in note for note in out.trace.notes) != known
    (kernel,) = out.rows(Dispatch)
    assert (kernel.kernel.symbol, kernel.end - kernel.start) == ("alpha", 500)
    assert [call.correlation for call in out.calls()] == ([kernel.correlation] if known else [])
    assert out.summary["losses"] == {"hip_record_unusable": 1}


@pytest.mark.rocm("6.3.3", "6.4.3", "7.2.4")
def test_after_a_kill_each_launch_is_recorded_or_counted(gpu):
    hip = hip_program(gpu, "--source=hip")
    hip.do("launch 9")
    hip.do("graph 6 1")
    eventually(lambda: kernels_in(gpu.capture).total() == 15)
    for order in ("queue 2500", "hang", "queue 4"):
        hip.do(order)
    assert Outputs(gpu.capture).summary["losses"] == {}  # while their records may yet come
    eventually(lambda: len(gpu.kernels()) >= 15 + 2500)
    os.kill(hip.pid, signal.SIGKILL)
    hip.process.wait()
    summary = Outputs(gpu.capture).summary
    lost = summary["losses"].pop("launch_not_reported_by_hip")
    assert (summary["counts"]["kernel"] + lost, summary["losses"]) == (15 + 2505, {})
    assert lost >= 5
    assert any("HIP had not yet reported" in note for note in summary["notes"])


@pytest.mark.rocm("6.3.3", "6.4.3", "7.2.4")
def test_a_kernel_has_one_name_in_and_out_of_graphs_and_from_each_source(gpu):
    symbols = ["_Z5scaleI3BoxIS0_IfEEEvmPi", "_Z4castIDF16_Lb1EEvmPi", "f"]
    captures = [gpu.folder / source for source in ("queues", "hip")]
    for gpu.capture in captures:
        hip = hip_program(gpu, f"--source={gpu.capture.name}")
        hip.do("tour")
        for symbol in symbols:
            hip.do(f"use {code_object('templates')} {symbol}")
            hip.do("graph 2 1")
            if symbol != symbols[1]:
                hip.do("launch 1")
        hip.end()
        assert kernels_in(gpu.capture) >= Counter(dict(zip(symbols, (3, 2, 3), strict=True)))
    changes = json.loads(wavespan("diff", *captures, "--json").stdout)["kernels"]
    assert len(changes) == len(symbols) + 2
    assert all(row["before_calls"] == row["after_calls"] for row in changes)


@pytest.mark.rocm("6.3.3", "6.4.3", "7.2.4")
def test_the_kernels_that_hip_leaves_out_of_a_graph_are_counted(gpu):
    hip = hip_program(gpu, "--source=hip")
    hip.do("interrupted-graph")
    hip.end()
    losses = Outputs(gpu.capture).summary["losses"]
    assert losses == ({"launch_not_reported_by_hip": 5} if gpu.release == "7.2.4" else {})
    assert kernels_in(gpu.capture)["alpha"] + sum(losses.values()) == 7


@pytest.mark.rocm("6.3.3", "6.4.3", "7.2.4")
@pytest.mark.parametrize("trace", ["kernel", "kernel,copy"])
def test_the_fills_of_a_graph_are_no_loss(gpu, trace):
    hip = hip_program(gpu, "--source=hip", f"--trace={trace}")
    hip.do("filling-graph")
    hip.end()
    assert (kernels_in(gpu.capture)["alpha"], Outputs(gpu.capture).summary["losses"]) == (3, {})


@pytest.mark.parametrize("source", ["hip", "queues"])
def test_an_exit_handlers_calls_are_recorded_and_its_kernels_counted(gpu, source):
    hip = hip_program(gpu, f"--source={source}", LAUNCH_AT_EXIT=1)
    hip.do("launch 2")
    hip.end()
    out = Outputs(gpu.capture)
    assert len(out.calls("hipModuleLaunchKernel")) == 5
    assert kernels_in(gpu.capture) == {"alpha": 2}
    assert out.summary["losses"] == {"launched_during_exit": 3}


def graph_notes(gpu):
    """Those beside the one that each capture with a graph has from this source."""
    notes = Outputs(gpu.capture).summary["notes"]
    return [note for note in notes if "graph" in note and HIPS_WORD not in note]


@pytest.mark.rocm("6.3.3", "6.4.3", "7.2.4")
@pytest.mark.parametrize("source", ["hip", "queues"])
@pytest.mark.parametrize("graph", [True, False])
def test_a_capture_says_when_it_takes_hips_word_for_a_graph(gpu, source, graph):
    hip = hip_program(gpu, f"--source={source}")
    hip.do("graph 2 3" if graph else "launch 3")
    hip.end()
    assert kernels_in(gpu.capture) == ({"alpha": 3, "beta": 3} if graph else {"alpha": 3})
    noted = sum(HIPS_WORD in note for note in Outputs(gpu.capture).summary["notes"])
    assert noted == (1 if graph and source == "hip" else 0)


def destroy_graphs(hip):
    """Return how many graphs were launched."""
    for order in ("destroy-finished 100", "destroy-running 100", "destroy-slow 100", "launch 0"):
        hip.do(order)
    hip.end()
    return 201 * 3


@pytest.mark.rocm("7.2.4")
@pytest.mark.parametrize("direct", [1, 0])
def test_a_graph_can_be_destroyed_before_hip_has_reported_it(gpu, direct):
    launches = destroy_graphs(
        hip_program(gpu, "--source=hip", AMD_DIRECT_DISPATCH=direct, **SPOILED)
    )
    assert kernels_in(gpu.capture) == {"alpha": launches * GRAPH_SIZE}
    assert Outputs(gpu.capture).summary["losses"] == {}
    assert graph_notes(gpu) == []


@pytest.mark.rocm("7.2.4")
def test_a_graph_can_be_destroyed_while_nothing_is_recorded(gpu):
    hip = hip_program(gpu, "--source=hip", "--trace=kernel", "--marker=step", **SPOILED)
    for order in ("destroy-finished 100", "destroy-running 100", "push", "launch 1", "pop"):
        hip.do(order)
    destroy_graphs(hip)
    assert kernels_in(gpu.capture) == {"alpha": 1}


@pytest.mark.rocm("7.2.4")
def test_a_graph_can_be_destroyed_when_the_callback_only_gives_calls(gpu, tmp_path):
    altered = shutil.copy(gpu.runtime.lib / "libamdhip64.so.7", tmp_path)
    with open(altered, "r+b") as file:
        elf = ELFFile(file)
        (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name("hipDeviceSynchronize")
        file.seek(next(elf.address_offsets(symbol["st_value"])))
        file.write(b"\x90" * 4)  # which hides the table
    variables = tracing(gpu) | SPOILED | {"WAVESPAN_TRACE": "hip", "VGPU_GPUS": 1}
    variables["LD_PRELOAD"] += f":{altered}"
    launches = destroy_graphs(Puppet(gpu.start(program("hip_orders"), code_object(), **variables)))
    out = Outputs(gpu.capture)
    (note,) = out.summary["notes"]
    assert "cannot find the function table" in note
    assert len(out.calls("hipGraphLaunch")) == launches


@pytest.mark.rocm("7.2.4")
def test_a_stream_can_be_destroyed_before_hip_has_reported_its_graphs(gpu):
    hip = hip_program(gpu, "--source=hip", **SPOILED)
    hip.do("destroy-streams 200")
    hip.end()
    assert kernels_in(gpu.capture) == {"alpha": 200 * 3 * GRAPH_SIZE}
    assert graph_notes(gpu) == []


@pytest.mark.rocm("6.0.2", "7.2.4")
def test_a_stream_can_be_destroyed_right_after_the_wait_for_its_kernels(gpu):
    hip = hip_program(gpu, "--source=hip", **SPOILED)
    hip.do("busy-streams 300")
    hip.end()
    assert kernels_in(gpu.capture) == {"alpha": 300 * 20}
    assert graph_notes(gpu) == []


@pytest.mark.rocm("7.2.4")
def test_a_change_to_a_graph_leaves_its_finished_launches_their_names(gpu):
    hip = hip_program(gpu, "--source=hip", **SPOILED)
    hip.do("update 60")
    hip.do("switch 60")
    hip.end()
    ran = [kernel["name"] for kernel in gpu.kernels() if kernel["name"] in ("alpha", "beta")]
    assert set(ran) == {"alpha", "beta"}
    out = Outputs(gpu.capture)
    assert [kernel.kernel.symbol for kernel in out.rows(Dispatch)] == ran
    (note,) = graph_notes(gpu)
    assert "disables nodes of a graph" in note


@pytest.mark.rocm("7.2.4")
def test_a_change_that_cannot_wait_for_hips_report_is_noted(gpu):
    hip = hip_program(gpu, "--source=hip", AMD_DIRECT_DISPATCH=0)
    hip.do("update-idle")
    hip.end()
    (note,) = graph_notes(gpu)
    assert "could not make sure" in note
    assert any("cannot be counted" in note for note in Outputs(gpu.capture).trace.notes)


def test_pc_samples_have_their_kernel_and_are_no_loss(gpu):
    hip = hip_program(gpu, "--source=hip", "--pc-sampling", *FAST)
    hip.do("graph 40 4")
    hip.end()
    run = Run(gpu, gpu.capture)
    assert {row["name"] for row in run.logged} == {"alpha", "beta"}
    assert tally(run.stored, "name", "offset") == tally(run.logged, "name", "offset")
    assert Outputs(gpu.capture).summary["losses"] == {}
