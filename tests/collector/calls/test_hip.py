"""HIP's calls and their work, by each way in and from each source of kernel times."""

from collections import Counter
from types import SimpleNamespace

import pytest

from support.calls import Outputs, hip_program
from support.gpu import CLOCK_SLACK_NS, VirtualGpu
from wavespan.schemas.records.gpu import Copy, Direction, Dispatch
from wavespan.schemas.records.host import Api

#: The release, and the source of kernel times. HIP 6.0 has no table, so its callback is used.
WAYS = {
    "callback": ("6.0.2", "queues"),
    "table-6.3": ("6.3.3", "queues"),
    "table-6.4": ("6.4.3", "queues"),
    "table-7.2": ("7.2.4", "queues"),
    "activity-and-table": ("6.3.3", "hip"),
}
LARGE = 2 << 20
#: The function, its stream's number and its bytes.
TOUR = [
    ("hipMalloc", None, LARGE),
    ("hipMalloc", None, LARGE + 1),
    ("hipHostMalloc", None, LARGE + 2),
    ("hipMallocPitch", None, 384),
    ("hipMemsetAsync", 1, 4096),
    ("hipMemsetD32Async", 2, 400),
    ("hipMemset3DAsync", 2, 384),
    ("hipMemset", 0, 512),
    ("hipMemcpyAsync", 1, 8192),
    ("hipMemcpyAsync", 2, LARGE),
    ("hipMemcpy2DAsync", 2, 500),
    ("hipMemcpyPeerAsync", 1, 300),
    ("hipModuleLaunchKernel", 1, 0),
    ("hipModuleLaunchKernel", 0, 0),
    ("hipExtModuleLaunchKernel", 2, 0),
    ("hipLaunchKernel", 2, 0),
    ("hipLaunchCooperativeKernel", 1, 0),
]
OURS = ("alpha", "beta")


@pytest.fixture(scope="module", params=WAYS)
def run(request, tmp_path_factory):
    release, source = WAYS[request.param]
    table = request.param != "callback"
    with VirtualGpu(tmp_path_factory.mktemp("hip"), release) as gpu:
        # A ring that one graph fills, so that launches wait for room.
        ring = 64 if source == "queues" else None
        program = hip_program(
            gpu,
            "--trace=default,hsa",
            f"--source={source}",
            ROC_AQL_QUEUE_SIZE=ring,
            # HIP's own records can give a graph's kernel a barrier's times, if it reuses a signal.
            ROC_SIGNAL_POOL_SIZE=1024 if source == "hip" else None,
        )
        for order in ("tour", "graph 64 8", "streams 3", "wait-per-thread"):
            program.do(order)
        assert all(line.startswith("vgpu:") for line in program.end().splitlines())
        out = Outputs(gpu.capture)
        kernels = [k for k in out.rows(Dispatch) if k.kernel.symbol in OURS]
        yield SimpleNamespace(
            gpu=gpu, out=out, pid=program.pid, kernels=kernels, source=source, table=table
        )


def number(stream):
    return stream.number if stream else None


def test_each_call_is_on_its_thread_with_its_stream_and_size(run):
    calls = run.out.calls(api=Api.HIP)
    assert [call.name for call in calls[:5]] == [
        "hipModuleLoad",
        *["hipModuleGetFunction"] * 2,
        *["hipStreamCreate"] * 2,
    ]
    assert [(c.name, number(c.stream), c.bytes) for c in calls[5 : 5 + len(TOUR)]] == TOUR
    assert {call.thread for call in calls[:-2]} == {run.pid}
    assert run.out.summary["losses"] == {}


def test_a_new_stream_is_told_from_a_destroyed_one(run):
    assert [call.stream.number for call in run.out.calls("hipStreamDestroy")] == [3, 4, 5]
    assert [kernel.stream.number for kernel in run.kernels[-3:]] == [3, 4, 5]


