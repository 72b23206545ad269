"""Which kernels count as communication."""

import pytest

from support.kineto import events_of, write_trace
from support.sketches import Sketch, trace_of
from wavespan import load
from wavespan.analysis.summary import summarise
from wavespan.stages.clocks.collective_clock import series_of

DISPATCH = "void deep_ep::intranode::dispatch<8, 768>(int4*, float*)"
COMMUNICATING = [
    DISPATCH,
    "void deep_ep::internode_ll::combine<false, 7168, 9>(void*)",
    "EpDispatchIntraNodeKernel_bf16",
    "void mori::moe::EpCombineIntraNodeKernel<hip_bfloat16>(mori::moe::EpDispatchCombineArgs<int>)",
    "void aiter::reduce_scatter_cross_device_store<bf16, 8>(aiter::RankData*)",
    "void aiter::allgather_vec<bf16, 8>(aiter::RankData*)",
    "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*)",
    "two_shot_all_reduce_kernel_inplace",
    "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)",
    "void vllm::cross_device_reduce_2stage<half, 8>(vllm::RankData*)",
    "void quickreduce::allreduce_prototype_twoshot<int>(int)",
    "mscclKernel_Sum_half_Simple_false",
    "all_to_all_single_kernel",
]
COMPUTING = [
    "void at::native::reduce_kernel<512, 1, AllReduceOp>(int)",
    "void at::native::_scatter_gather_elementwise_kernel<256, 4>(int)",
    "small_reduce_kernel",
    "triton_poi_fused_add_all_reduce_3",
    "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
    "sweep_dispatch",
    "stepCombine",
]


@pytest.mark.parametrize("name", COMMUNICATING + COMPUTING)
def test_by_name(name):
    run = Sketch()
    run.kernel(10, 20, name)
    (gpu,) = summarise(trace_of(run))["agents"]
    assert gpu["communication_ns"] == 10 * (name in COMMUNICATING)


def test_an_exchange_between_experts_shows_the_straggler(tmp_path):
    for rank in (0, 1):
        write_trace(tmp_path / f"{rank}.json", events_of(rank, exchange=DISPATCH), rank)
    summary = load(tmp_path).summary()
    assert [row["communication_ns"] for row in summary["processes"]] == [1_500_000, 300_000]
    assert (summary["straggler"]["rank"], summary["straggler"]["basis"]) == (1, "communication")


def test_such_an_exchange_does_not_set_the_clocks():
    run = Sketch()
    for start, name in enumerate([DISPATCH, "allreduce"] * 3, 1):
        run.kernel(start * 10, start * 10 + 5, name)
    (series,) = series_of(run.finish()).values()
    assert series.starts.tolist() == [20, 40, 60]
