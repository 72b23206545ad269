"""What spans say: their resources, ids, traces and times."""

from collections import Counter

import numpy as np
import pytest
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

from support.otlp import (
    BOOT,
    UNIX,
    add_kernels,
    attributes,
    convert,
    process_builder,
    spans_of,
    trace_of,
)
from wavespan.schemas.losses import explanation
from wavespan.schemas.records.driver import KfdEvent
from wavespan.schemas.records.gpu import Copy, Dispatch, Unfinished, Untimed
from wavespan.schemas.records.host import Api, Call, Collective, Marker
from wavespan.schemas.records.identity import Thread
from wavespan.schemas.records.memory import Allocation, Scratch
from wavespan.schemas.records.run import Clock, Ending

TRACE_ID, PARENT_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{PARENT_ID}-01"


def spans(*builders, category=None, **options):
    return spans_of(convert(trace_of(*builders), **options)[0]["traces"], category)


def place(message):
    return message.trace_id, message.span_id


def add_launch(builder, correlation, start, kernels=1, **context):
    name = builder.name("hipGraphLaunch")
    call = Call(start, start + 50, correlation, name=name, thread=9, api=Api.HIP, **context)
    builder.append(call)
    ordinals = np.arange(1, kernels + 1)
    times = {
        "start": start + 1000 * ordinals,
        "end": start + 1000 * ordinals + 600,
        "launch": start,
    }
    first = correlation * 100
    add_kernels(
        builder, kernels, first, correlation=correlation, ordinal=ordinals, **times, **context
    )


def test_a_resource_for_each_agent_and_a_scope_for_each_queue():
    kernels = spans(add_kernels(process_builder(rank=3), 3), category="kernel")
    assert {(k.resource["hw.id"], k.scope, k["wavespan.queue"]) for k in kernels} == {
        ("0000:0c:00.0", "wavespan/Queue 11", 11),
        ("0000:0c:00.0", "wavespan/Queue 12", 12),
        ("0000:22:00.0", "wavespan/Queue 13", 13),
    }
    expected = {"service.name": "app", "process.pid": 7, "host.name": "node1", "wavespan.rank": 3}
    assert kernels[0].resource.items() >= expected.items()
    assert (kernels[0].message.name, kernels[0]["wavespan.kernel"]) == ("alpha", "alpha(float*)")


def test_the_senders_variables_win_over_the_recorded_ones(monkeypatch):
    builder = add_kernels(process_builder(), 1)
    builder.catalogue.properties |= {
        "env.OTEL_SERVICE_NAME": "llm",
        "env.OTEL_RESOURCE_ATTRIBUTES": "service.name=other,team=a%20b,zone=1",
    }
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "zone=2")
    resource = spans(builder)[0].resource
    assert (resource["service.name"], resource["team"], resource["zone"]) == ("llm", "a b", "2")


def test_the_command_line_goes_only_on_request():
    trace = trace_of(add_kernels(process_builder(command="app --token=hunter2"), 1))
    assert b"hunter2" not in b"".join(convert(trace)[0]["traces"])
    [span, _] = spans_of(convert(trace, command_line=True)[0]["traces"])
    assert span.resource["process.command_line"] == "app --token=hunter2"


def test_every_kind_becomes_a_span():
    builder = process_builder()
    builder.catalogue.add(Thread(9, "worker"))
    times = {"start": BOOT + 10, "end": BOOT + 20}
    for record in (
        Unfinished(**times, id=1, kernel=2, queue=1),
        Copy(**times, id=1, agent=2, bytes=4096),
        Call(**times, correlation=1, name=builder.name("hipFree"), thread=9, api=Api.HIP),
        Collective(**times, correlation=2, name=builder.name("ncclAllReduce"), thread=9),
        Marker(**times, id=1, text="step", thread=9),
        Allocation(**times, correlation=1, agent=1, bytes=8),
        Scratch(**times, agent=1, queue=2),
        KfdEvent(**times, agent=2, trigger="write"),
    ):
        builder.append(record)
    got = {span["wavespan.category"]: span for span in spans(builder)}
    assert {category: span.resource.get("hw.name") for category, span in got.items()} == {
        **dict.fromkeys(("hip", "rccl", "marker", "allocation", "run")),
        **dict.fromkeys(("kernel", "scratch"), "GPU 0"),
        **dict.fromkeys(("copy", "kfd"), "GPU 1"),
    }
    assert got["kernel"]["wavespan.unfinished"] is True
    assert (got["hip"]["thread.id"], got["hip"]["thread.name"]) == (9, "worker")
    assert len({span.message.span_id for span in got.values()}) == len(got)
    run = got.pop("run").message
    assert {(s.message.trace_id, s.message.parent_span_id) for s in got.values()} == {place(run)}