def test_each_thread_has_its_own_per_thread_stream(run):
    waits = run.out.calls(api=Api.HIP)[-2:]
    # HIP's callback reports these functions as their plain forms.
    assert [call.stream.number for call in waits] == ([6, 7] if run.table else [0, 0])
    assert len({run.pid, *(call.thread for call in waits)}) == 3


def test_kernels_have_their_true_times_and_their_calls_facts(run):
    truth = [kernel for kernel in run.gpu.kernels() if kernel["name"] in OURS]
    assert len(run.kernels) == len(truth) == 3 + 512 + 3
    for field in ("start", "end"):
        recorded = sorted(getattr(kernel, field) for kernel in run.kernels)
        assert recorded == pytest.approx(sorted(k[field] for k in truth), rel=0, abs=CLOCK_SLACK_NS)
    calls = {call.correlation: call for call in run.out.calls()}
    for kernel in run.kernels:
        call = calls[kernel.correlation]
        assert "Launch" in call.name
        assert (kernel.launch, kernel.thread, kernel.stream) == (call.start, run.pid, call.stream)


def test_each_kernel_of_a_graph_has_an_arrow_from_its_launch(run):
    arrows = [arrow for arrow in run.out.arrows() if arrow["call"] == "hipGraphLaunch"]
    assert len({arrow["id"] for arrow in arrows}) == 512
    per_launch = Counter((arrow["call_id"], arrow["name"]) for arrow in arrows)
    assert list(per_launch.values()) == [32] * 16
    spans = [span for span in run.out.spans("kernel") if span.message.name in OURS]
    assert len({span.message.span_id for span in spans}) == len(run.kernels)


def test_each_copy_and_fill_has_an_arrow_from_the_hip_call_that_knows_its_size(run):
    causes = {arrow["call"] for arrow in run.out.arrows() if arrow["name"] not in OURS}
    assert causes >= {name for name, *_ in TOUR if name.startswith("hipMem")}
    assert not any(name.startswith("hsa") for name in causes)
    sizes = {call.correlation: call.bytes for call in run.out.calls()}
    copies = [(sizes[c.correlation], c.bytes, c.direction) for c in run.out.rows(Copy)]
    assert [copy for copy in copies if copy[0] == LARGE] == [
        (LARGE, LARGE, Direction.HOST_TO_DEVICE)
    ]
    if run.source == "hip":
        assert {(4096, 4096, Direction.FILL), (8192, 8192, Direction.DEVICE_TO_DEVICE)} <= set(
            copies
        )
    else:
        own = {(sizes[k.correlation], k.kernel.symbol[:17]) for k in run.out.rows(Dispatch)}
        assert {(4096, "__amd_rocclr_fill"), (8192, "__amd_rocclr_copy")} <= own


def test_kernels_can_be_grouped_by_stream(run):
    slices = run.out.perfetto_with("--group-by", "stream").slices("kernel")
    tracks = Counter(each["track"] for each in slices if each["name"] in OURS)
    assert tracks == {"Stream 0": 1, "Stream 1": 257, "Stream 2": 257} | {
        f"Stream {n}": 1 for n in (3, 4, 5)
    }


def test_hsa_calls_nest_in_hips_and_leave_the_flood_out(run):
    names = {call.name for call in run.out.calls(api=Api.HSA)}
    assert {"hsa_queue_create", "hsa_amd_memory_pool_allocate", "hsa_executable_freeze"} <= names
    assert not [name for name in names if "_signal_" in name or "_index_" in name]
    parents = run.out.perfetto.query(
        "select p.name from slice s join slice p on p.id = s.parent_id"
        " where s.name = 'hsa_amd_memory_pool_allocate'"
    )
    assert {"hipMalloc", "hipHostMalloc"} <= {row["name"] for row in parents}


@pytest.mark.parametrize("api", [Api.HIP, Api.HSA])
def test_calls_reach_every_output(run, api):
    names = Counter(call.name for call in run.out.calls(api=api))
    assert Counter(each["name"] for each in run.out.perfetto.slices(api.label)) == names
    assert Counter(span.message.name for span in run.out.spans(api.label)) == names
    assert run.out.summary["counts"][api.label] == names.total()
