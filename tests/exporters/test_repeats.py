"""Spans that share their encoded attributes say the same as those that are encoded one by one."""

import numpy as np
import pytest

from support.otlp import add_kernels, attributes, convert, process_builder, spans_of, trace_of
from support.timelines import written
from wavespan.exporters import repeats
from wavespan.exporters.otlp.syntax import JSON, PROTOBUF
from wavespan.exporters.presentation.spans import Spans, numbers
from wavespan.schemas.records.identity import Kernel

ROWS = 2500


def grouped(*columns):
    return repeats.repeats_in(Spans([], list(columns)), ROWS)


def test_rows_share_a_group_only_if_values_and_presence_agree():
    random = np.random.default_rng(1)
    values = [random.choice([0, np.iinfo(code).max], ROWS).astype(code) for code in "BhI"]
    present = random.random(ROWS) < 0.5
    ids = numbers("id", np.arange(ROWS))
    found = grouped(*(numbers("x", each, present) for each in values), ids)
    assert found.size == 16
    assert [each.key for each in found.own] == ["id"]
    for shared, each in zip(found.shared.columns, values, strict=True):
        assert (shared.values[found.groups] == each).all()
        assert (shared.present[found.groups] == present).all()


def test_rows_that_seldom_repeat_are_not_grouped():
    assert grouped(numbers("x", np.arange(ROWS, dtype=np.uint32) // 3)) is None


def test_unequal_rows_with_one_hash_are_not_taken_for_equal():
    def columns(first, second):
        return (numbers("x", np.resize(np.uint32([0, n]), ROWS)) for n in (first, second))

    mixed = 0x9E3779B1 ^ 0x9E3779B1 >> 15  # the hash of a first column of 1
    assert grouped(*columns(1, 2**32 - mixed + 1)).size == 2
    assert grouped(*columns(1, 2**32 - mixed)) is None


@pytest.fixture
def trace():
    random, builder = np.random.default_rng(2), process_builder()
    builder.catalogue.add(Kernel(id=3, name="long" * 500, vgprs=8))
    choices = {"kernel": [0, 1, 2, 3], "grid_x": [0, 1, 2**32 - 1], "workgroup_x": [0, 256]}
    choices |= {"lds": [0, 65536], "correlation": [0, 7, 2**64 - 1]}
    columns = {name: random.choice(np.uint64(each), ROWS) for name, each in choices.items()}
    return trace_of(add_kernels(builder, ROWS, **columns))


def with_and_without_sharing(monkeypatch, output):
    sizes, column = [], repeats.Repeats.column
    monkeypatch.setattr(
        repeats.Repeats, "column", lambda *given: sizes.append(given[0].size) or column(*given)
    )
    shared = output()
    monkeypatch.setattr(repeats, "_FEWEST_ROWS", ROWS + 1)
    assert shared == output()
    assert len(shared) == ROWS
    return sizes


def test_perfetto(trace, tmp_path, monkeypatch):
    def kernels():
        slices = written(trace, tmp_path / "t.pftrace").slices("kernel")
        return [(each["ts"], each["dur"], each["name"], each["args"]) for each in slices]

    assert with_and_without_sharing(monkeypatch, kernels) == [48]


@pytest.mark.parametrize(
    ("syntax", "limit", "sizes"), [(PROTOBUF, 128, [144]), (JSON, 128, [144]), (PROTOBUF, 6, [])]
)
def test_otlp(trace, syntax, limit, sizes, monkeypatch):
    def kernels():
        bodies = convert(trace, syntax, request_bytes=12_000)[0]["traces"]
        spans = [each.message for each in spans_of(bodies, "kernel")]
        return [(s.span_id, s.name, attributes(s), s.dropped_attributes_count) for s in spans]

    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", str(limit))
    assert with_and_without_sharing(monkeypatch, kernels) == sizes
