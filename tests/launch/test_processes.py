"""However a program makes processes and threads, each kernel is recorded once, under its own."""

import sys
import tempfile
from collections import Counter

import pytest

from support.collector import tracing
from support.programs import code_object, library
from support.puppet import kernels_of
from support.records import records
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Dispatch, Unfinished


def live(gpu, life, **variables):
    """Play a scene of lives.cpp, and return its trace."""
    result = gpu.run(gpu.program("lives"), life, code_object(), **tracing(gpu) | variables)
    assert result.stderr == ""
    trace = gather([gpu.capture])
    assert trace.losses == {}
    return trace


def counts_by_pid(gpu, trace):
    """The kernels of each process, once it is sure that they are those of the GPU's log."""
    counts = {each.catalogue.process.pid: kernels_of(each).total() for each in trace.processes}
    assert len(list(gpu.capture.iterdir())) == len(counts)
    assert counts == Counter(row["pid"] for row in gpu.kernels())
    assert all(process.catalogue.ending.orderly for process in trace.processes)
    return counts


def test_idle_workers_leave_no_files_and_a_spawned_one_has_its_own_kernels(any_gpu):
    spawned, parent = sorted(counts_by_pid(any_gpu, live(any_gpu, "workers")).values())
    assert spawned == 3
    assert parent > 80


def test_a_child_that_runs_its_exit_handlers_does_not_close_the_parents_capture(any_gpu):
    assert list(counts_by_pid(any_gpu, live(any_gpu, "child_exits")).values()) == [20]


# ThreadSanitizer does not support new threads in the child of a process that has threads.
@pytest.mark.parametrize("any_gpu", [None, "address"], indirect=True)
def test_a_child_that_starts_the_runtime_afresh_gets_a_capture_of_its_own(any_gpu):
    counts = counts_by_pid(any_gpu, live(any_gpu, "forks_after_shut_down"))
    assert sorted(counts.values()) == [3, 20]


def test_a_process_keeps_what_it_recorded_before_exec(any_gpu):
    trace = live(any_gpu, "execs")
    before, after = sorted(trace.processes, key=lambda process: process.catalogue.ending.time)
    assert before.catalogue.process.pid == after.catalogue.process.pid
    unfinished = sum(batch.num_rows for batch in before.batches(Unfinished))
    assert kernels_of(before).total() + unfinished == 100
    assert kernels_of(after) == {"alpha": 3}


def test_kernels_keep_threads_that_ended_before_them(any_gpu):
    trace = live(any_gpu, "short_threads")
    assert list(counts_by_pid(any_gpu, trace).values()) == [201]
    assert len(set(records(trace, Dispatch, "thread"))) == 201


def test_many_threads_allocate_and_launch_at_once(any_gpu):
    trace = live(any_gpu, "allocators", WAVESPAN_TRACE="kernel,hsa,allocation")
    assert list(counts_by_pid(any_gpu, trace).values()) == [400]


POOL = """
import ctypes, multiprocessing, sys

def work(library, code):
    ctypes.CDLL(library).three((ctypes.c_char_p * 1)(code.encode()))

if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        worker = multiprocessing.get_context(method).Process(target=work, args=sys.argv[1:])
        worker.start()
        worker.join()
        assert worker.exitcode == 0
"""


def test_multiprocessing_workers_are_covered_and_their_parent_leaves_no_file(gpu, tmp_path):
    (tmp_path / "pool.py").write_text(POOL)
    command = (sys.executable, tmp_path / "pool.py", library("lives"), code_object())
    with tempfile.TemporaryDirectory() as short:  # the fork server's socket has to fit 108 bytes
        result = gpu.record(*command, TMPDIR=short)
    assert "recorded 9 kernels from 3 processes" in result.stderr
    assert len(list(gpu.capture.iterdir())) == 3
