"""Reading on several cores."""

import gzip
import shutil
import subprocess
import sys

import pytest

from support.records import records
from wavespan.importers import tasks
from wavespan.pipeline import gather

RUNS = ("pytorch/vllm-graph-decode", "rocprofv3-json/hip-app-virtual-gpu", "rpd/matmul")


@pytest.fixture
def folder(corpus, tmp_path):
    for number, run in enumerate(RUNS):
        shutil.copytree(corpus[run].path, tmp_path / str(number), copy_function=shutil.copyfile)
    (tmp_path / "cut.json.gz").write_bytes(gzip.compress(b'{"rocprofiler-sdk-tool": [{"a'))
    return tmp_path


@pytest.fixture
def read_here(monkeypatch):
    """The tasks that this process runs, on a machine with three cores."""
    done, plain = [], tasks.ReadingTask.run
    monkeypatch.setattr(tasks.ReadingTask, "run", lambda *given: done.append(1) or plain(*given))
    monkeypatch.setattr(tasks.os, "sched_getaffinity", lambda _: {0, 1, 2})
    monkeypatch.setattr(tasks.pa, "cpu_count", lambda: 3)
    return done


def contents(trace):
    kinds = {kind for process in trace.processes for kind in process.events}
    catalogues = [process.catalogue for process in trace.processes]
    return catalogues, {kind: records(trace, kind) for kind in kinds}, trace.notes, trace.losses


@pytest.mark.parametrize("helpers", ["work", "fail", "cannot start"])
def test_the_result_is_that_of_one_core(folder, read_here, monkeypatch, helpers):
    expected = contents(gather([folder]))
    assert expected[3] == {"unreadable_file": 1}
    read_here.clear()
    monkeypatch.setattr(tasks, "_BYTES_FOR_A_CORE", 1000)
    programs = {"work": sys.executable, "fail": shutil.which("false"), "cannot start": "/nowhere"}
    monkeypatch.setattr(sys, "executable", programs[helpers])
    assert contents(gather([folder])) == expected
    assert len(read_here) == (1 if helpers == "work" else 4)


def test_small_inputs_and_batchs_workers_start_no_helper(folder, read_here, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a helper started"))
    gather([folder])
    monkeypatch.setattr(tasks, "_BYTES_FOR_A_CORE", 1000)
    monkeypatch.setattr(tasks.pa, "cpu_count", lambda: 1)
    gather([folder])
    assert len(read_here) == 8
