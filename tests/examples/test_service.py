"""examples/service under `record --otlp`, with the real HIP and a real receiver."""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

from support.cli import last_words
from support.otlp import spans_in
from support.waiting import eventually
from toolchain import ROOT

SERVICE = ROOT / "examples" / "service" / "service.py"


def test_kernels_reach_their_requests_through_a_worker_process(gpu, rotel):
    service = (sys.executable, SERVICE, "--port=0", "--batch=2", "--patience=300")
    process = gpu.start(
        *gpu.record_command(*service, flags=["--otlp"]),
        OTEL_EXPORTER_OTLP_ENDPOINT=rotel.http,
        OTEL_SERVICE_NAME="llm",
    )
    announced = process.stdout.readline()
    assert announced.startswith("listening"), announced + last_words(process)

    def request(trace):
        connection = HTTPConnection("127.0.0.1", int(announced.rpartition(":")[2]))
        connection.request("GET", "/", headers={"traceparent": f"00-{trace:032x}-{7:016x}-01"})
        return int(connection.getresponse().read().split()[1], 16)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(request, [1, 2])) == [1, 2]

    def arrived():
        spans = spans_in(rotel.data("traces"))
        names = Counter(span.message.name for span in spans)
        whole = Counter({"generate": 2, "read prompt": 2, "step": 3, "prefill": 2, "decode": 3})
        return names >= whole and spans

    spans = eventually(arrived)  # while the service still runs
    process.terminate()
    assert process.wait(120) == 0, process.stderr.read()

    by_id = {(span.message.trace_id, span.message.span_id): span.message for span in spans}

    def parent(span):
        return by_id[span.trace_id, span.parent_span_id]

    def named(name):
        return [span.message for span in spans if span.message.name == name]

    assert {span.resource["service.name"] for span in spans} == {"llm"}
    assert [parent(kernel).name for kernel in named("prefill")] == ["read prompt"] * 2
    requests = {parent(parent(kernel)).span_id for kernel in named("prefill")}
    assert requests == {span.span_id for span in named("generate")}
    steps = [parent(kernel) for kernel in named("decode")]
    assert {step.span_id for step in steps} == {span.span_id for span in named("step")}
    assert [{link.span_id for link in step.links} for step in steps] == [requests] * 3
