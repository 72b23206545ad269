from support.records import records
from support.rocpd import T, write_tables
from wavespan.importers import read_inputs
from wavespan.schemas.records import Copy, Dispatch, Marker, Telemetry
from wavespan.schemas.records.driver import Metric
from wavespan.schemas.records.gpu import Direction

STRINGS = ["hipLaunchKernel", "KernelExecution", "gemm", "Barrier", "UserMarker", "FillBuffer"]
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
    trace = read_inputs([write_tables(tmp_path / "t.rpd", tables)])
    kinds = {p.catalogue.process.pid: {kind.__name__ for kind in p.events} for p in trace.processes}
    assert kinds == {10: {"Call", "Dispatch", "Telemetry"}, 20: {"Marker", "Copy"}}
    (kernel,) = records(trace, Dispatch)
    assert (kernel.launch, kernel.thread, kernel.grid_x, kernel.stream.number) == (T, 11, 256, 16)
    assert records(trace, Marker, "text", "thread") == [("step", 21)]
    assert records(trace, Copy, "direction") == [(Direction.FILL,)]
    assert records(trace, Telemetry, "metric", "value") == [(Metric.SHADER_CLOCK, 8e8)]
    assert trace.losses == {"unsupported_record": 1}


def test_a_real_file_has_shapes_and_sizes(corpus):
    trace = read_inputs([corpus["rpd/matmul"].path])
    module_launch, plain_launch = records(trace, Dispatch, "grid_x", "grid_y", "workgroup_x")[:2]
    assert (module_launch, plain_launch) == ((1792, 782, 256), (128, 2, 128))
    assert records(trace, Copy, "bytes")[0] == (2_000_000_000,)
