"""A call has a return code if it failed, and only then."""

import pyarrow.parquet as pq
import pytest

from support.calls import Outputs
from support.cli import wavespan
from support.gpu import VirtualGpu
from support.programs import code_object, program
from wavespan.schemas.records.host import Api

FAILURES = [("hipSetDevice", 101), ("hipEventElapsedTime", 600), ("hipMemcpyAsync", 1)]
HSA_INVALID_ARGUMENT = 0x1001


@pytest.fixture(scope="module")
def out(tmp_path_factory, release):
    with VirtualGpu(tmp_path_factory.mktemp("failing"), release) as gpu:
        flags = ["--trace=hip,hsa", "--hsa-signals"]
        variables = {"VGPU_GPUS": 1, "SATISFY_LAST": 1 if release == "6.3.3" else None}
        gpu.record(program("failing_calls"), code_object(), flags=flags, **variables)
    return Outputs(gpu.capture)


def test_hips_answers_and_texts_are_no_failures(out):
    calls = out.calls(api=Api.HIP)
    assert [(call.name, call.return_code) for call in calls if call.return_code] == FAILURES
    answers = {"hipGetLastError", "hipPeekAtLastError", "hipStreamQuery", "hipEventQuery"}
    assert {call.name for call in calls} > {*answers, "hipGetErrorString", "hipCreateChannelDesc"}


def test_hsas_values_and_indices_are_no_failures(out):
    last_of_hip = out.calls(api=Api.HIP)[-1]
    calls = [call for call in out.calls(api=Api.HSA) if call.thread == last_of_hip.thread]
    assert [(c.name, c.return_code) for c in calls if c.start > last_of_hip.end][:5] == [
        ("hsa_iterate_agents", 0),
        ("hsa_signal_create", 0),
        ("hsa_signal_load_relaxed", 0),
        ("hsa_amd_signal_wait_any", 0),
        ("hsa_signal_create", HSA_INVALID_ARGUMENT),
    ]
    on_indices = [call.return_code for call in calls if "_index_" in call.name]
    assert set(on_indices) == {0}


def test_perfetto_and_otlp_show_the_code_only_on_failed_calls(out):
    slices = [(each["name"], each["args"]) for each in out.perfetto.slices("hip")]
    assert [(n, args["return_code"]) for n, args in slices if "return_code" in args] == FAILURES
    spans = [span for span in out.spans("hip") if span["wavespan.return_code"] is not None]
    assert [(span.message.name, span["wavespan.return_code"]) for span in spans] == FAILURES


def test_parquet_has_the_code_only_on_failed_calls(out, tmp_path):
    wavespan("convert", out.capture, "-o", tmp_path / "t.parquet")
    rows = pq.read_table(tmp_path / "t.parquet", filters=[("category", "=", "hip")]).to_pylist()
    assert [(r["name"], r["return_code"]) for r in rows if r["return_code"] is not None] == FAILURES
