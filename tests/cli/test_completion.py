"""Completion, through the function that the help text tells users to give to bash."""

import os
import re
import shlex

import pytest

from support.cli import WAVESPAN, run, wavespan


def offered(line):
    """What bash is told at a TAB after this line: words, or its own way to complete."""
    (set_up,) = re.findall(r"eval .*", wavespan("--help").stdout)
    words = line.split(" ")
    script = f"""
        {set_up}
        compopt() {{ echo "bash's $2"; }}
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        $(complete -p wavespan | awk '{{ print $(NF - 1) }}') wavespan
        for word in "${{COMPREPLY[@]}}"; do echo "$word"; done
    """
    result = run("bash", "-c", script, PATH=f"{WAVESPAN.parent}:{os.environ['PATH']}")
    assert result.stderr == ""
    return result.stdout.splitlines()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("wavespan d", ["diff", "doctor"]),
        ("wavespan record --do", ["--dormant"]),
        ("wavespan record --trace kernel,h", ["kernel,hip", "kernel,hsa"]),
        ("wavespan env --format k", ["kubernetes"]),
        ("wavespan record -o ", ["bash's dirnames"]),
        ("wavespan record -o run -- python tr", ["bash's default"]),
        ("wavespan convert ", ["bash's default"]),
    ],
)
def test_bash_completes(line, expected):
    assert offered(line) == expected
