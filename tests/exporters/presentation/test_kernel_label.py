import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wavespan.exporters.presentation.kernel_label import LONGEST_LABEL, kernel_label

TORCH = "void at::native::"


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("triton_poi_fused_0", "triton_poi_fused_0"),
        ("add(float*, int) [clone .kd]", "add"),
        ("add.kd", "add"),
        ("ns::add", "add"),
        ("void rotary<c10::BFloat16, true>(long const*)", "rotary<BFloat16, true>"),
        ("void (anonymous namespace)::store<2l>((anonymous namespace)::Params)", "store<2l>"),
        ("std::enable_if<!(a), void>::type ck::Grid<1, 2>::run<float>(int)", "run<float>"),
        (
            TORCH + "reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::ArgMaxOps<float>"
            ", unsigned int, long, 4, 4> >(at::native::ReduceOp<float>)",
            "reduce_kernel<ArgMaxOps>",
        ),
        (
            TORCH + "elementwise<4, at::native::ceil_kernel_cuda(at::Iter&)::{lambda()#1}>(int)",
            "elementwise<ceil_kernel_cuda>",
        ),
        ("void gemm<" + "Tile<1, 2>, " * 900 + "int>(int)", "gemm<…>"),
        ("Cijk_" + "MT64_" * 80, "Cijk_" + "MT64_" * 7 + "MT6…" + "MT64_" * 4),
        ("_ZN5aiter7rmsnormIDF16bLi256EEEvPT0_", "rmsnorm"),
        ("_Z3add3foo", "add"),
        ("_Z99cut", "_Z99cut"),
        ("<unknown>", "<unknown>"),
        ("", "unknown kernel"),
    ],
)
def test_label(name, label):
    assert kernel_label(name) == label


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"<>():_ 1a\n", "::", "_Z", "_ZN", "x" * 40])).map("".join))
def test_any_name_has_a_short_label(name):
    assert 0 < len(kernel_label(name)) <= LONGEST_LABEL
