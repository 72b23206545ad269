import pytest

from support.records import records
from support.rocpd import T, write_tables
from wavespan.importers.readers.sqlite import database, query
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.driver import KfdEvent, KfdEventType, Metric, Telemetry
from wavespan.schemas.records.gpu import Copy, CounterValue, Direction, Dispatch
from wavespan.schemas.records.host import Api, Call, Marker

STRINGS = ["hipLaunchKernel", "KernelExecution", "gemm", "Barrier", "UserMarker", "FillBuffer"]
STRINGS += ["MEMORY_COPY_HOST_TO_DEVICE", "Memcpy", "hipMemcpyDeviceToHost", "kfd_page_fault"]
STRINGS += ["RocprofDataSource::buffer_callback", "SQ_WAVES", "hip", "torch", "aten::mm", "rpd"]
SECOND = 1 << 32


def operation(kind, **rest):
    return {"gpuId": 2, "queueId": 0, "start": T + 9, "end": T + 19, "description_id": 3} | {
        "opType_id": STRINGS.index(kind) + 1,
        **rest,
    }


def test_processes_that_appended_to_one_file(tmp_path):
    call = {"start": T, "end": T + 5, "apiName_id": 1}
    tables = {
        "string": [{"string": string} for string in STRINGS],
        "ustring": [{"string": "step"}],
        "api": [
            call | {"id": 1, "pid": 10, "tid": 11},
            call | {"id": SECOND + 1, "pid": 20, "tid": 21, "apiName_id": 5, "args_id": 1},
        ],
        "op": [
            operation("KernelExecution"),
            operation("Barrier"),
            operation("FillBuffer", id=SECOND + 1),
        ],
        "api_ops": [{"api_id": 1, "op_id": 1}] * 2,
        "kernelapi": [
            {"api_ptr_id": 1, "stream": "0x10", "gridX": 4, "workgroupX": 64, "gridY": ""}
        ],
        "monitor": [{"deviceId": 0, "monitorType": "sclk", "start": T, "value": "800"}],
    }
    trace = gather([write_tables(tmp_path / "t.rpd", tables)])
    kinds = {p.catalogue.process.pid: {kind.__name__ for kind in p.events} for p in trace.processes}
    assert kinds == {10: {"Call", "Dispatch", "Telemetry"}, 20: {"Marker", "Copy"}}
    (kernel,) = records(trace, Dispatch)
    assert (kernel.launch, kernel.thread, kernel.grid_x, kernel.stream.number) == (T, 11, 256, 16)
    assert records(trace, Marker, "text", "thread") == [("step", 21)]
    assert records(trace, Copy, "direction") == [(Direction.FILL,)]
    assert records(trace, Telemetry, "metric", "value") == [(Metric.SHADER_CLOCK, 8e8)]
    assert trace.losses == {"unsupported_record": 1}


def test_a_file_of_the_tracer_that_builds_on_rocprofiler_sdk(tmp_path):
    id_of = {string: number for number, string in enumerate(STRINGS, 1)}
    calls = [("hip", "hipLaunchKernel"), ("torch", "aten::mm")]
    calls += [("rpd", "RocprofDataSource::buffer_callback")]
    tables = {
        "string": [{"string": string} for string in STRINGS],
        "api": [
            {"pid": 10, "start": T, "end": T + 5, "domain_id": id_of[at], "apiName_id": id_of[name]}
            for at, name in calls
        ],
        "op": [
            operation("KernelExecution"),
            operation("MEMORY_COPY_HOST_TO_DEVICE"),
            operation("Memcpy", description_id=id_of["hipMemcpyDeviceToHost"]),
            operation("kfd_page_fault", queueId=-2),
        ],
        "api_ops": [{"api_id": 1, "op_id": 1}],
        "kernelapi": [{"api_ptr_id": 1, "gridX": 256, "workgroupX": 64}],
        "counter": [{"op_id": op, "name_id": id_of["SQ_WAVES"], "value": 4.5} for op in (1, 9)],
    }
    trace = gather([write_tables(tmp_path / "t.rpd", tables)])
    (kernel,) = records(trace, Dispatch)
    assert kernel.grid_x == 256
    assert records(trace, Call, "api") == [(Api.HIP,), (Api.FRAMEWORK,), (Api.OTHER,)]
    directions = [copy.direction for copy in records(trace, Copy)]
    assert directions == [Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST]
    assert records(trace, KfdEvent, "event") == [(KfdEventType.PAGE_FAULT,)]
    values = records(trace, CounterValue, "dispatch", "start", "kernel", "name", "value")
    assert values == [(kernel.id, kernel.start, kernel.kernel, "SQ_WAVES", 4.5)]
    assert trace.losses == {"unsupported_record": 1}


def test_joins_use_an_index_even_where_columns_have_no_declared_type(tmp_path, monkeypatch):
    count, thousands_of_steps = 1000, []

    def connect(*arguments, plain=database._connect):
        connection = plain(*arguments)
        connection.set_progress_handler(lambda: thousands_of_steps.append(None), 1000)
        return connection

    monkeypatch.setattr(database, "_connect", connect)
    tables = {
        "string": [{"string": string} for string in STRINGS],
        "api": [{"pid": 10, "start": T, "end": T + 5, "apiName_id": 1}] * count,
        "op": [operation("KernelExecution")] * count,
        "api_ops": [{"api_id": n, "op_id": n} for n in range(1, count + 1)],
    }
    trace = gather([write_tables(tmp_path / "t.rpd", tables)])
    assert len(set(records(trace, Dispatch, "correlation"))) == count
    assert len(thousands_of_steps) * 1000 < count**2


