"""The page for rocprofv3's users names the flags that wavespan takes."""

import re

from toolchain import ROOT
from wavespan.cli import cli
from wavespan.cli.options.rocprofv3 import ADVICE, TRACES

ROCPROFV3 = (ROOT / "docs" / "from-rocprofv3.md").read_text()


def flags_in(text):
    return set(re.findall(r"`(--?[A-Za-z][\w-]*)[` ]", text))


def flags_of(verb):
    return {flag for option in cli.get_command(None, verb).params for flag in option.opts}


def test_the_flags_that_carry_over_from_rocprofv3_are_taken_and_none_is_left_out():
    table = ROCPROFV3.split("\n## ")[1]
    for verb in ("record", "env", "attach"):
        assert flags_in(table) <= flags_of(verb)
    assert flags_in(table) >= {flag for spellings in TRACES for flag in spellings}
    assert flags_in(ROCPROFV3) >= {flag for spellings in ADVICE for flag in spellings}
