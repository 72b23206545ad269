"""Fixtures for all tests; docs/development.md shows how to use them."""

import os
import re

import pytest
from hypothesis import settings

from support import corpus as corpus_files
from support import receivers
from support.gpu import VirtualGpu
from toolchain import ROCM_RELEASES

# No setting of the caller may steer the product, least of all to a real OTLP endpoint.
_STEERING = re.compile(
    r"(OTEL_|WAVESPAN_(?!DEV_)|VGPU_|HSA_|SLURM_|OMPI_|PMIX?_).*"
    r"|TRACEPARENT|TRACESTATE|BAGGAGE|(LOCAL_)?RANK|WORLD_SIZE|.*_VISIBLE_DEVICES|FORCE_COLOR"
)
for _name in filter(_STEERING.fullmatch, list(os.environ)):
    del os.environ[_name]
# Or each of the many commands that the tests start compiles NumPy and Arrow afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--rocm",
        choices=ROCM_RELEASES,
        default=ROCM_RELEASES[0],
        help="the release of ROCr and HIP for tests that name none",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "every_rocm: repeat with the `gpu` of each ROCm release")
    config.addinivalue_line("markers", "rocm(release): use that release, whatever --rocm says")
    VirtualGpu.default_release = config.getoption("rocm")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("every_rocm"):
        metafunc.parametrize("gpu", ROCM_RELEASES, indirect=True)


@pytest.fixture
def gpu(request, tmp_path):
    pinned = request.node.get_closest_marker("rocm")
    release = pinned.args[0] if pinned else getattr(request, "param", None)
    with VirtualGpu(tmp_path, release) as virtual_gpu:
        yield virtual_gpu


@pytest.fixture(params=[None, "address", "thread"])
def any_gpu(request, tmp_path):
    """A `gpu` without a sanitizer, and with each."""
    with VirtualGpu(tmp_path, sanitizer=request.param) as virtual_gpu:
        yield virtual_gpu


@pytest.fixture(scope="session")
def corpus():
    """The corpus's runs by name."""
    return corpus_files.runs()


@pytest.fixture
def corpus_run(request, corpus):
    """One run, for tests marked with `support.corpus.each_run`."""
    return corpus[request.param]


@pytest.fixture
def rotel():
    """A receiver from which all that arrived can be read back."""
    with receivers.rotel() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def otel_collector():
    """The OpenTelemetry Collector's receiver, which only accepts or rejects."""
    with receivers.collector() as receiver:
        yield receiver
