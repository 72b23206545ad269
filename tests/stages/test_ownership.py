"""One rule says which ranges own a kernel, wherever that shows."""

from collections import Counter

import pytest

from support.ownership import OPERATOR, RandomRun, step_names, use_small_batches
from support.records import records
from support.sketches import Sketch, trace_of
from support.timelines import for_display
from wavespan.analysis.summary import Summary
from wavespan.pipeline import prepare, read
from wavespan.schemas.errors import InputError
from wavespan.schemas.losses import DAMAGED_BLOCK
from wavespan.schemas.records.derived import GpuRange
from wavespan.schemas.records.gpu import Dispatch, Unfinished, Untimed
from wavespan.schemas.records.host import Api, Call, Marker, MarkerStyle
from wavespan.schemas.records.identity import Thread
from wavespan.schemas.records.run import Clock
from wavespan.schemas.trace import ProcessTrace, Trace
from wavespan.stages.select.selection import Selection
from wavespan.stages.select.split import runs, stretches


def ranges_of(trace, **selection):
    figures = Summary(prepare(trace, Selection(**selection)), ["ranges"]).figures
    return {row["name"]: row for row in figures["ranges"]}, figures["notes"]


def kernels_by_range(trace, **selection):
    return {name: row["kernels"] for name, row in ranges_of(trace, **selection)[0].items()}


def drawn(*traces):
    kernels = Counter()
    for trace in traces:
        for row in records(for_display(trace), GpuRange, "marker", "kernels"):
            kernels[row.marker] += row.kernels
    return kernels


@pytest.mark.parametrize("seed", range(10))
def test_every_use_follows_the_plain_rule(seed, monkeypatch):
    use_small_batches(monkeypatch)
    run = RandomRun(seed)
    trace = run.trace()
    owned = {span.id: [k for k in run.kernels if run.owns(span, k)] for span in run.ranges}
    counts = +Counter({number: len(kernels) for number, kernels in owned.items()})
    whole = prepare(trace, Selection(step="^step"))
    assert drawn(whole) == counts
    by_name = Counter()
    for span in run.ranges:
        by_name[span.text.partition(", op_id")[0]] += counts[span.id]
    assert kernels_by_range(trace) == by_name
    for pattern in ("other", "free", "Backward"):
        kept = records(prepare(trace, Selection(marker_regex=pattern)), Dispatch, "id")
        chosen = (span.id for span in run.ranges if pattern in span.text)
        assert {row.id for row in kept} == {k.id for number in chosen for k in owned[number]}
    steps = dict.fromkeys(kernel.id for kernel in run.kernels)
    steps |= {kernel.id: step.text for step, kernels in run.steps() for kernel in kernels}
    assert step_names(whole) == steps


@pytest.mark.parametrize("apart_ns", [5, 1 << 55])
def test_threads_whose_ranges_overlap_keep_their_own_kernels_and_calls(apart_ns):
    run, threads = Sketch(), range(1, 100)
    for thread in threads:
        start = thread * apart_ns
        run.range(start, start + 50, "odd" if thread % 2 else "even", thread=thread)
        for launch in (start - 1, start, start + 49, start + 50):
            run.kernel(start + 60, start + 70, "gemm", launch=launch, thread=thread)
        for began, ended in ((-4, -1), (-1, 20), (51, 55)):
            run.append(Call(start + began, start + ended, thread=thread))
    assert kernels_by_range(trace_of(run)) == {"odd": 100, "even": 98}
    odd = prepare(trace_of(run), Selection(marker="odd"))
    assert Counter(row.thread for row in records(odd, Dispatch, "thread")) == dict.fromkeys(
        threads[::2], 2
    )
    assert [row.thread for row in records(odd, Call, "thread")] == list(threads[::2])


@pytest.mark.parametrize("seed", [1, 4])
def test_no_filter_and_no_part_changes_an_owner(seed):
    run = RandomRun(seed)
    whole = prepare(run.trace(), Selection(step="^step"))
    steps = step_names(whole)
    pieces = [part for window in stretches(whole, 60) for part, _ in runs(whole, [window])]
    assert len(pieces) > 3
    assert drawn(*pieces) == drawn(whole)
    assert {id: step for piece in pieces for id, step in step_names(piece).items()} == steps
    for chosen in ({"last_ns": 900}, {"kernel_include": ("gemm",)}, {"marker_regex": "other"}):
        trace = prepare(run.trace(), Selection(step="^step", **chosen))
        kept = step_names(trace)
        assert kept and kept.items() < steps.items()
        assert drawn(trace) == Counter(
            span.id
            for span in run.ranges
            for k in run.kernels
            if k.id in kept and run.owns(span, k)
        )
    only_kernels = prepare(run.trace(), Selection(step="^step", categories=("kernel",)))
    assert (step_names(only_kernels), drawn(only_kernels)) == (steps, {})


def _operator_call(run):
    run.call(105, 140, "autograd::engine::evaluate_function: X", Api.FRAMEWORK, thread=2)
    run.range(110, 130, "hook", thread=2)


def _named_thread(run):
    run.catalogue.add(Thread(2, "pt_autograd_0"))
    run.range(110, 130, "recomputed layer", thread=2)


def _operator_range(run):
    run.range(105, 140, f"{OPERATOR}4", thread=2)
    run.range(110, 130, "hook, op_id = 5", thread=2, depth=1)


