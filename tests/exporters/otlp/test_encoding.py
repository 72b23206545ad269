"""The native encoder, against the protobuf library's parsers."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
from wavespan.exporters.otlp.syntax import JSON, PROTOBUF
from wavespan.schemas.arrow import texts_to_arrow
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.trace import Trace

each_syntax = pytest.mark.parametrize("syntax", [PROTOBUF, JSON], ids=["protobuf", "json"])
_PIECES = [
    b'"',
    b"\\",
    b"\0",
    b"\n",
    b"\xed\xa0\x80",
    b"\xf4\x90\x80\x80",
    b"\xc0\x80",
    b"\xe2\x82",
]
any_bytes = st.lists(
    st.binary(max_size=8) | st.sampled_from(_PIECES) | st.text(max_size=60).map(str.encode),
    max_size=4,
).map(b"".join)


def with_attributes(process, **columns):
    def change(batch):
        for name, values in columns.items():
            batch = batch.append_column(f"attribute.{name}", values)
        return batch

    return Trace([process.with_events(Dispatch, process.events[Dispatch].mapped(change))])


@each_syntax
@settings(max_examples=40)
@given(
    rows=st.lists(
        st.tuples(
            any_bytes,
            st.none() | st.integers(-(2**63), 2**63 - 1),
            st.integers(0, 2**64 - 1),
            st.none() | st.floats(),
            st.none() | st.booleans(),
            st.integers(0, 2**40),
        ),
        min_size=1,
        max_size=12,
    ),
    key=st.text(min_size=1, max_size=200).map(lambda text: "k" + text[:60]),
)
def test_any_values_come_back(syntax, rows, key):
    texts, signed, unsigned, doubles, flags, durations = zip(*rows, strict=True)
    start = BOOT + np.arange(len(rows))
    builder = add_kernels(process_builder(), len(rows), start=start, end=start + durations, queue=1)
    trace = with_attributes(
        builder.finish(),
        text=texts_to_arrow(texts),
        unsigned=pa.array(unsigned, pa.uint64()),
        double=pa.array(doubles, pa.float64()),
        flag=pa.array(flags, pa.bool_()),
        **{key: pa.array(signed, pa.int64())},
    )
    spans = spans_of(convert(trace, syntax)[0]["traces"], "kernel")
    assert len(spans) == len(rows)
    for index, (span, row) in enumerate(zip(spans, rows, strict=True)):
        text, signed, unsigned, double, flag, duration = row
        assert span["wavespan.text"] == text.decode(errors="backslashreplace")
        assert span[f"wavespan.{key}"] == signed
        assert span["wavespan.unsigned"] == (unsigned if unsigned < 2**63 else str(unsigned))
        got = span["wavespan.double"]
        assert got == double or (math.isnan(got) and math.isnan(double))
        assert span["wavespan.flag"] is flag
        assert span.message.start_time_unix_nano == UNIX + index
        assert span.message.end_time_unix_nano == UNIX + index + duration


@each_syntax
@settings(max_examples=25)
@given(names=st.lists(any_bytes.filter(bool), min_size=1, max_size=8))
def test_names_are_any_bytes(syntax, names):
    escaped = [name.decode(errors="surrogateescape") for name in names]
    builder = process_builder(name=escaped[0], host=escaped[-1])
    builder.catalogue.add(Kernel(id=1, name=escaped[0]))
    builder.catalogue.note(escaped[0])
    start = BOOT + np.arange(len(names))
    builder.add(Marker, len(names), start=start, end=start, text=texts_to_arrow(names))
    bodies = convert(trace_of(add_kernels(builder, 1)), syntax)[0]["traces"]
    got = [span.message.name for span in spans_of(bodies, "marker")]
    assert got == [name.decode(errors="backslashreplace") for name in names]
    [kernel] = spans_of(bodies, "kernel")
    assert kernel["wavespan.kernel"] == escaped[0].encode(errors="backslashreplace").decode()
    assert not any(b"\n" in body for body in bodies if syntax is JSON)


def test_both_syntaxes_say_the_same():
    builder = add_kernels(process_builder(), 2500, correlation=5, ordinal=1, launch=BOOT, lds=64)
    trace = trace_of(builder)
    binary, text = (spans_of(convert(trace, syntax)[0]["traces"]) for syntax in (PROTOBUF, JSON))
    assert len(binary) == 2502
    assert {s.message.span_id: s for s in binary} == {s.message.span_id: s for s in text}


@each_syntax
@pytest.mark.parametrize("request_bytes", [1 << 16, 1_000_000])
def test_requests_are_cut_by_bytes_and_giants_are_marked(syntax, request_bytes):
    builder = process_builder()
    builder.catalogue.add(Kernel(id=1, name="k" * 4096))
    builder.catalogue.add(Kernel(id=2, name="é" * (5 << 19)))
    add_kernels(builder, 1000)
    add_kernels(builder, 1, first=1001, kernel=2)
    builder.append(Marker(start=BOOT, end=BOOT + 1, id=1, text="x" + "€" * (2 << 20)))
    requests, converter = convert(trace_of(builder), syntax, request_bytes=request_bytes)
    sizes = [len(body) for body in requests["traces"]]
    assert max(sizes) <= request_bytes
    assert sum(sizes) / len(sizes) > 0.7 * request_bytes
    spans = spans_of(requests["traces"])
    assert len(spans) == 1003
    kernel, marker = (span for span in spans if span["wavespan.truncated"])
    assert kernel["wavespan.kernel"].endswith("éé…")
    assert marker.message.name.endswith("€€…")
    assert converter.losses == {"text_shortened": 2}


@each_syntax
@pytest.mark.parametrize("limit", [0, 2, 5])
def test_attribute_limits(syntax, limit, monkeypatch):
    process = add_kernels(process_builder(), 1).finish()
    trace = with_attributes(process, text=pa.array(["äöüäöüäöü"]))
    [whole, _] = spans_of(convert(trace, syntax)[0]["traces"])
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "6")
    [short, _] = spans_of(convert(trace, syntax)[0]["traces"])
    assert (short["wavespan.text"], short["wavespan.kernel"]) == ("äöüäöü", "alpha(")
    monkeypatch.setenv("OTEL_ATTRIBUTE_COUNT_LIMIT", "100")
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", str(limit))
    [few, _] = spans_of(convert(trace, syntax)[0]["traces"])
    assert list(attributes(few.message)) == list(attributes(whole.message))[:limit]
    assert few.message.dropped_attributes_count == len(whole.message.attributes) - limit
