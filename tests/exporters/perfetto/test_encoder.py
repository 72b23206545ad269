"""The native encoder's bytes, as the protobuf library parses them."""

import gzip
import struct

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

from support import kinds as r
from support.timelines import T, process, trace_of, written
from wavespan.exporters import perfetto
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.perfetto.outputs import TraceFile
from wavespan.exporters.perfetto.timeline import Timeline
from wavespan.schemas.arrow import make_batch
from wavespan.schemas.errors import OutputError
from wavespan.schemas.trace import Events, ProcessTrace, Trace, Window

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def parsed(trace):
    data = bytearray()
    Timeline(trace, [TraceFile(trace, data.extend)], ExportOptions()).write()
    return pb.Trace.FromString(bytes(data)).packet


def events(packets):
    """(time, type, name, arguments) of each event, with interned texts looked up."""
    tables = {}
    for packet in packets:
        for table, entries in packet.interned_data.ListFields():
            tables.setdefault(table.name, {}).update({entry.iid: entry for entry in entries})
        if not packet.HasField("track_event"):
            continue
        event, args = packet.track_event, {}
        for each in event.debug_annotations:
            value = getattr(each, each.WhichOneof("value"))
            if each.HasField("string_value_iid"):
                value = tables["debug_annotation_string_values"][value].str.decode()
            args[tables["debug_annotation_names"][each.name_iid].name] = value
        name = tables["event_names"][event.name_iid].name if event.name_iid else event.name
        yield packet.timestamp, event.type, name, args


def markers(batches, rows):
    source = Events(lambda _: iter(batches), rows, Window(T, T))
    return Trace([ProcessTrace(process().catalogue, {r.Marker: source})])


def integers(dtype):
    """Mostly next to a power of two, where a varint changes its length."""
    limits = np.iinfo(dtype)
    edges = [sign * 2**bit + step for sign in (1, -1) for bit in range(65) for step in (-1, 0)]
    fitting = [edge for edge in edges if limits.min <= edge <= limits.max]
    return st.sampled_from(fitting) | st.integers(limits.min, limits.max)


VALUES = {
    **{pa.from_numpy_dtype(np.dtype(code)): integers(code) for code in "bhilBHIL"},
    pa.float64(): st.floats(),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.string(): st.text() | st.integers(100, 140).map("x".__mul__),
}


def comparable(value):
    return struct.pack("d", value) if isinstance(value, float) else value


@pytest.mark.parametrize("arrow_type", VALUES, ids=str)
@settings(seeded, max_examples=20)
@given(data=st.data())
def test_any_attribute(arrow_type, data):
    values = data.draw(st.lists(VALUES[arrow_type] | st.none(), min_size=1, max_size=8))
    values *= data.draw(st.sampled_from((1, 20)))  # the encoder works in blocks of rows
    offset = data.draw(st.integers(0, 9))
    column = pa.array([None] * offset + values, arrow_type).slice(offset)
    batch = make_batch(r.Marker, len(values), {"start": T, "end": T})
    found = events(parsed(markers([batch.append_column("attribute.x", column)], len(values))))
    assert [comparable(args.get("x")) for *_, args in found] == list(map(comparable, values))


def test_every_length_of_varint():
    values = [2**bit + step for bit in range(64) for step in (-1, 0)]
    batch = make_batch(r.Marker, 1, {"start": T, "end": T})
    batches = [batch.append_column("attribute.x", pa.array([v], pa.uint64())) for v in values]
    assert [args["x"] for *_, args in events(parsed(markers(batches, len(values))))] == values


@seeded
@given(st.lists(st.tuples(integers("l").filter((0).__le__), st.text()), min_size=1, max_size=20))
def test_any_time_and_name(rows):
    rows.sort()
    times, texts = zip(*rows, strict=True)
    batch = make_batch(r.Marker, len(rows), {"start": times, "end": times, "text": texts})
    assert [
        (time, name) for time, _, name, _ in events(parsed(markers([batch], len(rows))))
    ] == rows