@pytest.mark.parametrize("source", ["wavespan", "rocprofv3"])
def test_ids_repeat_for_one_input_and_differ_between_processes(source):
    def made(shift=0, unix=UNIX, **process):
        builder = process_builder(source=source, **process)
        builder.catalogue.clocks = [Clock(BOOT, unix)]
        add_launch(builder, 1, BOOT + shift, kernels=3)
        return builder

    assert spans(made()) == spans(made())
    others = [made(pid=8), made(host="node2"), made(run_id="r2"), made(shift=5, unix=UNIX + 1)]
    ids = [span.message.span_id for builder in (made(), *others) for span in spans(builder)]
    assert len(set(ids)) == len(ids) == 25
    twins = spans(made(), made())
    assert len({span.message.span_id for span in twins}) == 10


def test_identical_rows_of_an_import_get_their_own_ids():
    builder = add_kernels(process_builder(source="rpd"), 5, id=0, start=BOOT, end=BOOT, queue=1)
    assert len({span.message.span_id for span in spans(builder, category="kernel")}) == 5


@pytest.mark.parametrize(("source", "ids"), [("wavespan", {}), ("pytorch", {"id": 0})])
def test_a_long_run_is_cut_into_traces_linked_to_it(source, ids):
    count = 140_000  # several batches
    every = spans(add_kernels(process_builder(source=source), count, **ids))
    roots = {place(span.message): span.message for span in every if span.scope == "wavespan"}
    kernels = [span.message for span in every if span.scope != "wavespan"]
    assert len({kernel.span_id for kernel in kernels}) == count
    assert len(roots) + count == len(every)
    sizes = Counter(span.message.trace_id for span in every)
    assert len(sizes) == len(roots)
    assert max(sizes.values()) == 2001
    [run] = (root for root in roots.values() if root.name == "Run app")
    assert all(place(root.links[0]) == place(run) for root in roots.values() if root is not run)
    for kernel in kernels:
        root = roots[kernel.trace_id, kernel.parent_span_id]
        assert root.start_time_unix_nano <= kernel.start_time_unix_nano
        assert kernel.end_time_unix_nano <= root.end_time_unix_nano


@pytest.mark.parametrize("recorded", [True, False])
def test_traceparent_parents_the_run(recorded, monkeypatch):
    builder = add_kernels(process_builder(), 2)
    monkeypatch.setenv("TRACEPARENT", f"00-{'1' * 32}-{'2' * 16}-01" if recorded else TRACEPARENT)
    builder.catalogue.properties["env.TRACEPARENT"] = TRACEPARENT if recorded else "nonsense"
    *kernels, run = (span.message for span in spans(builder))
    assert (run.trace_id.hex(), run.parent_span_id.hex()) == (TRACE_ID, PARENT_ID)
    assert [(k.trace_id, k.parent_span_id) for k in kernels] == [place(run)] * 2


def test_further_ranks_add_only_their_run_to_the_parents_trace(monkeypatch):
    monkeypatch.setenv("TRACEPARENT", TRACEPARENT)
    every = spans(*(add_kernels(process_builder(rank=rank), 10) for rank in range(3)))
    inside = Counter(s["wavespan.category"] for s in every if s.message.trace_id.hex() == TRACE_ID)
    assert inside == {"kernel": 10, "run": 3}


def test_kernels_are_children_of_the_span_that_they_were_launched_under():
    builder = process_builder()
    for number, end in ((1, 900), (2, 200)):
        context = {"trace_high": 2**63 + number, "trace_low": number, "parent_span": 2**64 - number}
        builder.append(Dispatch(BOOT + number, BOOT + end, number, kernel=1, queue=1, **context))
        builder.append(Copy(BOOT + number, BOOT + end, number, agent=1, **context))
    got = [(s.message.trace_id.hex(), s.message.parent_span_id.hex()) for s in spans(builder)[:4]]
    assert got == 2 * [
        ("80000000000000010000000000000001", "ffffffffffffffff"),
        ("80000000000000020000000000000002", "fffffffffffffffe"),
    ]