@pytest.mark.parametrize(
    ("does", "helps"),
    [
        (lambda run: None, True),
        (lambda run: run.range(110, 110, "mark", thread=2, style=MarkerStyle.INSTANT), True),
        (lambda run: run.range(110, 130, "nccl:all_reduce", thread=2), True),
        (lambda run: run.range(110, 130, "aten::mm, seq = 3, sizes = [[2, 3]]", thread=2), True),
        (_operator_call, True),
        (_operator_range, True),
        (_named_thread, True),
        (lambda run: run.range(110, 130, "prefill", thread=2), False),
        (lambda run: run.range(110, 130, "prefill, op_id = 3", thread=2), False),
        (lambda run: run.range(110, 130, "request", thread=2, style=MarkerStyle.FREE), False),
        (lambda run: run.range(10, 20, "earlier", thread=2), False),
        (lambda run: run.range(900, 920, "later", thread=2), False),
    ],
)
@pytest.mark.parametrize("text", ["step", "step, op_id = 1"])
def test_which_threads_work_for_a_range(does, helps, text):
    run = Sketch()
    run.range(100, 200, text)
    run.kernel(300, 310, launch=101, thread=1)
    run.kernel(320, 330, launch=120, thread=2)
    run.call(120, 125, "hipLaunchKernel", thread=2)
    does(run)
    trace = trace_of(run)
    assert kernels_by_range(trace)["step"] == 1 + helps
    marked = prepare(trace, Selection(marker="step"))
    assert len(records(marked, Dispatch)) == 1 + helps
    assert bool(records(marked, Call)) == helps
    assert helps or len(records(marked, Marker)) == 1


def test_operators_share_one_row_of_ranges():
    run = Sketch()
    for n in range(1, 50):
        run.range(10 * n, 10 * n + 5, f"aten::mm, seq = {n}, op_id = {n}, sizes = [[{n}, 3]]")
        run.kernel(1000 + n, 1001 + n, launch=10 * n, thread=1)
    assert kernels_by_range(trace_of(run)) == {"aten::mm": 49}


def test_a_kernel_without_a_launch_is_in_no_range_unless_all_are_so():
    run = Sketch()
    run.range(100, 200, "step")
    run.kernel(150, 260, "unplaced")
    rows, notes = ranges_of(trace_of(run))
    assert (rows["step"]["kernels"], rows["step"]["kernel_ns"]) == (1, 110)
    assert any("ranges in which they began to run" in note for note in notes)
    run.kernel(300, 310, "placed", launch=250)
    for chosen in ({}, {"kernel_include": ("unplaced",)}):
        rows, notes = ranges_of(trace_of(run), **chosen)
        assert rows["step"]["kernels"] == 0
        assert any("(1) count in no range" in note for note in notes)
    assert records(prepare(trace_of(run), Selection(marker="step")), Dispatch) == []


def test_kernels_that_are_not_known_are_not_zero():
    run = Sketch()
    run.range(100, 200, "step")
    assert kernels_by_range(trace_of(run)) == {"step": None}
    run.kernel(300, 310, launch=150)
    assert kernels_by_range(trace_of(run), categories=("marker",)) == {"step": None}


def test_a_capture_whose_kernels_are_gone_does_not_say_that_there_were_none():
    def recorded():
        run = Sketch(source="wavespan")
        run.catalogue.add(Clock(boot=1, unix=10**18))
        run.catalogue.properties["categories"] = "kernel,marker"
        run.range(100, 200, "step")
        return run

    assert kernels_by_range(trace_of(recorded())) == {"step": 0}
    damaged, hung, converted = recorded(), recorded(), recorded()
    damaged.catalogue.count_loss(DAMAGED_BLOCK)
    hung.kernel(300, 310, launch=150, kind=Unfinished)
    converted.kernel(300, 310, launch=150)
    (kept,) = prepare(trace_of(converted), Selection(categories=("marker",))).processes
    stored = Trace([ProcessTrace(kept.catalogue, kept.events)])
    for trace in (trace_of(damaged), trace_of(hung), stored):
        assert kernels_by_range(trace) == {"step": None}


@pytest.mark.parametrize("kind", [Unfinished, Untimed])
def test_unfinished_and_untimed_kernels_have_a_step(kind):
    run = Sketch()
    run.range(100, 200, "ProfilerStep#7")
    for launch in (150, 250):
        run.kernel(*(300, 400) if kind is Unfinished else (0, 0), kind=kind, launch=launch)
    [process] = prepare(trace_of(run)).processes
    [batch] = process.batches(kind, ["step", "step_number"])
    assert batch["step"].to_pylist() == ["ProfilerStep#7", None]
    assert batch["step_number"].to_pylist() == [1, None]


def test_a_pattern_that_matches_nothing_is_told_what_there_is():
    run = Sketch()
    run.range(100, 200, "decode {0}")
    with pytest.raises(InputError, match=r"has a match of 'pre.*'. .* such as 'decode \{0\}'"):
        prepare(trace_of(run), Selection(marker_regex="pre.*"))
    with pytest.raises(InputError, match="The input has no markers"):
        prepare(trace_of(Sketch()), Selection(marker_regex="."))


def test_a_training_step_has_its_backward_pass(corpus):
    path = corpus["pytorch/resnet-training-mi300"].path
    rows = Summary(read([path]), ["ranges"]).figures["ranges"]
    [step] = (row for row in rows if row["name"] == "ProfilerStep#16")
    assert (step["kernels"], round(step["kernel_ns"] / 1e6, 2)) == (746, 22.26)
    marked = read([path], Selection(marker="ProfilerStep#16"))
    assert Counter(step_names(marked).values()) == {"ProfilerStep#16": 746}


def test_a_run_without_launches_is_placed_by_time(corpus):
    trace = read([corpus["rocprofv3-csv/qwen35-9b-r9700"].path], Selection(step="run_index"))
    figures = Summary(trace, ["ranges", "steps"]).figures
    assert [row["kernels"] for row in figures["ranges"] + figures["steps"]] == [928] * 24
    assert any("began to run" in note for note in figures["notes"])
