"""A program that is built with a sanitizer runs under `record`, and its sanitizer still works."""

import pytest

from support.cli import wavespan_process
from support.programs import code_object, program
from support.puppet import kernels_in
from support.records import records
from wavespan.pipeline import gather
from wavespan.schemas.records.host import Marker


@pytest.mark.parametrize(
    ("sanitizer", "script"),
    [("address", ""), ("address", "export ASAN_OPTIONS=verbosity=0;"), ("thread", "")],
)
def test_it_runs_and_no_sanitizer_complains(tmp_path, sanitizer, script):
    command = ("sh", "-c", script + "exec $0", program("sanitized", sanitizer=sanitizer))
    assert wavespan_process("record", "-q", "-o", tmp_path, "--", *command).stderr == ""
    assert [row.text for row in records(gather([tmp_path]), Marker)] == ["sanitized"]


@pytest.mark.parametrize(("options", "status"), [(None, 9), ("exitcode=5", 5)])
def test_its_own_options_hold_and_its_faults_are_found(tmp_path, options, status):
    faulty = program("sanitized", sanitizer="address", flags=["-DOWN_DEFAULTS"]), "fault"
    arguments = ("record", "-o", tmp_path, "--", *faulty)
    result = wavespan_process(*arguments, ASAN_OPTIONS=options, status=status)
    assert "heap-use-after-free" in result.stderr


def test_its_kernels_are_recorded(gpu):
    command = (program("puppet", sanitizer="address"), code_object())
    # The runtime itself leaks, and frees some memory with the wrong function.
    gpu.record(*command, input="launch 5", ASAN_OPTIONS="detect_leaks=0:alloc_dealloc_mismatch=0")
    assert kernels_in(gpu.capture) == {"alpha": 5}
