"""OpenMM, which compiles its kernels while it runs, against the virtual GPU's log."""

from pathlib import Path

import pytest

from parts import part, pinned_python
from support.collector import faithful_trace
from support.gpu import VirtualGpu

ARGON = Path(__file__).with_name("programs") / "argon.py"
STEPS = 200


def assert_all_is_recorded(gpu, python, platform, **variables):
    result = gpu.record(
        *(*python, ARGON, platform, STEPS),
        PYTHONPATH=part("openmm"),
        OPENMM_CACHE_DIR=gpu.folder,
        XDG_CACHE_HOME=gpu.folder,  # for the compiler's own cache
        **variables,
    )
    assert result.stdout == f"{STEPS} steps on {platform}\n"
    assert "vgpu:" not in result.stderr
    assert sum(row["name"] == "computeNonbonded" for row in gpu.kernels()) >= STEPS
    faithful_trace(gpu)


@pytest.mark.rocm("6.3.3")
def test_on_hip_every_kernel_is_recorded_once(gpu):
    assert_all_is_recorded(gpu, [pinned_python()], "HIP")


@pytest.mark.rocm("7.2.4")
def test_on_opencl_every_kernel_is_recorded_once(tmp_path, release):
    with VirtualGpu(tmp_path, release, packages=["rocm-opencl-icd", "ocl-icd-libopencl1"]) as gpu:
        vendors = tmp_path / "vendors"
        vendors.mkdir()
        (vendors / "amd.icd").write_text(f"{min(gpu.runtime.lib.glob('libamdocl64.so*'))}\n")
        python = gpu.runtime.through_loader(pinned_python())
        assert_all_is_recorded(gpu, python, "OpenCL", OCL_ICD_VENDORS=vendors)
