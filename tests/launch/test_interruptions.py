"""Signal handlers, fork handlers and cancellation, in the middle of the collector's work."""

import pytest

import wavespan
from support.collector import tracing
from support.programs import code_object, program
from wavespan.pipeline import gather


def played(gpu, scene, **variables):
    command = program("interruptions", link=["-rdynamic"]), scene, code_object()
    variables = tracing(gpu) | {"WAVESPAN_TRACE": "kernel,marker,kfd"} | variables
    assert gpu.run(*command, timeout=120, **variables).stderr == ""
    return wavespan.load(gpu.capture)


def texts(trace):
    return sorted(trace.table("marker")["name"].to_pylist())


def test_the_programs_fork_handlers_may_wait_for_a_thread_that_records_and_record_too(gpu):
    trace = played(gpu, "fork_handlers")
    assert texts(trace) == ["before", "in the child's handler", "under the lock"]


@pytest.mark.parametrize("categories", ["marker", "all"])
def test_the_collectors_fork_handlers_allocate_nothing(gpu, categories):
    assert texts(played(gpu, "fork_allocates_nothing", WAVESPAN_TRACE=categories)) == ["after"]


def test_a_signal_handler_may_mark_and_exit(gpu):
    trace = played(gpu, "exit_in_a_handler")
    assert (texts(trace), trace.losses) == (["before"], {"marker_inside_marker": 1})
    assert gather([gpu.capture]).processes[0].catalogue.ending.orderly


def test_a_thread_is_not_cancelled_inside_the_collector(gpu):
    assert texts(played(gpu, "cancelled")) == ["before", "cancelled"]


def test_a_child_of_vfork_that_exits_leaves_the_recording_on(gpu):
    assert texts(played(gpu, "exit_after_vfork")) == ["after", "before"]


def test_the_forked_worker_of_a_gpu_process_has_its_markers(gpu):
    (row,) = played(gpu, "forked_worker").table("marker").to_pylist()
    assert (row["name"], row["unfinished"]) == ("load", False)
    catalogues = [process.catalogue for process in gather([gpu.capture]).processes]
    has_gpus = {catalogue.process.pid: bool(catalogue.agents) for catalogue in catalogues}
    assert (has_gpus.pop(row["pid"]), list(has_gpus.values())) == (False, [True])
    assert [(each.ending.orderly, each.notes) for each in catalogues] == [(1, [])] * 2


def test_a_forked_worker_that_dies_inside_a_range_did_not_end_in_order(gpu):
    played(gpu, "killed_worker")
    processes = gather([gpu.capture]).processes
    assert sorted(process.catalogue.ending.orderly for process in processes) == [0, 1]


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"WAVESPAN_PAUSED": 1}, ["resumed by its parent", "resumed by itself"]),
        ({"WAVESPAN_DELAY_MS": 100}, ["resumed by its parent", "resumed by itself", "untouched"]),
        ({"WAVESPAN_DURATION_MS": 100}, []),
    ],
)
def test_a_forked_worker_records_when_its_parent_would(gpu, window, expected):
    trace = played(gpu, "late_workers", **window)
    assert texts(trace) == expected


def test_a_range_that_begins_in_the_delay_and_ends_as_the_recording_does_is_kept(gpu):
    window = {"WAVESPAN_DELAY_MS": 300, "WAVESPAN_DURATION_MS": 300}
    assert texts(played(gpu, "range_around_the_recording", **window)) == ["around"]


def test_a_thread_for_each_request_loses_neither_records_nor_names(gpu):
    trace = played(gpu, "thread_per_request")
    assert trace.losses == {}
    assert texts(trace) == ["request"] * 3000


def test_an_eventfd_that_takes_the_number_of_ours_is_left_alone(gpu):
    assert played(gpu, "reused_eventfd").losses == {}
