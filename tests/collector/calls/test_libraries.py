"""What no package has, through stand-ins: a newer RCCL, rocDecode and rocJPEG. And HSA by itself.

The real RCCL is in tests/apps.
"""

from collections import Counter

import pytest

from support.calls import Outputs
from support.collector import other_runtime, tracing
from support.gpu import VirtualGpu
from support.programs import code_object, library, program
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Api, Collective


@pytest.fixture(scope="module")
def ranks(tmp_path_factory, release):
    """Its table is both found and offered, and another profiler hooks it in between."""
    standin = library("rccl_standin", soname="librccl.so.1")
    collectives = program("collectives", link=[standin, "-rdynamic"])
    outputs = []
    for rank in (0, 1):
        with VirtualGpu(tmp_path_factory.mktemp("rccl"), release) as gpu:
            gpu.record(collectives, code_object(), rank, VGPU_GPUS=1)
            outputs.append(Outputs(gpu.capture))
    return outputs


def test_a_newer_rccls_collectives_are_each_recorded_once(ranks):
    rows = ranks[0].rows(Collective)
    assert [(c.name, c.count, c.bytes, c.ranks, c.sequence, c.return_code) for c in rows] == [
        ("ncclAllReduce", 1 << 33, 1 << 34, 2, 1, 0),  # it is still in progress
        ("ncclAlltoAll", 3, 3, 2, 2, 0),
        ("ncclAlltoAllv", 11, 88, 2, 3, 0),
        ("ncclAlltoAll", 4, 4, 3, 1, 0),
        ("ncclAlltoAll", 5, 5, 4, 1, 0),
    ]
    assert [k.collective for k in ranks[0].rows(Dispatch)] == [c.correlation for c in rows]
    assert [(call.name, call.return_code) for call in ranks[0].calls(api=Api.RCCL)] == [
        ("ncclCommInitRank", 0),
        ("ncclCommGetUniqueId", 0),
        *[("ncclCommGrow", 0)] * 2,
        ("ncclCommRevoke", 5),
    ]


def test_a_grown_communicator_agrees_where_its_ranks_pass_the_id(ranks):
    first, second = ([c.communicator for c in out.rows(Collective)] for out in ranks)
    assert first[:4] == second[:4]
    assert len({*first, *second}) == 4
    assert ranks[0].summary["losses"] == {"communicator_not_matched": 1}


def test_a_longer_table_gets_one_note(ranks):
    (note,) = (note for note in ranks[0].summary["notes"] if "newer" in note)
    assert note.startswith("RCCL is newer than this wavespan: calls to 1 of its functions")


def test_an_rccl_without_a_table_is_named_in_a_note(gpu):
    standin = library("rccl_standin", soname="librccl.so.1", flags=["-DWITHOUT_TABLE"])
    gpu.record(program("agents", link=["-Wl,--no-as-needed", standin, "-Wl,--as-needed"]))
    (note,) = Outputs(gpu.capture).summary["notes"]
    assert note.startswith("librccl.so.1 was built without rocprofiler-register")


def test_media_calls_pass_unchanged_and_reach_every_output(gpu):
    gpu.record(program("media"), flags=["--trace", "rocdecode,rocjpeg"])
    out = Outputs(gpu.capture)
    assert out.summary["counts"] == {"rocdecode": 11, "rocjpeg": 9}
    for category, first, seventh, last in (
        ("rocdecode", "rocDecCreateVideoParser", "rocDecDecodeFrame", "rocDecGetErrorName"),
        ("rocjpeg", "rocJpegStreamCreate", "rocJpegDecode", "rocJpegGetErrorName"),
    ):
        names = [each["name"] for each in out.perfetto.slices(category)]
        assert (names[0], names[6], names[-1]) == (first, seventh, last)
        assert sorted(span.message.name for span in out.spans(category)) == sorted(names)
    # Each returns an address, which only the functions that name an error do in truth.
    assert [call.name for call in out.calls() if not call.return_code] == [
        "rocDecGetErrorName",
        "rocJpegGetErrorName",
    ]
    (note,) = out.summary["notes"]
    assert note.startswith("rocJPEG is newer than this wavespan: calls to 3 of its functions")


def test_a_longer_table_of_hsa_gets_a_note_if_its_calls_are_recorded(gpu):
    variables = tracing(gpu, other_runtime()) | {"WAVESPAN_TRACE": "hsa"}
    gpu.run(program("agents"), **variables, AS_AMD_FUNCTIONS=87)
    (note,) = Outputs(gpu.capture).summary["notes"]
    assert note.startswith("HSA's AMD extension is newer than this wavespan: calls to 11 of its")


def test_hsas_signal_and_index_calls_are_recorded_on_request(gpu):
    gpu.record(program("workload"), code_object(), flags=["--hsa-signals"])
    out = Outputs(gpu.capture)
    names = Counter(call.name for call in out.calls(api=Api.HSA))
    assert any(name.startswith("hsa_signal_wait") for name in names)
    reserving = {call.correlation for call in out.calls() if "write_index" in call.name}
    kernels = out.rows(Dispatch)
    assert len(kernels) == len(gpu.kernels())
    assert {kernel.correlation for kernel in kernels} <= reserving
