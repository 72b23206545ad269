import pytest

from support.gpu import VirtualGpu
from support.sampled import FAST, Run


@pytest.fixture(scope="session")
def run(tmp_path_factory, release):
    """Two GPUs with full 64-slot rings, overlapping kernels, new queues and reloaded code."""
    with VirtualGpu(tmp_path_factory.mktemp("sampled"), release) as gpu:
        orders = "rings 150", "overlap", "requeue", "rings 70", "reload", "rings 10"
        yield Run.recorded(gpu, *orders, flags=FAST)
