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
    ("data", "message"),
    [
        (with_row(End_Timestamp="8.1097E+14"), r"line 3: End_Timestamp '8.1097E\+14' has lost dig"),
        (with_row(Start_Timestamp=f"{2**53 + 1}.0"), "line 3: Start_Timestamp .* has lost digits"),
        (with_row(Queue_Id="1.024"), "line 3: Queue_Id '1.024' could be a decimal"),
        ("Title\n" + with_row(Grid_Size_X="#REF!"), "line 4: Grid_Size_X '#REF!' is not a whole"),
        (saved([HEADER, ROWS[0][:9], *ROWS]), "line 2: it does not have the header's 22 columns"),
        (KERNELS.replace('fill.kd",12,', "fi\n", 1), "line 2: it does not have"),
        (KERNELS.replace("End_Timestamp", "Other"), "line 1: the column End_Timestamp is missing"),
        (KERNELS.replace("Kernel_Name", "Other"), "line 1: the column Kernel_Name is missing"),
    ],
    ids=range(8),
)
def test_what_is_ruined_is_named(read, data, message):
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
    ("cells", "reason"),
    [
        ({"End_Timestamp": T}, "impossible_time"),
        ({"Start_Timestamp": 0}, "impossible_time"),
        ({"Start_Timestamp": ""}, "impossible_time"),
        ({"Start_Timestamp": -1, "End_Timestamp": -1}, "impossible_time"),
        ({"Start_Timestamp": 2**64 - 1, "End_Timestamp": 2**64 - 1}, "impossible_time"),
        ({"End_Timestamp": 10**30}, "impossible_time"),
        ({"Start_Timestamp": 5, "End_Timestamp": 9}, "impossible_time"),
        ({"Start_Timestamp": 10**18, "End_Timestamp": 10**18 + 9}, "impossible_time"),
        ({"Thread_Id": 2**40}, "impossible_value"),
        ({"Queue_Id": -3}, "impossible_value"),
        ({"Dispatch_Id": 2**64}, "impossible_value"),
        ({"Agent_Id": f"Agent {2**64 - 1}"}, "impossible_value"),
    ],
    ids=str,
)
def test_impossible_rows_are_counted_and_distort_nothing(read, cells, reason):
    clean, trace = read(KERNELS), read(with_row(**cells))
    assert records(trace, Dispatch) == records(clean, Dispatch)
    assert trace.processes[0].window == clean.processes[0].window
    assert trace.losses == {reason: 1}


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
        with pytest.raises(InputError, match="line 17: Thread_Id 'x'"):
            read(f"{CALL_HEADER}{rows}MARKER,m,70,x,1,{T},{T}\n")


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
