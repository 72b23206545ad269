"""A filter of `record` selects the kernels that it selects for `summary`, or is refused."""

import random
import re

import pytest

from wavespan.launch.kernel_filter import UnusableFilter, for_collector, selects
from wavespan.stages.demangle import demangled

SYMBOLS = [
    *("alpha", "ALPHA_2", "xalpha", "Cijk_Ailk_MT64x64", "a-b", "f", ""),
    *("_Z5scaleI3BoxIS0_IfEEEvmPi", "_Z4castIDF16_Lb1EEvmPi", "_ZN4demo5scaleIfEEvmPT_"),
]


def assert_same_choice(patterns, symbols):
    native = for_collector(patterns)
    for symbol in symbols:
        texts = {symbol, demangled(symbol)} - {""}
        expected = any(re.search(pattern, text) for pattern in patterns for text in texts)
        assert selects(native, symbol) == expected, (patterns, native, symbol)


@pytest.mark.parametrize(
    "pattern",
    [
        *("(?i)ALPHA", r"\Aalpha", r"alpha\Z", "(?P<k>alpha)", "(?i:AL)pha", "(?i)a(?-i:L)"),
        *("(?x) al pha  # the first", "(?#why)^f$", "(?i)^[^a-z]", "x{,1}alpha$", "a{b", "[]a]$"),
        *("^(?!.*alpha)", r"^(?!.*\bscale)", r"MT\d+x\d{2}", r"\x61\154p"),
        *("", ".*", "^_ZN4demo", "<Box<Box<float>>>|Box<float> >", "cast<_Float16, true>", r"[\-]"),
        *("é|alpha", r"int\*\)$", "(?s)a.b"),
    ],
)
def test_these_select_what_summary_does(pattern):
    assert_same_choice([pattern], SYMBOLS)


def test_each_of_several_patterns_keeps_its_own_flags():
    assert_same_choice(["(?i)^ALPHA$", "cijk", "(?i)^F"], SYMBOLS)


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("(?<!x)alpha", "look-behind"),
        (r"(a)\1", "back-reference"),
        ("(?P<k>a)(?P=k)", "back-reference"),
        (r"a(?=\b)", "look-ahead"),
        ("[é]", "outside ASCII"),
        (r"\xe9", "outside ASCII"),
        ("a{100000}", "repeats too much"),
        pytest.param("a" * 40_000, "32 KiB", id="long"),
    ],
)
def test_these_are_refused(pattern, reason):
    with pytest.raises(UnusableFilter, match=reason):
        for_collector([pattern])


def test_random_patterns_select_what_summary_does_or_are_refused():
    chance = random.Random(1)
    pieces = [
        *"aabB_1 .|^$*+?-]{}#",
        *(r"\b", r"\B", r"\A", r"\Z", r"\w", r"\D", r"\.", r"\ ", "[a-b]", "[^B]", r"[\W1]"),
        *("{2}", "{,2}", "{1,}", "*?", "(?#c)"),
    ]
    groups = ("(", "(?:", "(?i:", "(?-i:", "(?x:", "(?=", "(?!")

    def pattern_of(depth):
        return "".join(
            f"{chance.choice(groups)}{pattern_of(depth - 1)})"
            if depth and chance.random() < 0.25
            else chance.choice(pieces)
            for _ in range(chance.randrange(5))
        )

    compared = 0
    for _ in range(2000):
        pattern = chance.choice(("", "", "(?i)", "(?x)")) + pattern_of(2)
        names = ["".join(chance.choices("aAbB_1 .-", k=chance.randrange(1, 6))) for _ in range(8)]
        try:
            re.compile(pattern)
            assert_same_choice([pattern], names)
            compared += 1
        except (re.error, UnusableFilter):
            continue
    assert compared > 1000
