"""`wavespan convert`, and the options that it shares with other verbs."""

import contextlib
import os
import pty
import subprocess

import pyarrow.parquet as pq
import pytest

from support.cli import WAVESPAN, environment, wavespan
from support.sketches import kernel_csv
from support.trace_processor import open_trace


@pytest.fixture
def run(tmp_path):
    return kernel_csv(tmp_path / "kernels.csv", ("gemm", 5000), ("add", 1000), ("gemm", 7000))


def test_several_outputs_get_the_same_selection(run, tmp_path):
    timeline, table = tmp_path / "new" / "t.pftrace", tmp_path / "t.parquet"
    said = wavespan("convert", run, "--kernel-exclude", "add", "-o", timeline, "-o", table).stderr
    assert [row["dur"] for row in open_trace(timeline).slices("kernel")] == [5000, 7000]
    assert pq.read_table(table)["duration_ns"].to_pylist() == [5000, 7000]
    assert f"wrote {timeline}" in said
    assert f"wrote {table}" in said
    assert said.count("no wall clock") == 1


def test_converting_into_the_inputs_folder_gives_the_same_bytes_again(run, tmp_path):
    outputs = []
    for _ in range(2):
        wavespan("convert", tmp_path, "-o", tmp_path / "t.parquet")
        outputs.append((tmp_path / "t.parquet").read_bytes())
    assert outputs[0] == outputs[1]


def test_the_anchor_sets_the_wall_clock(run, tmp_path):
    wavespan("convert", run, "--anchor", "2025-06-15T15:06:40Z", "-o", tmp_path / "t.parquet")
    assert pq.read_table(tmp_path / "t.parquet")["time"][1].value == 1_750_000_000 * 10**9 + 6000


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_not_overwritten_under_another_name(run, tmp_path, link):
    link(run, tmp_path / "alias.pftrace")
    outputs = ["-o", tmp_path / "first.parquet", "-o", tmp_path / "alias.pftrace"]
    before = run.read_bytes()
    assert "one of the inputs" in wavespan("convert", run, *outputs, status=2).stderr
    assert (tmp_path / "alias.pftrace").read_bytes() == before
    assert not (tmp_path / "first.parquet").exists()


def test_an_output_that_cannot_be_written_is_status_1(run, tmp_path):
    (tmp_path / "full.parquet").symlink_to("/dev/full")
    said = wavespan("convert", run, "-o", tmp_path / "full.parquet", status=1).stderr
    assert "No space left" in said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "t.txt"], ".pftrace"),
        (["--last", "1s", "--from", "0"], "either --last"),
        (["--from", "2s", "--to", "1s"], "before --from"),
        (["--category", "kernel,kernels"], "'kernels' is none of"),
        (["--rank", "3-1"], "not a rank"),
        (["--kernel-include", "a("], "not a regular expression"),
        (["--marker", "step"], "has no markers"),
    ],
)
def test_bad_usage_is_explained(run, tmp_path, flags, message):
    output = tmp_path / "t.parquet"
    assert message in wavespan("convert", run, "-o", output, *flags, status=2).stderr
    assert not output.exists()


def test_a_terminal_sees_progress(run, tmp_path):
    screen, terminal = pty.openpty()
    command = [WAVESPAN, "convert", run, "-o", tmp_path / "[t].parquet"]
    shown = b""
    with subprocess.Popen(command, stderr=terminal, env=environment(TERM="xterm")) as converting:
        os.close(terminal)
        with contextlib.suppress(OSError):  # EIO, once the command has ended
            while more := os.read(screen, 1 << 16):
                shown += more
    os.close(screen)
    assert converting.returncode == 0
    assert b"Writing [t].parquet" in shown
    assert b"100%" in shown
