"""The collector gets into each kind of runtime, beside other tools, and brings nothing along."""

import json
import re

import pytest

from support.cli import WAVESPAN, run
from support.collector import (
    assert_agree,
    faithful_trace,
    other_runtime,
    preloading,
    tracing,
)
from support.gpu import json_lines
from support.programs import code_object, llvm_tool, program
from support.puppet import kernels_in
from toolchain import ROOT, proof_tool
from wavespan.launch.environment import COLLECTOR
from wavespan.pipeline import gather


def shapes():
    return program("launches"), "shapes", code_object("shapes")


def test_the_declared_abi_is_that_of_the_real_headers():
    check = ROOT / "tests" / "collector" / "programs" / "abi_check.cpp"
    program(check, flags=["-DAMD_INTERNAL_BUILD"])
    declared = re.findall(
        r"(\w+)\{\s*Table::", (ROOT / "native/collector/hsa/functions.h").read_text()
    )
    checked = re.findall(r"^FUNCTION\((\w+),", check.read_text(), re.MULTILINE)
    assert set(declared) - set(checked) == {"amd_queue_create", "counted_queue_acquire"}  # newer


def test_it_exports_only_entry_points_and_needs_only_the_c_library():
    symbols = run(llvm_tool("llvm-nm"), "-Dj", "--defined-only", COLLECTOR).stdout.split()
    entry = r"HSA_AMD_TOOL_PRIORITY|On(L|Unl)oad|rocprofiler_register_library_api_table"
    entry += "|__gmon_start__|__asan_default_options|ncclCommInitRankScalable|ncclGroupSimulateEnd"
    assert "OnLoad" in symbols
    assert [
        name for name in symbols if not re.fullmatch(rf"{entry}|roctx\w+|wavespan_\w+", name)
    ] == []
    dynamic = run(llvm_tool("llvm-readelf"), "-d", COLLECTOR).stdout
    needed = set(re.findall(r"Shared library: \[(.*?)\.so", dynamic))
    assert {"libc"} <= needed <= {"libc", "libm", "libdl", "libpthread", "ld-linux-x86-64"}
    assert "NODELETE" in dynamic


def test_hsa_tools_lib_alone_loads_it(gpu):
    gpu.run(*shapes(), **tracing(gpu) | {"LD_PRELOAD": preloading(), "HSA_TOOLS_LIB": COLLECTOR})
    faithful_trace(gpu)


@pytest.mark.parametrize("on_load_runs", [True, False])
def test_on_amds_builds_it_takes_the_offered_tables_and_passes_them_on(gpu, on_load_runs):
    variables = tracing(gpu, other_runtime()) | {"AS_OFFER": 1}
    if not on_load_runs:
        variables |= {"LD_PRELOAD": preloading(other_runtime()), "AS_OFFER": COLLECTOR}
    # The runtime finds a loaded collector by itself, so only the first round can lack OnLoad.
    result = gpu.run(program("lifetimes"), "rounds", code_object(), **variables)
    assert result.stderr == "took hsa\n" * 4
    faithful_trace(gpu)
    assert kernels_in(gpu.capture) == {"alpha": 600, "beta": 600}


def test_on_an_unknown_table_version_the_program_runs_untraced_with_one_message(gpu):
    result = gpu.run(*shapes(), **tracing(gpu, other_runtime()), AS_ROOT_MAJOR=4, AS_OFFER=1)
    (message,) = (line for line in result.stderr.splitlines() if line != "took hsa")
    assert re.match(r"wavespan: .*version 4.* runs untraced", message)
    assert len(gpu.kernels()) == 400
    assert not gpu.capture.exists()


def test_queues_are_traced_whichever_call_made_them(gpu):
    command = (program("launches"), "newer_queues", code_object())
    assert gpu.run(*command, **tracing(gpu, other_runtime()), AS_AMD_FUNCTIONS=87).stderr == ""
    assert len(faithful_trace(gpu).processes[0].catalogue.queues) == 3


def test_a_batch_of_copies_passes_unchanged_and_is_counted(gpu):
    variables = tracing(gpu, other_runtime()) | {"WAVESPAN_TRACE": "copy"}
    gpu.run(program("launches"), "newer_copies", **variables, AS_AMD_FUNCTIONS=87)
    assert gather([gpu.capture]).losses == {"copy_batch_not_traced": 1}


@pytest.mark.every_rocm
def test_the_cooperative_queue_is_shared_and_traced(gpu):
    gpu.run(program("launches"), "cooperative", code_object(), **tracing(gpu))
    faithful_trace(gpu)


def test_a_second_tool_and_the_collector_both_see_every_kernel(gpu):
    out = gpu.folder / "proof.jsonl"
    result = gpu.record(*shapes(), flags=["-q"], HSA_TOOLS_LIB=proof_tool(), PROOF_OUT=out)
    assert result.stderr == ""
    faithful_trace(gpu)
    assert_agree(
        [(row["start"], row["end"], row["grid_x"]) for row in json_lines(out.read_text())],
        [(row["start"], row["end"], row["grid"][0]) for row in gpu.kernels()],
    )


def test_a_tool_that_was_loaded_first_is_named_as_a_conflict(gpu):
    variables = tracing(gpu) | {"HSA_TOOLS_LIB": proof_tool(), "PROOF_MODE": "passthrough"}
    (message,) = gpu.run(*shapes(), **variables).stderr.splitlines()
    assert "another HSA tool was loaded first" in message
    faithful_trace(gpu)


@pytest.mark.every_rocm
@pytest.mark.parametrize("source", ["auto", "queues"])
def test_doctor_and_the_capture_agree_that_queues_are_traced(gpu, source):
    gpu.record(*shapes(), flags=["--source", source])
    trace = faithful_trace(gpu)
    properties = trace.processes[0].catalogue.properties
    report = json.loads(gpu.run(WAVESPAN, "doctor", "--json").stdout)["runtimes"][0]
    assert report["kernel_source"] == properties["source"] == "queues"
    assert (report["kernel_source_reason"] == properties["source.reason"]) == (source == "auto")
    assert trace.notes == []
