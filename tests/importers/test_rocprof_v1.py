import json

import pytest

from support.records import records
from support.rocpd import T
from wavespan.pipeline import gather
from wavespan.schemas.records.gpu import Copy, CounterValue, Direction, Dispatch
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
