"""CSV files as people keep them, and as they get damaged."""

import csv
import gzip
import io

import pytest

from support.csv_samples import CALL_HEADER, KERNELS, T
from support.records import records
from wavespan.importers.readers import input_file
from wavespan.importers.readers.csv import reader
from wavespan.importers.readers.csv.cells import integer, real
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.gpu import CounterValue, Dispatch, Untimed
from wavespan.schemas.records.host import Marker

HEADER, *ROWS = csv.reader(io.StringIO(KERNELS))


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "run.csv").write_bytes(data.encode() if isinstance(data, str) else data)
        return gather([tmp_path / "run.csv"])

    return read


def saved(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def with_numbers(spell):
    return [HEADER, *([spell(int(c)) if c.isdigit() else c for c in row] for row in ROWS)]


def with_row(**cells):
    """The sample with a changed copy of its first row as line 3."""
    added = [cells.get(title, cell) for title, cell in zip(HEADER, ROWS[0], strict=True)]
    return saved([HEADER, ROWS[0], added, *ROWS[1:]])


SAME = {
    "crlf and bare cells": saved(),
    "cr": saved(lineterminator="\r"),
    "no last line end": KERNELS.rstrip(),
    "gzip": gzip.compress(KERNELS.encode()),
    "bom": KERNELS.encode("utf-8-sig"),
    "utf-16 with tabs": saved(delimiter="\t").encode("utf-16"),
    "utf-16 without a mark": KERNELS.encode("utf-16-be"),
    "utf-32": KERNELS.encode("utf-32"),
    "utf-16 with half a last character": KERNELS.encode("utf-16") + b"\x1a",
    "a title in windows-1252": ("Dur\xe9e des noyaux\r\n" + saved(delimiter=";")).encode("cp1252"),
    "semicolons": "sep=;\n" + saved(delimiter=";"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "lower case": saved([[title.lower().replace("_", " ") for title in HEADER], *ROWS]),
    "reordered": saved(row[::-1] for row in (HEADER, *ROWS)),
    "added columns": saved([["", *HEADER, "Note"], *([0, *row, 'a "b", c'] for row in ROWS)]),
    "titles": "Run of Tuesday, 3 GPUs\n\n" + KERNELS,
    "empty rows": saved([HEADER, [], ROWS[0], [""] * len(HEADER), [" "], *ROWS[1:], []]),
    "spaces": KERNELS.replace('",', '", ').replace('1,"', '1, "'),
    "trailing delimiters": saved([HEADER, *([*row, ""] for row in ROWS)]),
    "units and totals": saved([HEADER, ["ns"] * 22, *ROWS, ["Total", *[""] * 8, *[T * 3] * 13]]),
    "two files joined": saved([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "decimals": saved(with_numbers("{}.0".format)),
    "thousands": saved(with_numbers("{:,}".format)),
}


@pytest.mark.parametrize("data", SAME.values(), ids=SAME)
def test_gives_what_the_clean_file_gives(read, data):
    clean, trace = records(read(KERNELS), Dispatch), read(data)
    assert len(clean) == 3
    assert records(trace, Dispatch) == clean
    assert (trace.losses, trace.notes, records(trace, Untimed)) == ({}, [], [])


@pytest.mark.parametrize(
    ("cells", "message", "unknown"),
    [
        ({"Queue_Id": "1.024"}, "Queue_Id '1.024' could be a decimal", lambda k: k.queue.number),
        ({"Queue_Id": -3}, "Queue_Id '-3' is out of range", lambda k: k.queue.number),
        ({"Grid_Size_X": "#REF!"}, "Grid_Size_X '#REF!' is not a whole", lambda k: k.grid_x),
        ({"Thread_Id": 2**40}, f"Thread_Id '{2**40}' is out of range", lambda k: k.thread),
        ({"Dispatch_Id": 2**64}, f"Dispatch_Id '{2**64}' is out of range", lambda k: k.id),
        ({"Agent_Id": "Agent X"}, "Agent_Id 'Agent X' is in no known", lambda k: k.queue.agent),
    ],
    ids=range(6),
)
def test_a_bad_value_costs_only_itself_and_its_place_is_named(read, cells, message, unknown):
    clean = records(read(KERNELS), Dispatch)
    trace = read("Title\n" + with_row(**cells, Start_Timestamp=T + 1, End_Timestamp=T + 2))
    changed, *others = records(trace, Dispatch)
    assert others == clean
    assert (changed.end, changed.kernel.name, changed.workgroup_x) == (T + 2, "fill", 64)
    assert not unknown(changed)
    assert trace.losses == {"unreadable_value": 1}
    (note,) = trace.notes
    assert f"run.csv, line 4: {message}" in note


@pytest.mark.parametrize(
    ("time", "fault"),
    [
        ("8.1097E+14", "has lost digits"),
        (f"{2**53 + 1}.0", "has lost digits"),
        ("", "has no value"),
    ],
)
def test_a_kernel_with_a_ruined_time_is_untimed(read, time, fault):
    trace = read(with_row(End_Timestamp=time))
    assert (len(records(trace, Dispatch)), len(records(trace, Untimed))) == (3, 1)
    assert trace.losses == {"unreadable_value": 1}
    assert "run.csv, line 3: End_Timestamp " in trace.notes[0]
    assert fault in trace.notes[0]


def test_a_bad_counter_value_is_not_zero(read):
    trace = read("Dispatch_ID,GPU_ID,Kernel_Name,SQ_WAVES\n0,1,k,64\n1,1,k,#DIV/0!\n")
    assert records(trace, CounterValue, "value") == [(64,)]
    assert (len(records(trace, Untimed)), trace.losses) == (2, {"counter_without_value": 1})
    assert "run.csv, line 3: SQ_WAVES '#DIV/0!' is not a number" in trace.notes[0]


@pytest.mark.parametrize("broken", [",".join(ROWS[0][:9]), '"KERNEL_DISPATCH","Agent 1",1,"fi'])
def test_a_broken_row_costs_only_itself(read, broken):
    header, *rows = KERNELS.splitlines(keepends=True)
    trace = read("".join([header, rows[0], broken + "\n", *rows[1:], "x,1\n"]))
    assert records(trace, Dispatch) == records(read(KERNELS), Dispatch)
    assert trace.losses == {"malformed_record": 2}
    (note,) = trace.notes
    assert "run.csv, line 3: it does not have the header's 22 columns" in note
    assert "like 1 more" in note


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (f"{CALL_HEADER}HIP,f,7,7,1,8.1E+14,8.1E+14\n", "line 2: Start_Timestamp .* has lost dig"),
        (f"{CALL_HEADER}HIP,f,7,7,1,{T + 1},{T}\n", "line 2: its start and end cannot both be"),
        (saved([HEADER, ROWS[0][:9]]), "line 2: it does not have the header's 22 columns"),
        (KERNELS.replace("End_Timestamp", "Other"), "line 1: the column End_Timestamp is missing"),
        (KERNELS.replace("Kernel_Name", "Other"), "line 1: the column Kernel_Name is missing"),
    ],
    ids=range(5),
)
def test_a_file_of_which_nothing_is_left_is_refused(read, data, message):
    with pytest.raises(InputError, match=f"run.csv, {message}"):
        read(data)


def test_spaces_around_a_domain_do_not_turn_a_marker_into_a_call(read):
    trace = read(f'{CALL_HEADER}" MARKER_CORE_API "," step ",7,7,1,{T},{T + 5}\n')
    assert records(trace, Marker, "text") == [(" step ",)]


def test_calls_cannot_be_told_from_markers_without_their_domain(read):
    with pytest.raises(InputError, match="line 1: the column Domain is missing"):
        read(CALL_HEADER.replace("Domain", "Other") + f"HIP,hipFree,7,7,1,{T},{T + 5}\n")


@pytest.mark.parametrize("title", ["SQ_WAVES", "sq_waves", "Sq Waves"])
def test_a_counter_keeps_its_name_in_an_edited_header(read, title):
    trace = read(f"dispatch_id,gpu_id,kernel_name,{title},VALUBusy\n0,1,k,64,2\n")
    assert sorted(records(trace, CounterValue, "name")) == [("SQ_WAVES",), ("VALUBusy",)]


def test_a_file_cut_anywhere_in_its_last_row_keeps_the_others(read):
    first, last = (f'"MARKER_CORE_API","a, b",70,70,1,{T + n},{T + 9}' for n in (1, 2))
    for length in range(1, len(last)):
        trace = read(f"{CALL_HEADER}{first}\n{last[:length]}")
        assert records(trace, Marker, "start") == [(T + 1,)]
        if length > 1:  # a lone quote holds nothing
            assert trace.losses == {"cut_line": 1}
            assert "run.csv, line 3: the file ends in the middle" in trace.notes[0]


@pytest.mark.parametrize(
    "cells",
    [
        {"End_Timestamp": T},
        {"Start_Timestamp": 0},
        {"Start_Timestamp": -1, "End_Timestamp": -1},
        {"Start_Timestamp": 2**64 - 1, "End_Timestamp": 2**64 - 1},
        {"End_Timestamp": 10**30},
        {"Start_Timestamp": 5, "End_Timestamp": 9},
        {"Start_Timestamp": 10**18, "End_Timestamp": 10**18 + 9},
    ],
    ids=str,
)
def test_impossible_rows_are_counted_and_distort_nothing(read, cells):
    clean, trace = read(KERNELS), read(with_row(**cells))
    assert records(trace, Dispatch) == records(clean, Dispatch)
    assert trace.processes[0].window == clean.processes[0].window
    assert trace.losses == {"impossible_time": 1}


def test_the_first_impossible_time_is_named(read):
    assert "run.csv, line 3: its start and end cannot" in read(with_row(End_Timestamp=T)).notes[0]


def test_blank_times_make_a_dispatch_untimed(read):
    trace = read(with_row(Start_Timestamp="", End_Timestamp=""))
    assert (len(records(trace, Dispatch)), len(records(trace, Untimed)), trace.losses) == (3, 1, {})


def test_bytes_that_are_not_text_stay_visible(read):
    trace = read(KERNELS.encode().replace(b"fill", b"f\xffll"))
    assert records(trace, Dispatch)[1].kernel.name == "f\\xffll"


def test_rows_may_straddle_blocks_at_any_byte(read, monkeypatch):
    texts = ["plain", "two\nlines, 1,2,3,4,5", 'a "quote"', "é" * 40] * 3
    rows = "".join(f'"MARKER","{text}",70,70,1,{T + n},{T + n}\n' for n, text in enumerate(texts))
    for size in range(100, 170):
        monkeypatch.setattr(reader, "_BLOCK_BYTES", size)
        assert [row.text for row in records(read(CALL_HEADER + rows), Marker)] == texts
        trace = read(f"{CALL_HEADER}{rows}MARKER,m,70,x,1,{T},{T}\n")
        assert "line 17: Thread_Id 'x'" in trace.notes[0]


def test_a_line_has_a_limit(read):
    def with_name(length):
        return KERNELS.replace("fill.kd", "x" * length, 1)

    assert len(records(read(with_name(5 << 20)), Dispatch)[1].kernel.name) == 5 << 20
    with pytest.raises(InputError, match="line 2: it is longer than the limit of 16 MiB"):
        read(with_name(reader.LONGEST_LINE_BYTES))


def test_expansion_has_a_limit(read, monkeypatch):
    monkeypatch.setattr(input_file, "FREE_EXPANSION_BYTES", 1 << 20)
    bomb = gzip.compress(KERNELS.encode()) + gzip.compress(b"\n" * (4 << 20)) * 1000
    with pytest.raises(InputError, match="expands to over 500 times"):
        read(bomb)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("0x1F", 31),
        (" +7 ", 7),
        ("1 234 567", 1234567),
        ("1.234.567,0", 1234567),
        ("n/a", None),
        ("1.25e2", 125),
    ],
)
def test_integer_spellings(cell, value):
    assert integer(cell, ";") == value


@pytest.mark.parametrize(
    ("cell", "value"), [("2,5", 2.5), ("1.234,5", 1234.5), ("1,234.5", 1234.5), ("1e3", 1000)]
)
def test_real_spellings(cell, value):
    assert real(cell, ";") == value
