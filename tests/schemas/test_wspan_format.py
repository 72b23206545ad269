"""Packed blocks lose nothing, and damage costs only the blocks that it touches."""

import gzip
import json
import random
import struct

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from wavespan.exporters import wspan
from wavespan.exporters.options import ExportOptions
from wavespan.pipeline import gather
from wavespan.schemas.arrow import NUMPY_TYPES, column, make_batch
from wavespan.schemas.builder import ProcessBuilder
from wavespan.schemas.errors import InputError
from wavespan.schemas.fields import fields_of
from wavespan.schemas.records import STORED_KINDS
from wavespan.schemas.records.gpu import Dispatch, Untimed
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.identity import Agent, CodeObject, Kernel, Process, Queue
from wavespan.schemas.records.run import Clock
from wavespan.schemas.trace import Trace
from wavespan.schemas.wspan.batches import batch_in, table_of
from wavespan.schemas.wspan.blocks import Encoding, Header, frame, scan
from wavespan.schemas.wspan.columns import pack_table, unpack_table
from wavespan.schemas.wspan.description import describe_kinds
from wavespan.schemas.wspan.layout import Layout
from wavespan.schemas.wspan.writer import SectionWriter


def values_of(scalar, rows):
    if scalar not in NUMPY_TYPES:
        one = st.text(max_size=9) if scalar == "text" else st.binary(max_size=9)
        return st.lists(one, min_size=rows, max_size=rows)
    size = rows * NUMPY_TYPES[scalar].itemsize
    return st.binary(min_size=size, max_size=size).map(
        lambda data: np.frombuffer(data, NUMPY_TYPES[scalar])
    )


@pytest.mark.parametrize("kind", STORED_KINDS)
@settings(max_examples=15)
@given(data=st.data(), rows=st.integers(1, 6))
def test_every_bit_pattern_survives_packing(kind, data, rows):
    values = {f.name: data.draw(values_of(f.scalar.name, rows)) for f in fields_of(kind)}
    batch = make_batch(kind, rows, values)
    content = pack_table(table_of(kind, batch), zstandard.ZstdCompressor())
    again = batch_in(unpack_table(Layout.current().kinds[kind.KIND], memoryview(content), rows))
    assert repr(again.to_pylist()) == repr(batch.to_pylist())


def some_process(pid):
    builder = ProcessBuilder(Process(pid=pid, host="node", name="näme"))
    queue = builder.intern(1, Queue(agent=builder.intern(1, Agent(gfx="gfx942")), number=7))
    kernel = builder.intern(1, Kernel(symbol="k"))
    builder.catalogue.add(CodeObject(1, "file://x", b"\x7fELF\xff"))
    builder.catalogue.add(Clock(5, 10**18))
    starts = np.arange(1, 41) * 100
    builder.add(Dispatch, 40, start=starts, end=starts + 30, kernel=kernel, queue=queue, thread=9)
    builder.append(Untimed(kernel=kernel))
    builder.append(Marker(start=3, end=9, text="step \0 1"))
    return builder.finish()


def rows_of(process):
    return {
        kind: [row for batch in process.batches(kind) for row in batch.to_pylist()]
        for kind in process.events
    }


def count_rows(trace):
    return sum(len(rows) for process in trace.processes for rows in rows_of(process).values())


def blocks_of(path):
    with path.open("rb") as file:
        return list(scan(file.fileno()))


@pytest.fixture
def stored(tmp_path):
    path = tmp_path / "run.wspan"
    wspan.export(Trace([some_process(1)]), path, ExportOptions())
    return path


def test_a_trace_comes_back_the_same_also_from_gzip(tmp_path):
    trace = Trace([some_process(1), some_process(2)], ["assumed"])
    trace.input_losses["unreadable_file"] = 2
    wspan.export(trace, tmp_path / "a.wspan", ExportOptions())
    (tmp_path / "renamed").write_bytes(gzip.compress((tmp_path / "a.wspan").read_bytes()))
    for name in ("a.wspan", "renamed"):
        again = gather([tmp_path / name])
        assert (again.notes, again.losses) == (["assumed"], {"unreadable_file": 2})
        assert list(map(rows_of, again.processes)) == list(map(rows_of, trace.processes))
        assert again.processes[1].catalogue == trace.processes[1].catalogue


def test_a_file_cut_at_any_byte_gives_its_whole_blocks_and_says_so(stored):
    whole = stored.read_bytes()
    events = [block for block in blocks_of(stored) if 32 <= block.header.kind < 64]
    for size in range(events[0].offset, len(whole)):
        stored.write_bytes(whole[:size])
        trace = gather([stored])
        assert count_rows(trace) == sum(block.header.rows for block in events if block.end <= size)
        assert trace.losses.keys() == {"capture_cut_short"}
        assert "run.wspan is cut short" in trace.notes[0]


