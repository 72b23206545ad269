import gzip
import json
import random
import re
import tracemalloc
from decimal import Decimal

import pytest

from wavespan.importers.readers import json_stream
from wavespan.importers.readers.input_file import InputFile
from wavespan.schemas.errors import InputError
from wavespan.schemas.trace import Trace

VALUES = [{"a": 'é"\\\U0001f600'}, 2**64 - 1, Decimal("-12.5"), None, [[], {}], "x" * 40, True]
DOCUMENT = (
    '{"skip": {"a": [1, {"b": "]}"}, 22], "c": 3}, "keep": '
    + json.dumps(VALUES, default=float)
    + ', "last": 1234567}'
)


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "a.json").write_bytes(data.encode() if isinstance(data, str) else data)
        values = []

        def visit(stream):
            for key in stream.members():
                if key == "keep":
                    values.extend(stream.values())

        read.faults = json_stream.walk(InputFile.at(tmp_path / "a.json"), visit)
        return values, read.faults.broken

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_the_window_may_end_anywhere(read, monkeypatch, encoding):
    for size in range(4, 60):
        monkeypatch.setattr(json_stream, "_READ_BYTES", size)
        monkeypatch.setattr(json_stream, "_LOOK_AHEAD", 12)
        monkeypatch.setattr(json_stream, "_FIRST_BLOCK", size)
        monkeypatch.setattr(json_stream, "_SMALLEST_BLOCK", 4)
        assert read(DOCUMENT.encode(encoding)) == (VALUES, None)


def test_a_cut_at_any_byte_is_reported_and_gives_only_whole_values(read):
    for length in range(len(DOCUMENT)):
        values, broken = read(DOCUMENT[:length])
        assert "is cut short at line 1" in str(broken)
        assert values == VALUES[: len(values)]
    assert values == VALUES


def test_cut_gzip_data_gives_its_start(read):
    whole = [{"n": number} for number in range(20_000)]
    values, broken = read(gzip.compress(json.dumps({"keep": whole}).encode())[:-5000])
    assert "cut short" in str(broken)
    assert len(values) > 15_000
    assert values == whole[: len(values)]


def test_a_block_is_never_cut_inside_a_record(read, monkeypatch):
    dice = random.Random(1)
    decoys = ['},{"a":', '], "keep": [{"a": 1},', [{"a": 1}, {"a": 2}], {"a": [[1], [2]]}, "\\"]
    whole = [{"a": dice.choice(decoys), "n": number} for number in range(400)]
    monkeypatch.setattr(json_stream, "_SMALLEST_BLOCK", 16)
    for size in range(40, 400, 7):
        monkeypatch.setattr(json_stream, "_FIRST_BLOCK", size)
        assert read(json.dumps({"keep": whole, "next": whole})) == (whole, None)


def test_only_what_lies_around_a_bad_record_is_read_one_by_one(read, monkeypatch):
    alone, plain = [], json_stream.JsonStream.element
    monkeypatch.setattr(json_stream.JsonStream, "element", lambda s: alone.append(1) or plain(s))
    text = json.dumps({"keep": [{"name": "x" * 200, "n": n} for n in range(20_000)]})
    values, _ = read(text.replace('"n": 9000}', '"n": }'))
    assert [each["n"] for each in values] == [*range(9000), None, *range(9001, 20_000)]
    assert len(alone) < 50