@pytest.mark.parametrize("source", ["wavespan", "rocpd"])
def test_each_kernel_links_to_its_call(source):
    builder = process_builder(source=source)
    add_launch(builder, 1, BOOT, kernels=64)
    add_launch(builder, 5000, BOOT + 10**6, kernels=64)
    add_launch(builder, 5001, BOOT + 10**7, trace_high=1, trace_low=2, parent_span=3)
    add_kernels(builder, 1, first=7)
    every = spans(builder)
    calls = {
        s["wavespan.correlation_id"]: place(s.message) for s in every if s.scope.endswith("host")
    }
    kernels = [span for span in every if span["wavespan.category"] == "kernel"]
    assert len(kernels) == 130
    for kernel in kernels:
        call = calls.get(kernel["wavespan.correlation_id"])
        assert [place(link) for link in kernel.message.links] == ([call] if call else [])


def test_a_step_of_the_wall_clock_changes_no_duration_and_no_order():
    builder = process_builder()
    builder.catalogue.add(Clock(BOOT + 100, UNIX + 100 + 40))  # jitter
    builder.catalogue.add(Clock(BOOT + 1300, UNIX + 1300 - 2 * 10**9))
    add_launch(builder, 1, BOOT + 200, kernels=2)
    add_launch(builder, 2, BOOT + 9000)
    *every, run = spans(builder)
    times = [
        (s.message.start_time_unix_nano - UNIX, s.message.end_time_unix_nano - UNIX) for s in every
    ]
    back = 2 * 10**9
    assert sorted(times) == [
        *((9000 - back, 9050 - back), (10_000 - back, 10_600 - back)),
        *((200, 250), (1200, 1800), (2200, 2800)),
    ]
    assert "wall clock was set" in attributes(run.message.events[0])["wavespan.note"]


def test_the_run_shows_losses_notes_and_a_kill():
    builder = add_kernels(process_builder(), 1)
    builder.catalogue.count_loss("buffer_full", 12, BOOT + 5)
    builder.catalogue.note("An assumption.")
    builder.catalogue.add(Ending(BOOT + 2000, orderly=0))
    builder.append(Untimed(id=2, kernel=1, queue=1))
    trace = trace_of(builder)
    trace.input_losses["unreadable_file"] = 1
    [run] = spans_of(convert(trace)[0]["traces"], "run")
    assert (run["wavespan.lost"], run["wavespan.unfinished"]) == (13, True)
    events = [list(attributes(event).values()) for event in run.message.events]
    assert events[:3] == [
        ["buffer_full", 12, explanation("buffer_full")],
        ["unreadable_file", 1, explanation("unreadable_file")],
        ["An assumption."],
    ]
    assert "no times" in events[3][0]
    assert run.message.events[0].time_unix_nano == UNIX + 5


def test_short_spans_are_left_out_and_counted():
    builder = add_kernels(process_builder(), 10)
    builder.append(Dispatch(BOOT, BOOT + 601, 11, kernel=2, queue=1))
    builder.append(Marker(BOOT, BOOT, 1, text="mark"))
    *kept, run = spans(builder, min_span_ns=601)
    assert [span.message.name for span in kept] == ["beta", "mark"]
    assert run["wavespan.left_out.shorter_than_min_span"] == 10


def test_sampling_keeps_the_traces_that_the_sdk_keeps(monkeypatch):
    lows = np.random.default_rng(1).integers(1, 2**64, 200, np.uint64)
    builder = add_kernels(process_builder(), 400, trace_low=np.tile(lows, 2), parent_span=1)
    trace = trace_of(builder)
    sampler = TraceIdRatioBased(0.25)
    wanted = [
        low for low in lows.tolist() if sampler.should_sample(None, low, "").decision.is_sampled()
    ]
    requests, converter = convert(trace, sample_ratio=0.25)
    kept = Counter(
        int(s.message.trace_id.hex(), 16) for s in spans_of(requests["traces"], "kernel")
    )
    assert kept == dict.fromkeys(wanted, 2)
    assert converter.left_out == {"not_sampled": 400 - 2 * len(wanted)}
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    assert convert(trace)[0]["traces"] == requests["traces"]
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    assert len(spans_of(convert(trace)[0]["traces"], "kernel")) == 400
