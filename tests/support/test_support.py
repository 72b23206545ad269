"""The checks that other tests rely on can fail."""

import pytest
import urllib3
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from support.trace_processor import ENGINES, PerfettoTrace, TraceProcessorError, open_trace
from toolchain import fingerprint


def write_slice(path, name, ends=True):
    trace = Trace()
    trace.packet.add(track_descriptor={"uuid": 1, "name": "lane"})
    begin = {"name": name, "categories": ["kernel"]}
    begin["debug_annotations"] = [{"name": "grid", "int_value": 7}]
    events = [(10, TrackEvent.TYPE_SLICE_BEGIN, begin), (25, TrackEvent.TYPE_SLICE_END, {})]
    for time, kind, fields in events[: 1 + ends]:
        event = {"type": kind, "track_uuid": 1, **fields}
        trace.packet.add(timestamp=time, trusted_packet_sequence_id=1, track_event=event)
    path.write_bytes(trace.SerializeToString())
    return path


@pytest.mark.parametrize("engine", ENGINES)
def test_traces_that_share_an_engine_stay_apart(tmp_path, engine):
    traces = {name: open_trace(write_slice(tmp_path / name, name), engine) for name in "ab"}
    for name, trace in traces.items():
        (row,) = trace.slices("kernel")
        assert (row["name"], row["ts"], row["dur"], row["track"]) == (name, 10, 15, "lane")
        assert row["args"]["grid"] == 7


def test_a_slice_without_an_end_is_a_loss(tmp_path):
    with pytest.raises(AssertionError, match="slices_never_ended"):
        open_trace(write_slice(tmp_path / "open", "a", ends=False))


def test_a_refused_trace_or_query_does_not_spoil_the_next(tmp_path):
    (tmp_path / "junk").write_bytes(b"\xff" * 1000)
    with pytest.raises(TraceProcessorError):
        PerfettoTrace(tmp_path / "junk").losses()
    trace = open_trace(write_slice(tmp_path / "good", "a"))
    with pytest.raises(TraceProcessorError, match="nowhere"):
        trace.query("select * from nowhere")
    assert trace.value("select count(*) from slice") == 1


def test_receivers_take_a_span_and_refuse_junk(rotel, otel_collector):
    data = TracesData()
    spans = data.resource_spans.add().scope_spans.add().spans
    spans.add(name="one", trace_id=b"t" * 16, span_id=b"s" * 8)
    headers = {"Content-Type": "application/x-protobuf"}
    for receiver in (rotel, otel_collector):
        for body, status in [(data.SerializeToString(), 200), (b"\xff" * 9, 400)]:
            url = f"{receiver.http}/v1/traces"
            assert urllib3.request("POST", url, body=body, headers=headers).status == status
    assert [span.name for span in rotel.wait_for("traces", 1)] == ["one"]


def test_an_edit_to_an_indirect_header_changes_the_cache_key(tmp_path):
    (tmp_path / "a.cpp").write_text('#include "b.h"\n')
    (tmp_path / "b.h").write_text('#include "c.h"\n')
    (tmp_path / "c.h").write_text('#include "b.h"\n')
    before = fingerprint([tmp_path / "a.cpp"])
    (tmp_path / "c.h").write_text("int changed;\n")
    assert fingerprint([tmp_path / "a.cpp"]) != before