@pytest.mark.parametrize("indent", ["", "\n  "])
@pytest.mark.parametrize(
    ("written", "taken"),
    [
        ("", None),
        ("-nan", None),
        ("undefined", None),
        ("[0, 1, ..., 7]", None),
        ('"say "hi", twice"', 'say "hi", twice'),
        ('""default_pg""', '"default_pg"'),
        ('"{"k": "v", "w": "x"}"', '{"k": "v", "w": "x"}'),
        ('"a"{"', 'a"{'),
        (r'"C:\Users\"', "C:\\Users\\"),
    ],
)
def test_an_invalid_value_costs_only_itself(read, written, taken, indent):
    records = '{"a": @,~"b": 1},~{"b": {"c": [{"a": @~}]},~"d": "e"},~{"b": 3}'
    text = f'{{"skip": @,~"keep": [{records}], "last": @~}}'
    values, broken = read(text.replace("@", written).replace("~", indent))
    assert values == [{"a": taken, "b": 1}, {"b": {"c": [{"a": taken}]}, "d": "e"}, {"b": 3}]
    assert (broken, read.faults.losses) == (None, {"unreadable_value": 4})
    note = read.faults.first
    assert "a.json, line 1 (character 10): the value of 'skip' is not valid" in note


@pytest.mark.parametrize(
    ("record", "cause", "advice"),
    [
        ('{"a" 1, "b": "something long"}', "expecting ':' delimiter", "Correct the JSON there"),
        ('{"a": 1, "b": 2x, "a": 3, "c": 4}', "expecting ',' delimiter", "Correct the JSON there"),
        ('{"a": 1\0\0\0\0\0\0\0\0, "b": "something long"}', "expecting ','", "Copy it again"),
    ],
    ids=["no colon", "two records in one", "a hole"],
)
def test_damage_is_located_and_copying_is_advised_only_for_a_hole(read, record, cause, advice):
    values, broken = read(f'{{"keep": [{{}},\n{{}},\n{record}]}}')
    assert values == [{}, {}]
    assert re.search(
        rf"a.json is damaged at line 3 \(character \d+\): {cause}.*{advice}", str(broken)
    )
    assert ("Copy" in str(broken)) == (advice == "Copy it again")


def test_a_second_document_is_not_silently_dropped(read):
    assert "more follows" in str(read('{"keep": []}{"keep": [1]}')[1])


def test_what_profilers_get_wrong_is_tolerated(read):
    data = b'{"keep": [,"tab\there", "\xff",\r\n],}'
    assert read(data) == (["tab\there", "\ufffd"], None)


@pytest.mark.parametrize("key", ["keep", "skip"])
def test_limits(read, monkeypatch, key):
    monkeypatch.setattr(json_stream, "LONGEST_VALUE", 2 << 20)
    with pytest.raises(InputError, match="nests deeper than 100"):
        read(f'{{"{key}": ' + "[" * 1_000_000)
    with pytest.raises(InputError, match="longer than 2 MiB"):
        read(f'{{"{key}": ["' + "x" * (3 << 20) + '"]}')
    assert "number is too long" in str(read(f'{{"{key}": [' + "9" * 5000 + "]}")[1])


@pytest.mark.parametrize(
    ("written", "value", "outcome"),
    [('"a "b" c"', 'a "b" c', "as it stands"), ("inf", None, "unknown")],
)
def test_the_note_says_what_became_of_an_invalid_value(read, written, value, outcome):
    assert read(f'{{"keep": [{{"name": {written}, "n": 1}}]}}') == ([{"name": value, "n": 1}], None)
    read.faults.enter(trace := Trace())
    assert trace.input_notes[0].endswith(f"{outcome}.")


def test_an_array_of_numbers_holds_no_records(read):
    with pytest.raises(InputError, match="keep has over 1,000 bare values in a row"):
        read('{"keep": [' + "1.5," * 100_000 + "1]}")


def test_memory_does_not_grow_with_a_one_line_file(tmp_path):
    records = ",".join([json.dumps({"name": "x" * 4000})] * 5000)
    (tmp_path / "a.json").write_text(f'{{"skip": [[{records}]], "keep": [{records}]}}')
    counts = []

    def visit(stream):
        counts.extend(sum(1 for _ in stream.values()) for key in stream.members() if key == "keep")

    tracemalloc.start()
    json_stream.walk(InputFile.at(tmp_path / "a.json"), visit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counts == [5000]
    assert peak < 10 << 20  # of 40 MB
