"""Kernel symbols become C++ names."""

import pytest

from support.sketches import Sketch, trace_of
from wavespan.pipeline import prepare
from wavespan.schemas.records.identity import Kernel
from wavespan.stages.demangle import demangle_with_libstdcxx, demangled


@pytest.mark.parametrize("demangler", [demangled, demangle_with_libstdcxx])
@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN4blas4gemmIfLi128EEEvPKfPf", "void blas::gemm<float, 128>(float const*, float*)"),
        ("_Z4copyPDF16_S_", "copy(_Float16*, _Float16*)"),
        ("_Z4normILi16EDF16_EvPT0_", "void norm<16, _Float16>(_Float16*)"),
        ("_Z11cast_DF16_xPDF16_", "cast_DF16_x(_Float16*)"),
        ("_Z1kIXadL_Z2opffEEEvv", "void k<&op(float, float)>()"),
        (
            "_Z1kIiXadL_Z2opIiEvT_EEXadL_Z1gPFviEEEEvv",
            "void k<int, &void op<int>(int), &g(void (*)(int))>()",
        ),
        ("_Z1fiRA3_i", "f(int, int (&) [3])"),
    ],
)
def test_hip_symbols(demangler, symbol, name):
    assert demangler(symbol) == name


@pytest.mark.parametrize("demangler", [demangled, demangle_with_libstdcxx])
def test_bfloat16(demangler):
    assert demangler("_Z1fPKDF16b") == "f(std::bfloat16_t const*)"


@pytest.mark.parametrize(
    "symbol", ["f", "triton_poi_0", "_Z", "_Z99short", "_Z1f\0v", "_Z1\udcffv"]
)
def test_what_is_not_mangled_stays(symbol):
    assert demangled(symbol) == symbol


def test_names_that_the_input_gave_stay_as_written():
    run = Sketch()
    run.intern(1, Kernel(symbol="_Z1fi"))
    run.intern(2, Kernel(symbol="_Z1gi", name="as written"))
    kernels = prepare(trace_of(run)).processes[0].catalogue.kernels
    assert [kernel.name for kernel in kernels.values()] == ["f(int)", "as written"]
