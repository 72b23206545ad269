import gzip
import json
import tracemalloc
from decimal import Decimal

import pytest

from wavespan.importers.readers import json_stream
from wavespan.importers.readers.input_file import InputFile
from wavespan.schemas.errors import InputError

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

        return values, json_stream.walk(InputFile.at(tmp_path / "a.json"), visit)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_the_window_may_end_anywhere(read, monkeypatch, encoding):
    for size in range(4, 60):
        monkeypatch.setattr(json_stream, "_READ_BYTES", size)
        monkeypatch.setattr(json_stream, "_PIECE_BYTES", size)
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


def test_damage_is_located(read):
    values, broken = read('{"keep": [{},\n{},\n{"a": oops, "b": "something long"}]}')
    assert values == [{}, {}]
    assert "a.json is damaged at line 3 (character 25): expecting value" in str(broken)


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
