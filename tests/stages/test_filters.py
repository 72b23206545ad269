"""Each filter keeps what it should, whole."""

import numpy as np
import pytest

from support.records import records
from support.sketches import Sketch, trace_of
from wavespan.pipeline import prepare
from wavespan.schemas.arrow import make_batch, schema_of
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.gpu import CounterValue, Dispatch, Unfinished, Untimed
from wavespan.schemas.records.host import Api, Call, Marker
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.records.sampling import PcSample
from wavespan.schemas.streams.ordering import Chunk, events_of, window_of
from wavespan.schemas.trace import ProcessTrace, Trace, Window
from wavespan.stages.select.selection import Selection


@pytest.fixture(scope="module")
def trace():
    run = Sketch()
    run.range(1000, 1100, "step 1")
    run.range(1100, 1200, "step 10")
    for launch, start, name in [(1010, 1150, "gemm<f>"), (1100, 1300, "gemv"), (1500, 1600, "add")]:
        run.kernel(start, start + 100, name, launch=launch)
        run.call(launch + 1, launch + 5, "hipLaunchKernel")
        ids = {"dispatch": run.id_of(Kernel, name), "kernel": run.id_of(Kernel, name)}
        run.append(CounterValue(start, start + 100, **ids))
        run.append(PcSample(start + 1, **ids))
    run.call(1012, 1013, "hsa_signal_store", Api.HSA)
    run.kernel(1550, 2000, "hung", kind=Unfinished, launch=1550)
    run.kernel(0, 0, "untimed", kind=Untimed)
    run.catalogue.count_loss("ring_overwritten", 5, 900, 950)
    return trace_of(run)


def starts(trace, kind):
    return [row.start for row in records(trace, kind, "start")]


@pytest.mark.parametrize(
    ("selection", "kept"),
    [
        (Selection(kernel_include=("^gem",)), [1150, 1300]),
        (Selection(kernel_include=("<f>", "add")), [1150, 1600]),
        (Selection(kernel_include=("gem",), kernel_exclude=("v$",)), [1150]),
        (Selection(from_ns=200, to_ns=350), [1150, 1300]),
        (Selection(from_ns=251), [1300, 1600]),
        (Selection(last_ns=500), [1600]),
        (Selection(marker="step 1"), [1150]),
        (Selection(marker="step 10"), [1300]),
    ],
)
def test_counters_follow_their_kernels(trace, selection, kept):
    selected = prepare(trace, selection)
    assert starts(selected, Dispatch) == starts(selected, CounterValue) == kept
    events = selected.processes[0].events[Dispatch]
    assert (events.rows, events.window) == (len(kept), Window(kept[0], kept[-1] + 100))


def test_a_marker_keeps_the_calls_in_it_and_the_samples_of_its_kernels(trace):
    selected = prepare(trace, Selection(marker="step 1"))
    assert (starts(selected, Call), starts(selected, PcSample)) == ([1011, 1012], [1151])


def test_the_end_of_a_hang_has_the_hung_kernel_and_still_counts_earlier_losses(trace):
    selected = prepare(trace, Selection(last_ns=10))
    assert list(selected.processes[0].events) == [Unfinished]
    assert selected.losses == {"ring_overwritten": 5}
    assert any("without times" in note for note in selected.notes)


def test_categories_tell_calls_apart(trace):
    selected = prepare(trace, Selection(categories=("hsa", "marker")))
    assert selected.processes[0].events.keys() == {Call, Marker}
    assert starts(selected, Call) == [1012]


def test_processes_come_in_rank_order_and_can_be_chosen():
    trace = trace_of(*(Sketch(rank=rank) for rank in (2, -1, 10, 0)))

    def ranks(*wanted):
        selected = prepare(trace, Selection(ranks=wanted))
        return [process.catalogue.process.rank for process in selected.processes]

    assert (ranks(), ranks(10, 0)) == ([0, 2, 10, -1], [0, 10])


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        (Selection(marker="step"), "such as 'step 1', 'step 10'"),
        (Selection(ranks=(3,)), "no rank 3"),
        (Selection(from_ns=5000), "past the end"),
    ],
)
def test_asking_for_what_is_not_there_says_what_is(trace, selection, message):
    with pytest.raises(InputError, match=message):
        prepare(trace, selection)


def test_an_empty_result_is_explained(trace):
    assert "No kernel passes the filters." in prepare(trace, Selection(kernel_include=("z",))).notes


def test_the_end_of_a_long_trace_is_read_without_the_rest():
    loaded = set()

    def chunk(index):
        times = np.arange(1, 101) + index * 100
        batch = make_batch(Dispatch, 100, {"start": times, "end": times})
        return Chunk(window_of(batch), 100, lambda _columns: loaded.add(index) or batch)

    events = events_of([chunk(index) for index in range(50)], schema_of(Dispatch).names)
    trace = Trace([ProcessTrace(Catalogue(), {Dispatch: events})])
    assert starts(prepare(trace, Selection(last_ns=149)), Dispatch) == list(range(4851, 5001))
    assert loaded == {48, 49}