@pytest.mark.parametrize("size", [0, 1, 16_200, 16_384, 2**21, 5 << 20])
def test_a_text_of_any_size(size):
    batch = make_batch(r.Marker, 2, {"start": T, "end": T + 1, "text": ["y" * size, "next"]})
    begin, end = pb.TrackEvent.TYPE_SLICE_BEGIN, pb.TrackEvent.TYPE_SLICE_END
    assert list(events(parsed(markers([batch], 2)))) == [
        (T, begin, "y" * size, {}),
        (T + 1, end, "", {}),
        (T, begin, "next", {}),
        (T + 1, end, "", {}),
    ]


def named_everywhere(text):
    builder = process(host=text)
    builder.catalogue.process.name = text
    builder.catalogue.note(text)
    builder.catalogue.count_loss(text)
    for record in (
        r.Kernel(1, name=text),
        r.Agent(1, label=text, product=text),
        r.Stream(1, label=text),
        r.Thread(100, text),
        r.Name(1, text),
        r.Location(1, 1, 0, text, text),
    ):
        builder.catalogue.add(record)
    builder.append(r.Dispatch(T, T + 1, kernel=1, queue=1, stream=1))
    builder.append(r.Call(T, T + 1, name=1, detail=1, thread=100))
    builder.append(r.Marker(T, T + 1, text=text, thread=100))
    builder.append(r.CounterValue(T, T + 1, name=1, agent=1))
    builder.append(r.PcSample(T, location=1, agent=1))
    return trace_of(builder)


@seeded
@given(st.binary(min_size=1))
def test_names_of_any_bytes(raw):
    text = raw.decode(errors="surrogateescape")
    (kernel,) = (args for *_, args in events(parsed(named_everywhere(text))) if "kernel" in args)
    assert kernel["kernel"] == text.encode(errors="backslashreplace").decode()


def test_perfetto_reads_awkward_names(tmp_path):
    text = "'; drop table slice; -- <b>\x1b[2J\n\t\udcff 漢"
    opened = written(named_everywhere(text), tmp_path / "t.pftrace")
    assert opened.slices("marker")[0]["name"] == text.replace("\udcff", "\\udcff")
    assert opened.slices("kernel")[0]["args"]["kernel"] == text.replace("\udcff", "\\udcff")


def distinct_markers(count):
    builder = process()
    times = np.arange(T, T + count)
    builder.add(r.Marker, count, start=times, end=times + 1, text=[f"request {t}" for t in times])
    return trace_of(builder)


def test_marker_texts_are_not_interned():
    def interned(count):
        return sum(packet.interned_data.ByteSize() for packet in parsed(distinct_markers(count)))

    assert interned(5000) == interned(1) > 0


def test_gzip_holds_the_same_packets(tmp_path):
    trace, count = distinct_markers(100_000), 100_000
    plain, zipped = tmp_path / "t.pftrace", tmp_path / "t.pftrace.gz"
    perfetto.export(trace, plain, ExportOptions())
    assert written(trace, zipped).value("select count(distinct name) from slice") == count
    assert gzip.decompress(zipped.read_bytes()) == plain.read_bytes()
    assert zipped.read_bytes().count(b"\x1f\x8b\x08\x00") > 3  # members, compressed apart


@pytest.mark.parametrize("name", ["t.pftrace", "t.pftrace.gz"])
def test_a_full_disk_is_one_error(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(OutputError, match="No space left"):
        perfetto.export(distinct_markers(1000), tmp_path / name, ExportOptions())


@pytest.mark.parametrize("excess", [0, 1])
def test_a_trace_too_big_for_the_ui_gets_a_warning(tmp_path, excess):
    batch = make_batch(r.Marker, 50_000, {"start": T, "end": T})
    batches = [batch] * 40 + [batch.slice(0, 1)] * excess
    (tmp_path / "t.pftrace").symlink_to("/dev/null")
    report = perfetto.export(markers(batches, 2_000_001), tmp_path / "t.pftrace", ExportOptions())
    assert ["2,000,001 spans" in note and "--split" in note for note in report.notes] == [
        True
    ] * excess
