"""Summaries of real runs agree with their manifests, and with their profilers' own statistics."""

import csv
import functools

import pytest

import wavespan
from support.corpus import each_run
from wavespan.importers.amd.kernel_names import without_kd

_COUNTED_AS = {
    "dispatches": ["kernel"],
    "copies": ["copy"],
    "api_calls": ["hip", "hsa", "rccl", "rocdecode", "rocjpeg", "other"],
    "markers": ["marker"],
    "pc_samples": ["pc_sample"],
    "counter_values": ["counter"],
    "allocations": ["allocation"],
    "scratch_events": ["scratch"],
}
_FIGURE_OF_COLUMN = {
    "Calls": "calls",
    "TotalDurationNs": "total_ns",
    "MinNs": "min_ns",
    "MaxNs": "max_ns",
}


@functools.cache
def summary_of(path):
    return wavespan.load(path).summary()


@each_run()
def test_the_summary_matches_the_manifest(corpus_run):
    summary, expected = summary_of(corpus_run.path), corpus_run.expected
    top = None
    if written := expected["top_kernel"]:
        # Old profilers name the kernel's descriptor, and importers drop that ending.
        expected = expected | {"top_kernel": written | {"name": without_kd(written["name"])}}
        top = summary["kernels"][0]
    found = {
        key: sum(summary["counts"].get(category, 0) for category in categories)
        for key, categories in _COUNTED_AS.items()
    } | {
        "untimed": summary["untimed"],
        "kernel_ns": sum(row["total_ns"] for row in summary["kernels"]),
        "agents": len(summary["agents"]),
        "agent_queue_pairs": len({(row["agent"], row["queue"]) for row in summary["queues"]}),
        "top_kernel": top and {"name": top["name"], "calls": top["calls"], "ns": top["total_ns"]},
    }
    assert found == {key: expected[key] for key in found}


def kernel_statistics(run):
    checks = run.manifest["cross_check"].items()
    return [name for name, verdict in checks if verdict == "match, kernel by kernel"]


def assert_equal_statistics(rows, path):
    with path.open(newline="") as file:
        theirs = {without_kd(row["Name"]): row for row in csv.DictReader(file)}
    assert {row["name"] for row in rows} == theirs.keys()
    for ours in rows:
        their = theirs[ours["name"]]
        for column in _FIGURE_OF_COLUMN.keys() & their.keys():
            assert ours[_FIGURE_OF_COLUMN[column]] == int(their[column])
        # They are printed rounded: rocprof v1's means to whole ns, and percentages to two places.
        assert ours["mean_ns"] == pytest.approx(float(their["AverageNs"]), abs=1)
        assert ours["share"] * 100 == pytest.approx(float(their["Percentage"]), abs=0.005)
        if "StdDev" in their:
            assert ours["stddev_ns"] == pytest.approx(float(their["StdDev"]), rel=1e-6, abs=1e-5)


@each_run(where=kernel_statistics)
def test_kernel_statistics_equal_the_profilers_own(corpus_run):
    [name] = kernel_statistics(corpus_run)
    assert_equal_statistics(summary_of(corpus_run.path)["kernels"], corpus_run.path / name)


def test_call_statistics_equal_the_profilers_own(corpus):
    folder = corpus["rocprofv3-csv/llamacpp-api-r9700"].path
    assert_equal_statistics(summary_of(folder)["calls"], next(folder.glob("*_hip_api_stats.csv")))


@each_run(where=lambda run: run.expected["dispatches"])
def test_kernel_time_is_divided_without_a_rest(corpus_run):
    summary = summary_of(corpus_run.path)
    parts = ("compute_ns", "copying_ns", "communication_ns")
    divided = sum(process[part] for process in summary["processes"] for part in parts)
    assert divided == corpus_run.expected["kernel_ns"]
    by_name = sum(row["total_ns"] for row in summary["kernels"] if row["copying"])
    assert sum(row["kernel_ns"] for row in summary["copies"]) == by_name
