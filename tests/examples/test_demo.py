"""`make demo` works from end to end, and its trace opens in the Perfetto UI."""

import re
import sys

import pytest

import demo
from support.gpu import VirtualGpu
from support.perfetto_ui import screenshot
from support.trace_processor import open_trace

pytestmark = [
    pytest.mark.skipif(demo.has_amd_gpu(), reason="the demo would use the real GPU"),
]


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    with VirtualGpu(tmp_path_factory.mktemp("demo")) as gpu:
        yield gpu


@pytest.fixture(scope="module")
def printed(gpu):
    # Only the log is asked for: the demo has to find the virtual GPU and ROCm by itself.
    variables = {"LD_PRELOAD": None, "LD_LIBRARY_PATH": None}
    return gpu.run(sys.executable, demo.__file__, gpu.folder, **variables).stdout


def test_it_names_the_gpu_and_prints_the_summary(printed):
    assert "using the virtual GPU" in printed
    assert "Answered 3 requests on each of 2 GPUs" in printed
    assert "flash_attention" in printed


def test_its_trace_has_every_kernel(gpu, printed):
    slices = open_trace(gpu.folder / "demo.pftrace").slices("kernel")
    traced = [row for row in slices if "llm::" in row["name"] or "llm::" in str(row["args"])]
    assert len(traced) == sum("3llm" in row["name"] for row in gpu.kernels()) == 3912


def test_its_trace_opens_in_the_ui(gpu, printed):
    tracks = [
        line.strip() for line in screenshot(gpu.folder / "demo.pftrace", gpu.folder / "ui.png")
    ]
    assert "GPUs" in tracks
    assert sum(bool(re.match(r"Queue \d+", name)) for name in tracks) >= 4
