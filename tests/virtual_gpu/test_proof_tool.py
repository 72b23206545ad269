"""What a tool sees through the runtime's hooks agrees with the virtual GPU's log."""

import re
from collections import Counter, defaultdict

import pytest

from support.cli import run
from support.gpu import CLOCK_SLACK_NS, RUNTIME_BLIT, json_lines
from support.programs import code_object, llvm_tool, program
from toolchain import proof_tool

# The tool uses intercept queues, which ROCr 7.2 breaks when `workload` fills one.
intercepting = pytest.mark.rocm("6.0.2", "6.1.0", "6.3.3", "6.4.3")
sampling = pytest.mark.rocm("6.3.3", "6.4.3")  # the earlier ones have no PC sampling


def trace(gpu, name, mode="pool", **variables):
    """Return the proof tool's records by kind."""
    out = gpu.folder / "proof.jsonl"
    tool = {"HSA_TOOLS_LIB": proof_tool(), "PROOF_MODE": mode, "PROOF_OUT": out}
    assert "vgpu:" not in gpu.run(program(name), code_object(), **tool, **variables).stderr
    records = defaultdict(list)
    for record in json_lines(out.read_text()):
        records[record["kind"]].append(record)
    return records


def match_kernels(gpu, traced):
    """Pair the tool's kernels with the log's, asserting that they agree."""
    truth, traced = (
        sorted(rows, key=lambda row: (row["queue"], row["start"]))
        for rows in (gpu.kernels(), traced)
    )
    pairs = list(zip(truth, traced, strict=True))
    for real, seen in pairs:
        assert all(real[key] == seen[key] for key in ("gpu", "queue", "name", "kernel_object"))
        assert real["grid"][0] == seen["grid_x"]
        assert max(abs(real[key] - seen[key]) for key in ("start", "end")) < CLOCK_SLACK_NS
    return pairs


def program_samples(gpu):
    return [row for row in gpu.truth("sample") if row["name"] != RUNTIME_BLIT]


@intercepting
@pytest.mark.parametrize("mode", ["handler", "pool"])
def test_hsa_kernels(gpu, mode):
    assert len(match_kernels(gpu, trace(gpu, "workload", mode)["kernel"])) == 800


def test_hip_kernels(gpu):
    assert len(match_kernels(gpu, trace(gpu, "hip_app")["kernel"])) >= 16


@sampling
def test_each_pc_sample_leads_to_its_dispatch(gpu):
    records = trace(gpu, "workload", PROOF_PCS_US=100)
    by_slot = defaultdict(list)
    for real, seen in match_kernels(gpu, records["kernel"]):
        by_slot[seen["gpu"], seen["doorbell"], seen["slot"]].append(real)

    def owner(sample):
        """Slots are reused, so the time picks among the dispatches that held this one."""
        kernel = min(
            by_slot[sample["gpu"], sample["doorbell"], sample["slot"]],
            key=lambda k: max(k["start"] - sample["time"], sample["time"] - k["end"]),
        )
        return kernel["queue"], kernel["index"]

    seen = Counter((*owner(sample), sample["pc"]) for sample in records["sample"])
    real = Counter((s["queue"], s["index"], s["pc"]) for s in program_samples(gpu) if not s["lost"])
    assert seen == real
    assert len(real) > 1000


@sampling
def test_pc_samples_hit_every_instruction_and_nothing_between(gpu):
    listing = run(llvm_tool("llvm-objdump"), "-d", code_object()).stdout
    starts = set()
    for entry, name, body in re.findall(r"(?ms)^([0-9a-f]+) <(\w+)>:\n(.*?s_endpgm.*?)$", listing):
        starts |= {(name, int(at, 16) - int(entry, 16)) for at in re.findall(r"// (\w+):", body)}
    trace(gpu, "workload", PROOF_PCS_US=100)
    assert {name for name, _ in starts} == {"alpha", "beta"}
    assert {(sample["name"], sample["offset"]) for sample in program_samples(gpu)} == starts


@sampling
def test_a_full_sample_buffer_loses_samples_and_says_so(gpu):
    records = trace(gpu, "workload", PROOF_PCS_US=1000, VGPU_PCS_WAVES=2000, VGPU_GPUS=1)
    lost = Counter(sample["lost"] for sample in gpu.truth("sample"))
    assert len(records["sample"]) == lost[False]
    assert 0 < sum(session["lost"] for session in records["session"]) <= lost[True]
