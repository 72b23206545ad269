"""llama.cpp moves its inputs and results with calls that HIP runs as kernels."""

import json

import pytest

from support.calls import Outputs
from support.cli import wavespan


@pytest.mark.rocm("7.2.4")
def test_each_source_has_the_bytes_of_every_copy_call_and_the_same_kernels(llama, gpu):
    captures = [gpu.folder / source for source in ("queues", "hip")]
    for gpu.capture in captures:
        options = "--n-prompt", 8, "--n-gen", 8, "--repetitions", 1
        command = llama.command(gpu, "llama-bench", *options)
        gpu.record(*command, flags=[f"--source={gpu.capture.name}"], cwd=llama.cwd)
        out = Outputs(gpu.capture)
        assert out.summary["losses"] == {}
        moving = [call for call in out.calls() if call.name.startswith(("hipMemcpy", "hipMemset"))]
        copies = {row["direction"]: row["bytes"] or 0 for row in out.summary["copies"]}
        assert copies.keys() >= {"host_to_device", "device_to_host"}
        assert sum(copies.values()) == sum(call.bytes for call in moving)
    changes = json.loads(wavespan("diff", *captures, "--json").stdout)["kernels"]
    assert len(changes) > 5
    assert all(row["before_calls"] == row["after_calls"] for row in changes)
