"""Captures that a release wrote still open, whole. Never record them again: add new ones."""

import json

import pytest

from support.cli import wavespan
from support.promises import PROMISES, content_of, unpack_golden
from support.trace_processor import open_trace
from wavespan._categories import ALL_CATEGORIES

EXPECTED = json.loads((PROMISES / "format-1.json").read_text())


@pytest.fixture
def captures(tmp_path):
    return unpack_golden("format-1", tmp_path / "captures")


def assert_unchanged(capture):
    content, expected = content_of(capture), EXPECTED["content"][capture.name]
    assert {key: content.get(key) for key in expected} == expected


@pytest.mark.parametrize("name", EXPECTED["content"])
def test_every_field_reads_as_it_was_written(captures, name):
    assert_unchanged(captures / name)


def test_records_with_fewer_fields_than_ours_open_without_their_description(captures):
    [path] = (captures / "timeline").iterdir()
    data = bytearray(path.read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    assert_unchanged(path.parent)
    assert "1 damaged block" in wavespan("summary", path, "--from", "1us").stderr


def test_the_raw_capture_of_a_killed_process_still_packs(captures):
    killed = captures / "killed"
    assert any(killed.glob("*.spool"))
    before = json.loads(wavespan("summary", killed, "--json").stdout)
    wavespan("pack", killed)
    assert not any(killed.glob("*.spool"))
    after = json.loads(wavespan("summary", killed, "--json").stdout)
    assert (after["kernels"], after["unfinished"]) == (before["kernels"], before["unfinished"])
    assert after["unfinished"]


def test_they_hold_every_category_and_convert(captures, tmp_path):
    counts = json.loads(wavespan("summary", captures, "--json").stdout)["counts"]
    assert counts == EXPECTED["counts"]
    assert set(counts) >= {*ALL_CATEGORIES, "pc_sample", "counter"}
    wavespan("convert", captures, "-o", tmp_path / "t.pftrace")
    trace = open_trace(tmp_path / "t.pftrace")
    for category in ("copy", "hip", "hsa", "marker", "rccl", "rocjpeg", "allocation", "kfd"):
        assert len(trace.slices(category)) == counts[category]
