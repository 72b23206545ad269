"""`wavespan diff`, also as a gate in CI."""

import json

import pytest

from support.cli import wavespan
from support.sketches import kernel_csv


@pytest.fixture
def runs(tmp_path):
    before = [("gemm", 100_000), ("add", 1000), ("old", 50), ("norm", 3000)]
    after = [("gemm", 110_000), ("add", 500), ("new", 70), ("norm", 3000), ("norm", 3000)]
    return kernel_csv(tmp_path / "a.csv", *before), kernel_csv(tmp_path / "b.csv", *after)


def test_the_change_that_matters_most_comes_first(runs):
    result = json.loads(wavespan("diff", *runs, "--json").stdout)
    assert [(row["name"], row["status"], row["change_percent"]) for row in result["kernels"]] == [
        ("gemm", "slower", 10),
        ("add", "faster", -50),
        ("new", "added", None),
        ("old", "removed", None),
        ("norm", "same", 0),
    ]
    assert (result["before_total_ns"], result["after_total_ns"]) == (104_050, 116_570)
    assert "gemm slower 100 µs 110 µs +10.0%" in " ".join(wavespan("diff", *runs).stdout.split())


@pytest.mark.parametrize(
    ("flags", "culprit"),
    [
        (["9.9"], "gemm (+10.0%)"),
        (["10%"], None),
        (["0", "--min-total", "1ms"], None),
        (["0", "--kernel-exclude", "gemm"], None),
        (["50", "--by", "total"], "norm (+100.0%)"),
        (["11", "--by", "total", "--min-total", "10us"], "all kernels together (+12.0%)"),
    ],
)
def test_the_gate(runs, flags, culprit):
    result = wavespan("diff", *runs, "--json", "--fail-above", *flags, status=1 if culprit else 0)
    assert json.loads(result.stdout)["failed"] == bool(culprit)
    assert culprit in result.stderr if culprit else not result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["5", "--kernel-include", "old|new"], "no kernel in common"),
        (["5", "--kernel-include", "old"], "no timed kernels"),
        (["nan"], "not a percentage"),
    ],
)
def test_a_gate_that_could_not_fail_is_an_error(runs, flags, message):
    assert message in wavespan("diff", *runs, "--fail-above", *flags, status=2).stderr
