import json

import pytest

from support.records import records
from support.rocpd import T, write_tables
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.gpu import Copy, CounterValue, Direction, Dispatch, Untimed
from wavespan.schemas.records.host import Call, Marker


@pytest.mark.parametrize(("kind", "count"), [(Dispatch, 1), (Copy, 3), (Call, 611)])
def test_the_json_and_the_database_of_a_real_run_agree(corpus, kind, count):
    folder = corpus["rocprof-legacy/v1-matmul-hip-hsa"].path
    document, database = (
        records(gather([folder / name]), kind) for name in ("result.json", "result.db")
    )
    assert document == database
    assert len(document) == count


def test_hip_trace_operations_counters_and_markers(tmp_path):
    def event(pid, name, **args):
        times = {"BeginNs": str(T), "EndNs": str(T + 7), "queue-id": "1"}
        return {"ph": "X", "pid": str(pid), "name": name, "args": times | args}

    events = [
        {},
        {"ph": "M", "name": "process_name", "pid": 520, "args": {"name": "GPU2 Barriers"}},
        event(8, "first", **{"dev-id": "2", "stream-id": "3"}),
        event(8, "", KernelName="second.kd", SQ_WAVES="12", sgpr="16", **{"gpu-id": "2"}),
        event(1, "CopyHostToDevice", **{"dev-id": "2"}),
        event(520, "<barrier packet>"),
        {"ph": "X", "pid": 0, "tid": 4, "name": "step", "ts": str(T // 1000), "dur": "2"},
    ]
    (tmp_path / "a.json").write_text(json.dumps({"traceEvents": events}))
    trace = gather([tmp_path])
    kernels = [(k.kernel.name, k.start, k.queue.agent.index) for k in records(trace, Dispatch)]
    assert kernels == [("first", T, 2), ("second", T, 2)]
    assert records(trace, CounterValue, "dispatch", "name", "value") == [(2, "SQ_WAVES", 12)]
    assert records(trace, Copy, "direction") == [(Direction.HOST_TO_DEVICE,)]
    assert records(trace, Marker, "text", "end") == [("step", (T // 1000 + 2) * 1000)]
    assert trace.losses == {"unsupported_record": 1}


def database(tmp_path, **tables):
    return gather([write_tables(tmp_path / "results.db", tables, prefix="")])


def span(start, name, track, **more):
    return {"BeginNs": T + start, "EndNs": T + start + 50_000, "Name": name, "pid": track, **more}


def test_a_database_of_2021_names_its_tracks_by_table(tmp_path):
    place = {"dev-id": 0, "queue-id": 0, "proc-id": 4711}
    trace = database(
        tmp_path,
        rocTX=[span(0, "step", 0, tid=4711)],
        HIP=[span(1, "hipLaunchKernel", 2, tid=4711)],
        OPS=[span(start, "gemm", 6, **place) for start in (100_000, 200_000)],
        COPY=[span(2, "CopyHostToDevice", 1, **place)],
    )
    assert [row.end - row.start for row in records(trace, Dispatch)] == [50_000, 50_000]
    assert [len(records(trace, kind)) for kind in (Marker, Call, Copy)] == [1, 1, 1]
    assert (trace.processes[0].catalogue.process.pid, trace.losses, trace.notes) == (4711, {}, [])


def test_a_database_of_counters_without_times_keeps_what_is_sound(tmp_path):
    kernel = {"KernelName": "gemm", "gpu-id": 1, "queue-id": 0, "SQ_WAVES": 8, "VALUBusy": 2.5}
    trace = database(tmp_path, A=[kernel, kernel | {"queue-id": "?", "SQ_WAVES": "lost"}])
    assert len(records(trace, Untimed)) == 2
    assert sorted(records(trace, CounterValue, "dispatch", "value")) == [(1, 2.5), (1, 8), (2, 2.5)]
    assert trace.losses == {"counter_without_value": 1, "unreadable_value": 1}
    assert all("results.db, table A, row 2: " in note for note in trace.notes)
    assert len(trace.notes) == 2


def test_unknown_tables_are_never_an_empty_run(tmp_path):
    with pytest.raises(InputError, match=r"results\.db: .* not understand the table\(s\) 'WAVES'"):
        database(tmp_path, WAVES=[span(0, "w", 9)])
