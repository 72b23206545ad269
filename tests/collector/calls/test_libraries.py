"""RCCL, rocDecode and rocJPEG, through stand-ins that offer their tables; and HSA by itself."""

from collections import Counter

import pytest

from support.calls import Outputs
from support.gpu import VirtualGpu
from support.programs import code_object, library, program
from wavespan.schemas.records import Collective, Dispatch
from wavespan.schemas.records.host import Api, DataType


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Rank 0 also records HIP's calls, and rank 1 does not."""
    standin = library("rccl_standin", soname="librccl.so.1")
    collectives = program("collectives", link=[standin, "-rdynamic"])
    outputs = []
    for rank, categories in enumerate(["default", "kernel,rccl"]):
        with VirtualGpu(tmp_path_factory.mktemp("rccl")) as gpu:
            gpu.record(collectives, code_object(), rank, flags=["--trace", categories], VGPU_GPUS=1)
            outputs.append(Outputs(gpu.capture))
    return outputs


@pytest.mark.parametrize("rank", [0, 1])
def test_collectives_say_what_they_move_and_among_whom(ranks, rank):
    rows = ranks[rank].rows(Collective)
    assert [(c.name, c.count, c.bytes, c.peer, c.sequence) for c in rows[:12]] == [
        ("ncclAllReduce", 1 << 33, 1 << 34, -1, 1),
        ("ncclAllGather", 2, 8, -1, 2),
        ("ncclAllToAll", 3, 3, -1, 3),
        ("ncclAllToAllv", 11, 88, -1, 4),
        ("ncclSend", 4, 4, 1 - rank, 0),
        ("ncclRecv", 4, 4, 1 - rank, 0),
        ("ncclBroadcast", 5, 5, 1, 5),
        ("ncclGather", 6, 6, 0, 6),
        ("ncclScatter", 7, 7, 1, 7),
        ("ncclReduce", 8, 8, 1, 8),
        ("ncclReduceScatter", 9, 9, -1, 1),
        ("ncclAllGather", 10, 0, -1, 0),
    ]
    assert [c.data_type for c in rows[:2]] == [DataType.BFLOAT16, DataType.FLOAT32]
    assert [c.stream.number for c in rows[:11]] == [1] * 10 + [2]
    places = [(c.rank, c.ranks) for c in rows]
    assert places == [*[(rank, 2)] * 11, (-1, 0), (0, 1), (0, 2), (0, 2), (1, 2)]


def test_a_communicator_has_the_same_id_on_its_ranks_and_on_no_others(ranks):
    first, second = ([c.communicator for c in out.rows(Collective)] for out in ranks)
    assert first[:11] == second[:11]
    assert len(set(first[:10])) == len(set(first[13:])) == 1
    assert len({first[0], first[10], first[12], second[12], first[13], second[13]}) == 6


def test_kernels_are_tied_to_their_collectives_also_in_a_group(ranks):
    for out, grouped in zip(ranks, ([12, 14], [12, 12]), strict=True):
        counts = {c.correlation: c.count for c in out.rows(Collective)}
        kernels = sorted(out.rows(Dispatch), key=lambda kernel: kernel.id)
        *alone, one, other, last = (counts.get(kernel.collective) for kernel in kernels)
        assert alone == [1 << 33, 2, 3, 11, 4, 4, 5, 6, 7, 8, 9, 11]
        assert (sorted([one, other]), last) == (grouped, None)
    assert Counter(arrow["call"] for arrow in ranks[0].arrows()) == {"hipModuleLaunchKernel": 15}
    causes = Counter(arrow["call"] for arrow in ranks[1].arrows())
    assert (causes["ncclAllReduce"], causes["ncclGroupEnd"], causes.total()) == (1, 2, 14)


def test_rccl_reaches_every_output(ranks):
    out = ranks[0]
    others = [call.name.removeprefix("nccl") for call in out.calls(api=Api.RCCL)]
    assert others == [
        "CommSplit",
        "CommInitAll",
        *["GroupStart"] * 2,
        *["GroupEnd"] * 2,
        "CommDestroy",
    ]
    slices, spans = out.perfetto.slices("rccl"), out.spans("rccl")
    assert len(slices) == len(spans) == out.summary["counts"]["rccl"] == 16 + len(others)
    assert (slices[0]["args"]["bytes"], slices[0]["args"]["ranks"]) == (1 << 34, 2)
    (span,) = (span for span in spans if span.message.name == "ncclAllReduce")
    assert span["wavespan.bytes"] == 1 << 34
    assert not [note for note in out.summary["notes"] if "RCCL" in note]


def test_an_rccl_without_a_table_is_named_in_a_note(gpu):
    standin = library("rccl_standin", soname="librccl.so.1")
    gpu.record("sh", "-c", f'LD_PRELOAD="$LD_PRELOAD:{standin}" exec "$0"', program("agents"))
    assert any("RCCL was loaded" in note for note in Outputs(gpu.capture).summary["notes"])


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


def test_hsas_signal_and_index_calls_are_recorded_on_request(gpu):
    gpu.record(program("workload"), code_object(), flags=["--hsa-signals"])
    out = Outputs(gpu.capture)
    names = Counter(call.name for call in out.calls(api=Api.HSA))
    assert any(name.startswith("hsa_signal_wait") for name in names)
    reserving = {call.correlation for call in out.calls() if "write_index" in call.name}
    kernels = out.rows(Dispatch)
    assert len(kernels) == len(gpu.kernels())
    assert {kernel.correlation for kernel in kernels} <= reserving