def test_a_changed_byte_costs_its_block_and_no_more(stored):
    whole = stored.read_bytes()
    for block in blocks_of(stored)[:-1]:
        for offset in (block.offset, block.offset + 20, block.end - 1):
            stored.write_bytes(whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :])
            trace = gather([stored])
            lost = block.header.rows if block.header.kind >= 32 else 0
            assert count_rows(trace) == 42 - lost
            assert trace.losses == ({"damaged_block": lost} if lost else {})
            assert "1 damaged block" in trace.notes[0]
            if block.header.kind == Kernel.KIND:
                assert {row["kernel"] for row in rows_of(trace.processes[0])[Dispatch]} == {0}


def test_a_missing_later_process_is_noticed(tmp_path):
    path = tmp_path / "two.wspan"
    wspan.export(Trace([some_process(1), some_process(2)]), path, ExportOptions())
    second = [block for block in blocks_of(path) if block.header.kind == 0][1]
    path.write_bytes(path.read_bytes()[: second.offset])
    assert gather([path]).losses == {"capture_cut_short": 1}


def test_nonsense_with_valid_checksums_is_read_or_refused_cleanly(stored):
    blocks, chance, refused = blocks_of(stored), random.Random(1), 0
    for _ in range(300):
        victim = chance.choice(blocks[1:-1])
        content = bytearray(victim.content)
        content[chance.randrange(len(content))] = chance.choice([0, 1, 9, 255])
        stored.write_bytes(
            b"".join(frame(b.header, bytes(content if b is victim else b.content)) for b in blocks)
        )
        try:
            assert count_rows(gather([stored])) <= 42
        except InputError as error:
            assert "run.wspan: block" in str(error)
            refused += 1
    assert refused


def write_section(path, description, *blocks):
    headers = [Header(0), *(header for header, _ in blocks), Header(0xFFFF)]
    contents = [json.dumps(description).encode(), *(content for _, content in blocks), b""]
    rows = np.cumsum([0, *(header.rows for header in headers)]).tolist()
    path.write_bytes(
        b"".join(
            frame(header._replace(number=number, rows_before=rows[number]), contents[number])
            for number, header in enumerate(headers)
        )
    )


def test_kinds_and_fields_of_other_releases_are_skipped_or_given_defaults(tmp_path):
    fields = [["novel", "u128", 0], ["start", "time", 16], ["end", "time", 24]]
    kinds = [{"id": 32, "size": 32, "fields": fields}, {"id": 63, "size": 8, "fields": []}]
    write_section(
        tmp_path / "x.wspan",
        {"version": 1, "kinds": kinds},
        (Header(32, Encoding.RAW, 1), struct.pack("<16xqq", 5, 8)),
        (Header(63, Encoding.RAW, 2), bytes(16)),
    )
    trace = gather([tmp_path / "x.wspan"])
    [row] = rows_of(trace.processes[0])[Dispatch]
    assert (row["start"], row["end"], row["grid_x"]) == (5, 8, 0)
    assert trace.losses == {"unknown_record_kind": 2}


def test_a_newer_format_is_refused_by_its_version(tmp_path):
    write_section(tmp_path / "x.wspan", {"version": 7, "kinds": []})
    with pytest.raises(InputError, match=r"version 7.*up to 1\. Upgrade"):
        gather([tmp_path / "x.wspan"])


def test_blocks_past_the_limits_are_refused_before_they_are_expanded(tmp_path):
    batch = make_batch(Marker, 65, {"start": 1, "end": 2, "text": "x" * 2**20})
    content = pack_table(table_of(Marker, batch), zstandard.ZstdCompressor())
    for rows, limit in ((65, "64 MiB"), (2**32 - 1, "limit is 1048576")):
        header = Header(Marker.KIND, Encoding.PACKED, rows, first=1, last=2)
        write_section(tmp_path / "x.wspan", describe_kinds(), (header, content))
        with pytest.raises(InputError, match=limit):
            count_rows(gather([tmp_path / "x.wspan"]))


def test_impossible_times_in_a_capture_are_counted_and_left_out(tmp_path):
    writer = SectionWriter(level=1)
    batch = make_batch(Dispatch, 4, {"start": [5, 0, 9, 5], "end": [6, 3, 8, 2**63 - 1]})
    blocks = [writer.opening(), writer.events(table_of(Dispatch, batch)), writer.closing()]
    (tmp_path / "x.wspan").write_bytes(b"".join(blocks))
    trace = gather([tmp_path / "x.wspan"])
    [kept] = trace.processes[0].batches(Dispatch)
    assert (column(kept, "end").tolist(), trace.losses) == ([6], {"impossible_time": 3})
    assert trace.processes[0].window == (5, 6)
