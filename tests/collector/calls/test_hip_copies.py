"""Each of HIP's copies counts once, whether a kernel or a copy engine does it."""

import pyarrow.parquet as pq
import pytest

from support.calls import Outputs
from support.cli import wavespan
from support.gpu import CLOCK_SLACK_NS
from wavespan.schemas.records.gpu import Copy, Dispatch

MIB = 1 << 20
each_source = pytest.mark.parametrize("source", ["queues", "hip"])


def copying(gpu, source, *orders, **variables):
    program = gpu.program("hip_copies", flags=["-rdynamic"])
    text = "\n".join((*orders, "wait"))
    gpu.record(program, flags=[f"--source={source}"], input=text, VGPU_GPUS=1, **variables)
    out = Outputs(gpu.capture)
    assert out.summary["losses"] == {}
    return out


def bytes_by_direction(out):
    return {row["direction"]: row["bytes"] for row in out.summary["copies"]}


def hips_kernels(gpu):
    return [kernel for kernel in gpu.kernels() if kernel["name"].startswith("__amd_rocclr_")]


@each_source
@pytest.mark.every_rocm
def test_small_and_large_copies_add_up_by_direction(gpu, source):
    sizes = (100, 500_000, 33 * MIB + 100)  # HIP 6.4 hands an engine 32 MiB at a time
    out = copying(
        gpu,
        source,
        *(f"copy pageable device {size}" for size in sizes),
        *(f"copy device pageable {size + 1}" for size in sizes),
        *("copy pinned device 300", f"copy pinned device {2 * MIB}"),
        *("copy device pinned 400", f"copy device pinned {3 * MIB}"),
        *(f"copy device device {MIB}", "copy pageable pageable 50"),
        "fill 3 5000",  # the odd bytes at either end get kernels of their own
    )
    assert bytes_by_direction(out) == {
        "host_to_device": sum(sizes) + 300 + 2 * MIB,
        "device_to_host": sum(sizes) + 3 + 400 + 3 * MIB,
        "device_to_device": MIB,
        "fill": 5000,
    }
    if source == "queues":
        assert sum(row["kernels"] for row in out.summary["copies"]) == len(hips_kernels(gpu))
        [process], [agent] = out.summary["processes"], out.summary["agents"]
        total_ns = sum(row["total_ns"] for row in out.summary["kernels"])
        assert (process["compute_ns"], process["copying_ns"]) == (0, total_ns)
        assert (agent["compute_ns"], agent["copying_ns"]) == (0, agent["busy_ns"])


@each_source
@pytest.mark.rocm("6.3.3", "6.4.3", "7.2.4")
def test_a_copy_that_the_engine_refuses_is_recorded_as_the_kernel_that_does_it(gpu, source):
    out = copying(gpu, source, "break-engine 0", f"copy pinned device {2 * MIB}")
    assert bytes_by_direction(out) == {"host_to_device": 2 * MIB}
    [truth], [row] = hips_kernels(gpu), out.rows(Copy) + out.rows(Dispatch)
    times = (truth["start"], truth["end"])
    assert (row.start, row.end) == pytest.approx(times, rel=0, abs=CLOCK_SLACK_NS)


@each_source
@pytest.mark.rocm("6.4.3", "7.2.4")
def test_a_copy_that_an_engine_begins_and_kernels_finish_counts_once(gpu, source):
    out = copying(gpu, source, "break-engine 1", f"copy pageable device {40 * MIB}")
    assert hips_kernels(gpu)
    assert 32 * MIB in [copy.bytes for copy in out.rows(Copy)]
    assert bytes_by_direction(out) == {"host_to_device": 40 * MIB}


@each_source
@pytest.mark.rocm("6.3.3", "6.4.3", "7.2.4")
def test_each_copy_of_a_graph_is_there_once(gpu, source):
    nodes = ("copy pinned device 300", f"copy device device {MIB}", f"copy pinned device {MIB}")
    out = copying(gpu, source, "capture", *nodes, "fill 0 4096", "replay")
    rows = out.summary["copies"]
    assert [row["calls"] for row in rows if row["direction"] == "fill"] == [1]
    assert sum(row["calls"] for row in rows) == 4
    assert {(kernel.call_bytes, kernel.direction) for kernel in out.rows(Dispatch)} <= {(0, 0)}


@each_source
@pytest.mark.rocm("7.2.4")
def test_each_copy_of_a_batch_is_there_once(gpu, source):
    out = copying(gpu, source, f"batch 5 200 {2 * MIB} 300 {2 * MIB} 400")
    assert (len(hips_kernels(gpu)), len(gpu.truth("copy"))) == (3, 2)
    assert sum(row["calls"] for row in out.summary["copies"]) == 5
    assert sum(bytes_by_direction(out).values()) == 4 * MIB + 900


@pytest.mark.rocm("6.3.3", "6.4.3")
def test_copies_count_once_when_a_thread_of_hips_submits_them(gpu):
    orders = (f"copy pinned device {2 * MIB}", f"copy device device {2 * MIB}", "fill 0 64")
    out = copying(gpu, "hip", *orders, AMD_DIRECT_DISPATCH=0)
    assert sorted(copy.bytes for copy in out.rows(Copy)) == [64, 2 * MIB, 2 * MIB]


@each_source
def test_what_the_cpu_copies_is_no_work_of_the_gpus(gpu, source):
    out = copying(gpu, source, "fill 0 64", f"copy pinned pinned {MIB}")
    assert bytes_by_direction(out) == {"fill": 64}


def test_a_copy_kernel_has_its_calls_direction_and_size_in_each_output(gpu):
    out = copying(gpu, "queues", "copy device device 100", "guess device device 200", "fill 0 256")
    expected = [("device_to_device", 100), (None, 200), ("fill", 256)]
    slices = [each["args"] for each in out.perfetto.slices("kernel")]
    assert [(args.get("direction"), args["call_bytes"]) for args in slices] == expected
    spans = sorted(out.spans("kernel"), key=lambda span: span.message.start_time_unix_nano)
    assert [(span["wavespan.direction"], span["wavespan.call_bytes"]) for span in spans] == expected
    wavespan("convert", gpu.capture, "-o", path := gpu.folder / "t.parquet")
    rows = pq.read_table(path, filters=[("category", "=", "kernel")]).to_pylist()
    assert [(row["direction"], row["call_bytes"]) for row in rows] == expected
    assert bytes_by_direction(out) == {"device_to_device": 100, "unknown": 200, "fill": 256}


@pytest.mark.rocm("7.2.4")
def test_telling_kernels_from_engines_is_clean_under_the_sanitizers(any_gpu):
    orders = (f"batch 3 200 {MIB} 300", "break-engine 0", f"copy pinned device {MIB}") * 3
    out = copying(any_gpu, "hip", *orders, "capture", "fill 0 64", "replay")
    assert sum(row["calls"] for row in out.summary["copies"]) == 3 * 4 + 1
    assert sum(filter(None, bytes_by_direction(out).values())) == 3 * (2 * MIB + 500)
