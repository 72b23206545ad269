"""The flags and command lines that the pages on recording name are those that wavespan takes."""

import re
import shlex

import pytest

from toolchain import ROOT
from wavespan.cli import cli
from wavespan.cli.rocprofv3_flags import ADVICE, TRACES

RECORDING, ROCPROFV3 = (
    (ROOT / "docs" / name).read_text() for name in ("recording.md", "from-rocprofv3.md")
)


def flags_in(text):
    return set(re.findall(r"`(--?[A-Za-z][\w-]*)[` ]", text))


def flags_of(verb):
    return {flag for option in cli.get_command(None, verb).params for flag in option.opts}


@pytest.mark.parametrize(
    "line", re.findall(r"^    .*?\bwavespan (\w[^>)\n]*)", RECORDING + ROCPROFV3, re.MULTILINE)
)
def test_each_command_line_parses(line):
    verb, *arguments = shlex.split(line.replace("PID", "1"))
    context = cli.get_command(None, verb).make_context(verb, arguments)
    if "--" in arguments:
        assert list(context.params["program"]) == arguments[arguments.index("--") + 1 :]


def test_the_flags_that_carry_over_from_rocprofv3_are_taken_and_none_is_left_out():
    table = ROCPROFV3.split("\n## ")[1]
    for verb in ("record", "env", "attach"):
        assert flags_in(table) <= flags_of(verb)
    assert flags_in(table) >= {flag for spellings in TRACES for flag in spellings}
    assert flags_in(ROCPROFV3) >= {flag for spellings in ADVICE for flag in spellings}
