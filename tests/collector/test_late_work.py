"""What a process does while it exits is recorded or counted."""

import pytest

from support.calls import hip_program
from support.collector import other_runtime, tracing
from support.programs import code_object, library
from support.puppet import attach, ended, kernels_in
from support.records import records
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Copy, Dispatch, Unfinished
from wavespan.schemas.records.host import Marker


def play(gpu, scene, *preloaded, **variables):
    # Linked before the runtime, so that its destructor runs before the runtime's.
    plug_in = ["-Wl,--no-as-needed", library("plug_in"), "-Wl,--as-needed"]
    command = (gpu.program("late_work", flags=["-rdynamic"], link=plug_in), scene, code_object())
    variables = tracing(gpu, *preloaded) | {"WAVESPAN_TRACE": "kernel,copy,marker"} | variables
    assert "wavespan" not in gpu.run(*command, **variables, timeout=60).stderr
    trace = gather([gpu.capture])
    assert trace.processes[0].catalogue.ending.orderly
    return trace


@pytest.mark.parametrize(("excluded", "kernels"), [(None, 3), ("beta", 2)])
def test_the_markers_of_handlers_are_recorded_and_their_gpu_work_counted(gpu, excluded, kernels):
    trace = play(gpu, "in_handlers", WAVESPAN_KERNEL_EXCLUDE=excluded)
    kept = [len(records(trace, kind)) for kind in (Marker, Dispatch, Copy)]
    assert (kept, trace.losses) == ([3, kernels, 1], {"launched_during_exit": 2 * (kernels + 1)})


@pytest.mark.rocm("6.3.3")
def test_so_it_is_on_another_tools_intercept_queue(gpu):
    trace = play(gpu, "in_handlers", other_runtime(), AS_BATCHES="singly")
    assert (len(records(trace, Dispatch)), trace.losses) == (3, {"launched_during_exit": 8})


@pytest.mark.rocm("6.3.3")
def test_and_when_the_process_is_attached_to(gpu):
    hip = hip_program(gpu, "--dormant", LAUNCH_AT_EXIT=1)
    attacher = attach(gpu, hip.pid, gpu.capture)
    hip.end()
    assert "launched_during_exit: 3 records" in ended(attacher)


def test_a_runtime_that_an_exit_handler_starts_is_traced(gpu):
    assert play(gpu, "in_a_new_round").losses == {}
    assert kernels_in(gpu.capture) == {"alpha": 4, "beta": 2}


def test_the_books_of_a_thread_that_launches_through_the_exit_balance(any_gpu):
    trace = play(any_gpu, "on_another_thread")
    kept = sum(len(records(trace, kind)) for kind in (Dispatch, Unfinished, Copy))
    assert trace.losses["launched_during_exit"] >= 8
    assert kept + sum(trace.losses.values()) == 4 * len(records(trace, Marker))
