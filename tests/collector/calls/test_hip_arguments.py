"""The stream and size of the HIP calls that pass them in an unusual way."""

import pytest

from support.calls import Outputs, hip_program
from wavespan.schemas.records.gpu import Dispatch

#: The function, its stream's number and its bytes.
LAUNCHES = [
    ("hipConfigureCall", 1, 0),
    ("hipConfigureCall", 2, 0),
    ("hipConfigureCall", 0, 0),
    ("hipLaunchByPtr", 2, 0),
    ("hipLaunchByPtr", 1, 0),
    ("hipLaunchCooperativeKernelMultiDevice", 2, 0),
    ("hipExtLaunchMultiKernelMultiDevice", 1, 0),
    ("hipExtLaunchMultiKernelMultiDevice", None, 0),
    ("hipExtLaunchMultiKernelMultiDevice", None, 0),
    ("hipModuleLaunchCooperativeKernelMultiDevice", 1, 0),
]
THROUGH_THE_TABLE = [
    ("hipSignalExternalSemaphoresAsync", 1, 0),
    ("hipWaitExternalSemaphoresAsync", 2, 0),
    ("hipMemMapArrayAsync", 1, 0),
]
FROM_ROCM_7 = [
    ("hipMemcpyBatchAsync", 2, 32100),
    ("hipMemcpyBatchAsync", 1, 0),
    ("hipMemcpy3DBatchAsync", 2, 0),
    ("hipMemPrefetchAsync_v2", 1, 777),
]


@pytest.mark.rocm("6.0.2", "6.3.3", "7.2.4")
def test_each_call_has_its_stream_and_size(gpu):
    gpu.record(gpu.program("hip_rare_calls"), VGPU_GPUS=1)
    out = Outputs(gpu.capture)
    expected = LAUNCHES + THROUGH_THE_TABLE * (gpu.release >= "6.1")
    expected += FROM_ROCM_7 * (gpu.release >= "7")
    names = {name for name, *_ in expected}
    calls = [call for call in out.calls() if call.name in names]
    assert [(c.name, c.stream.number if c.stream else None, c.bytes) for c in calls] == expected
    if gpu.release >= "7":
        assert [kernel.stream.number for kernel in out.rows(Dispatch)] == [2, 2, 2]
        assert [(row["calls"], row["bytes"]) for row in out.summary["copies"]] == [(3, 32100)]


@pytest.mark.rocm("6.0.2", "6.3.3", "7.2.4")
def test_a_stream_that_is_destroyed_unrecorded_is_still_told_from_the_next(gpu):
    hip = hip_program(gpu, "--marker=step")
    for order in ("push", "renew", "launch 1", "pop", "renew", "push", "launch 1", "pop"):
        hip.do(order)
    hip.end()
    before, after = Outputs(gpu.capture).rows(Dispatch)
    assert before.stream.number != after.stream.number