def test_a_real_file_has_shapes_and_sizes(corpus):
    trace = gather([corpus["rpd/matmul"].path])
    module_launch, plain_launch = records(trace, Dispatch, "grid_x", "grid_y", "workgroup_x")[:2]
    assert (module_launch, plain_launch) == ((1792, 782, 256), (128, 2, 128))
    assert records(trace, Copy, "bytes")[0] == (2_000_000_000,)


def test_the_tracers_own_work_is_not_hip(corpus):
    calls = records(gather([corpus["rpd/pytorch-graphs-markers"].path]), Call)
    assert all(call.name.startswith("hip") == (call.api == Api.HIP) for call in calls)
    assert sum(call.end - call.start for call in calls if call.api == Api.HIP) == 366_724_554
    assert {"rpdflush", "run_to_completion"} < {c.name for c in calls if c.api == Api.OTHER}


def one_launch():
    return {
        "string": [{"string": string} for string in STRINGS],
        "api": [{"pid": 10, "tid": 11, "start": T, "end": T + 5, "apiName_id": 1}],
        "op": [operation("KernelExecution")],
        "api_ops": [{"api_id": 1, "op_id": 1}],
    }


def test_a_bad_value_costs_only_itself(tmp_path):
    tables = one_launch() | {
        "kernelapi": [{"api_ptr_id": 1, "groupSegmentSize": -1, "workgroupX": 64, "gridX": 2}],
        "monitor": [{"monitorType": "power", "start": T, "value": v} for v in ("N/A", "90")],
    }
    tables["op"].append(operation("KernelExecution", end=T))
    trace = gather([write_tables(tmp_path / "t.rpd", tables)])
    assert records(trace, Dispatch, "lds", "grid_x") == [(0, 128)]
    assert records(trace, Telemetry, "value") == [(90.0,)]
    assert trace.losses == {"unreadable_value": 1, "impossible_time": 1, "malformed_record": 1}
    places = [note.partition("t.rpd, ")[2].partition(":")[0] for note in trace.input_notes]
    assert places == ["row 1 of rocpd_kernelapi", "row 2 of rocpd_op", "row 1 of rocpd_monitor"]


def test_what_is_not_understood_is_refused_by_name(tmp_path):
    renamed = one_launch() | {"op": [{"begin": T, "end": T + 1, "opType_id": 2}]}
    with pytest.raises(InputError, match=r"no column rocpd_op\.start"):
        gather([write_tables(tmp_path / "a.rpd", renamed)])
    unknown = one_launch() | {"api": [], "op": [operation("Barrier")]}
    with pytest.raises(InputError, match="cannot read: 'Barrier'"):
        gather([write_tables(tmp_path / "b.rpd", unknown)])


@pytest.mark.parametrize("batch_rows", [2, 1000], ids=["from pages", "by SQL"])
@pytest.mark.parametrize("odd", ["x", "0x", "1,2", "1-2", "-", b"\xff", ""])
def test_text_among_integers_is_unknown(tmp_path, monkeypatch, batch_rows, odd):
    monkeypatch.setattr(query, "BATCH_ROWS", batch_rows)
    tables = one_launch()
    tables["api"] += [tables["api"][0] | {"pid": odd}]
    tables["op"] += [operation("KernelExecution", gpuId=gpu) for gpu in ("2", 2, odd)]
    tables["monitor"] = [{"deviceId": odd, "monitorType": "power", "start": T, "value": "90"}]
    trace = gather([write_tables(tmp_path / "t.rpd", tables)])
    (process,) = trace.processes
    assert [agent.index for agent in process.catalogue.agents.values()] == [2]
    assert [bool(row.queue.agent) for row in records(trace, Dispatch)] == [True, True, True, False]
    assert trace.losses == ({"unreadable_value": 3} if odd else {})
    assert not odd or "t.rpd, table rocpd_api, row 2: the value of 'pid'" in trace.input_notes[0]


def test_a_counters_value_is_never_read_as_0(tmp_path):
    values = [{"op_id": 1, "name_id": 12, "value": value} for value in (4.5, "x")]
    trace = gather([write_tables(tmp_path / "t.rpd", one_launch() | {"counter": values})])
    assert records(trace, CounterValue, "value") == [(4.5,)]
    assert trace.losses == {"counter_without_value": 1}
    assert "row 2 of rocpd_counter" in trace.input_notes[0]


def test_unknown_tables_with_rows_are_named(tmp_path):
    tables = one_launch() | {"unused": [], "stackframe": [{"depth": 1}]}
    tables["op2"] = tables.pop("op")
    passed_over, missed = gather([write_tables(tmp_path / "a.rpd", tables)]).notes
    assert "unknown table(s) 'rocpd_op2' of" in passed_over
    assert ("Unless another note" in missed, "rocprofv3" in missed) == (True, False)
    with pytest.raises(InputError, match=r"'rocpd_op2'.*rocmProfileData's own tools"):
        gather([write_tables(tmp_path / "b.rpd", tables | {"api": []})])
