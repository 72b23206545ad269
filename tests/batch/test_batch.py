"""`wavespan batch`: what it writes, what a rerun does, and workers that die."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
from distributed import Client

from support.cli import WAVESPAN, environment, wavespan
from support.otlp import HANG, Answer, http_receiver, spans_of
from support.sketches import kernel_csv
from support.trace_processor import open_trace
from support.waiting import eventually
from wavespan.batch import pool, task
from wavespan.batch.ledger import open_ledger

# One request for each run, which waits for its answer as long as it takes.
PATIENT = {"OTEL_METRICS_EXPORTER": "none", "OTEL_EXPORTER_OTLP_TIMEOUT": "0"}


def add_run(root, name, *durations):
    (root / name).mkdir(parents=True, exist_ok=True)
    kernels = [(name or "top", duration) for duration in durations]
    return kernel_csv(root / name / "1_kernel_trace.csv", *kernels)


def report(folder, key="status"):
    runs = json.loads((folder / "batch-report.json").read_text())["runs"]
    return {run["name"]: run[key] for run in runs}


def durations(path):
    return [row["dur"] for row in open_trace(path).slices("kernel")]


def kernels_sent(receiver):
    spans = spans_of(receiver.accepted(), "kernel")
    return sorted({span.message.span_id: span.message.name for span in spans}.values())


@pytest.fixture
def root(tmp_path):
    add_run(tmp_path / "profiles", "big", 10, 20, 30)
    add_run(tmp_path / "profiles", "day/small", 40)
    return tmp_path / "profiles"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def in_process(monkeypatch):
    """Saves the workers' start-up, where they are not what is tested."""
    monkeypatch.setattr(pool, "run_in_pool", lambda _, jobs: ((j, task.perform(j)) for j in jobs))


@contextlib.contextmanager
def started(*command, variables=(), **options):
    with subprocess.Popen(
        [str(word) for word in command], env=environment(**dict(variables)), **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def workers_of(batch):
    children = psutil.Process(batch.pid).children()
    return [child for child in children if "--multiprocessing-fork" in child.cmdline()]


def test_a_bad_run_does_not_stop_the_rest_and_a_terminal_shows_progress(root, out):
    add_run(root, "bad", 1).write_bytes(b"\x00ruined")
    ours, theirs = pty.openpty()
    command = WAVESPAN, "batch", root, "-o", out, "--jobs", 2, "--format", "pftrace,.parquet"
    with started(*command, stderr=theirs, variables={"TERM": "xterm"}) as batch:
        os.close(theirs)
        said = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                said += data
        assert batch.wait() == 1
    assert b"100%" in said
    assert b"failed: bad: " in said
    assert report(out) == {"bad": "failed", "big": "done", "day/small": "done"}
    assert "bad/1_kernel_trace.csv" in report(out, "errors")["bad"][0]
    assert report(out, "outputs")["day/small"] == ["day/small.parquet", "day/small.pftrace"]
    assert durations(out / "big.pftrace") == [10, 20, 30]
    assert pq.read_table(out / "day/small.parquet")["duration_ns"].to_pylist() == [40]


@pytest.mark.usefixtures("in_process")
class TestReruns:
    def redone(self, root, out, *options):
        wavespan("batch", root, "-o", out, *options)
        return [name for name, status in report(out).items() if status != "unchanged"]

    def test_only_what_is_new_changed_or_missing_is_done(self, root, out):
        assert self.redone(root, out) == ["big", "day/small"]
        assert self.redone(root, out) == []
        assert "no wall clock" in report(out, "notes")["big"][0]
        add_run(root, "new", 5)
        add_run(root, "big", 10, 20, 31)
        assert self.redone(root, out) == ["big", "new"]
        assert durations(out / "big.pftrace") == [10, 20, 31]
        (out / "new.pftrace").unlink()
        os.truncate(out / "big.pftrace", 10)
        assert self.redone(root, out) == ["big", "new"]
        assert self.redone(root.rename(root.with_name("moved")), out) == []

    def test_options_count_and_another_format_leaves_the_first_alone(self, root, out):
        self.redone(root, out)
        assert len(self.redone(root, out, "--force")) == 2
        assert len(self.redone(root, out, "--last", "1us")) == 2
        before = (out / "big.pftrace").stat()
        assert len(self.redone(root, out, "--last", "1us", "--format", "pftrace,jsonl")) == 2
        assert (out / "big.pftrace").stat() == before

    def test_parts_that_a_run_no_longer_has_are_removed(self, root, out):
        self.redone(root, out, "--part-size", 1)
        self.redone(root, out, "--part-size", 2)
        assert [durations(path) for path in sorted(out.glob("big.*"))] == [[10, 20], [30]]

    def test_a_ledger_that_was_cut_loses_only_its_last_entry(self, root, out):
        self.redone(root, out)
        ledger = out / ".wavespan-batch"
        os.truncate(ledger, ledger.stat().st_size - 9)
        assert self.redone(root, out) == ["day/small"]
        assert self.redone(root, out) == []

    @pytest.mark.parametrize("inside", [".", "out"])
    def test_outputs_below_the_root_are_not_runs(self, root, inside):
        self.redone(root, root / inside, "--format", "wspan,jsonl")
        assert self.redone(root, root / inside, "--format", "wspan,jsonl") == []
        assert list(report(root / inside)) == ["big", "day/small"]

    def test_a_run_is_sent_once_to_each_collector_and_again_if_that_failed(self, root, out):
        with http_receiver(Answer(400)) as first, http_receiver() as second:
            wavespan("batch", root, "-o", out, "--endpoint", first.url, status=1)
            assert "not delivered" in report(out, "errors")["big"][0]
            assert self.redone(root, out, "--endpoint", first.url) == ["big"]
            assert self.redone(root, out, "--endpoint", first.url, "--header", "key=secret") == []
            assert len(self.redone(root, out, "--endpoint", second.url)) == 2
        assert len(spans_of(first.accepted(), "kernel")) == 4
        assert kernels_sent(second) == ["big"] * 3 + ["day/small"]
        assert not list(out.rglob("*.pftrace"))


@pytest.mark.usefixtures("in_process")
class TestRuns:
    def test_the_roots_own_files_get_a_name_that_is_free(self, root, out):
        add_run(root, "", 1)
        add_run(root, "profiles", 2)
        wavespan("batch", root, "-o", out)
        assert durations(out / "profiles_.pftrace") == [1]
        assert durations(out / "profiles.pftrace") == [2]

    def test_depth_joins_the_folders_of_hosts(self, root, out):
        add_run(root, "day/other", 50)
        wavespan("batch", root, "-o", out, "--depth", 1)
        assert list(report(out)) == ["big", "day"]
        assert sorted(durations(out / "day.pftrace")) == [40, 50]

    def test_another_runs_input_is_never_replaced(self, root):
        taken = kernel_csv(root / "big.pftrace", ("renamed", 7))
        before = taken.read_bytes()
        wavespan("batch", root, "-o", root, status=1)
        assert "is an input" in report(root, "errors")["big"][0]
        assert taken.read_bytes() == before

    def test_a_damaged_file_of_a_run_is_shown(self, root, out):
        (root / "big" / "2_results.db").write_bytes(b"ruined")
        said = wavespan("batch", root, "-o", out).stderr
        assert "loss: big: unreadable_file: 1" in said
        assert "unreadable_file: Files, or sets of CSV files, could not be read" in said
        assert "2_results.db" in report(out, "notes")["big"][0]

    def test_a_fault_of_ours_fails_only_its_target(self, root, out, monkeypatch):
        def write(trace, path, options, sound=task.write):
            return 1 / 0 if path.name == "big.jsonl" else sound(trace, path, options)

        monkeypatch.setattr(task, "write", write)
        wavespan("batch", root, "-o", out, "--format", "jsonl,pftrace", status=1)
        assert "ZeroDivisionError" in report(out, "errors")["big"][0]
        assert report(out, "outputs")["big"] == ["big.pftrace"]
        assert report(out)["day/small"] == "done"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--format", "svg"], "none of pftrace"),
        (["--jobs", 2, "--scheduler", "x"], "either --jobs or --scheduler"),
        (["--min-span", "1ms"], "need --send or --endpoint"),
        (["--scheduler", "nonsense://127.0.0.1"], "cannot reach a Dask scheduler"),
    ],
)
def test_bad_usage(root, out, options, message):
    assert message in wavespan("batch", root, "-o", out, *options, status=2).stderr


def test_a_folder_without_runs_or_in_use_is_refused(root, out):
    with open_ledger(out):
        assert "another batch" in wavespan("batch", root, "-o", out, status=2).stderr
    assert "no run in" in wavespan("batch", out, "-o", out, status=2).stderr


def test_a_run_that_kills_its_workers_fails_alone_and_one_death_is_survived(root, out):
    out.mkdir()
    left_behind, foreign = out / ".big.pftrace.0123.partial", out / ".other.pftrace.0123.partial"
    left_behind.touch()
    foreign.touch()
    with http_receiver(*[Answer(HANG)] * 3) as receiver:
        command = WAVESPAN, "batch", root, "-o", out, "--jobs", 1, "--endpoint", receiver.url
        with started(*command, variables=PATIENT) as batch:
            for request in (1, 2, 3):  # of big, small, and big again
                eventually(lambda request=request: len(receiver.received) == request)
                (worker,) = workers_of(batch)
                worker.kill()
            assert batch.wait() == 1
    assert report(out) == {"big": "failed", "day/small": "done"}
    assert "worker died on every try (Killed)" in report(out, "errors")["big"][0]
    assert kernels_sent(receiver) == ["day/small"]
    assert list(out.glob(".*.partial")) == [foreign]


def test_ctrl_c_ends_the_workers_and_keeps_what_was_done(root, out):
    with http_receiver(Answer(), Answer(HANG)) as receiver:
        command = WAVESPAN, "batch", root, "-o", out, "--jobs", 1, "--endpoint", receiver.url
        options = {"stderr": subprocess.PIPE, "start_new_session": True}
        with started(*command, variables=PATIENT, **options) as batch:
            eventually(
                lambda: len(receiver.received) == 2 and (out / ".wavespan-batch").read_text()
            )
            (worker,) = workers_of(batch)
            os.killpg(batch.pid, signal.SIGINT)
            assert batch.communicate()[1] == b"wavespan: interrupted\n"
    assert not worker.is_running()
    assert report(out) == {"big": "done", "day/small": "not_finished"}


def test_a_scheduler_that_dies_is_one_message_and_its_runs_are_left_to_do(root, out, tmp_path):
    dask, address = Path(sys.executable).with_name("dask"), tmp_path / "scheduler.json"
    local = "--scheduler-file", address, "--host", "127.0.0.1", "--port", 0
    local += "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    command = WAVESPAN, "batch", root, "-o", out, "--scheduler", address
    with started(dask, "scheduler", *local, variables={"TMPDIR": tmp_path}) as scheduler:
        eventually(address.exists)
        with started(*command, stderr=subprocess.PIPE, text=True) as batch:
            assert "no workers yet" in batch.stderr.readline()
            scheduler.kill()
            (message,) = batch.stderr.read().splitlines()
            assert batch.wait() == 1
    assert message.startswith(f"wavespan: error: lost the Dask scheduler at {address}.")
    assert set(report(out).values()) == {"not_finished"}


def test_a_dask_cluster_survives_a_worker_that_is_killed_mid_run(root, out, tmp_path):
    add_run(root, "third", 50, 60)
    add_run(root, "bad", 1).write_bytes(b"\x00ruined")
    dask, address = Path(sys.executable).with_name("dask"), tmp_path / "scheduler.json"
    local = "--scheduler-file", address, "--host", "127.0.0.1"
    local += "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    worker = dask, "worker", *local, "--no-nanny", "--nthreads", 1, "--local-directory", tmp_path
    waiting, killed = [], threading.Event()

    def hold(_path):
        waiting.append(None)
        killed.wait(300)
        return Answer()

    with (
        http_receiver(then=hold) as receiver,
        started(dask, "scheduler", *local, "--port", 0),
        started(*worker) as victim,
        started(*worker),
    ):
        with Client(scheduler_file=str(address), timeout=300) as client:
            client.wait_for_workers(2)
            scheduler = client.scheduler.address
        command = WAVESPAN, "batch", root, "-o", out, "--scheduler", scheduler
        command += "--format", "pftrace", "--endpoint", receiver.url
        with started(*command, variables=PATIENT | {"OTEL_EXPORTER_OTLP_HEADERS": "a=b"}) as batch:
            eventually(lambda: len(waiting) == 2, timeout=300)
            victim.kill()
            victim.wait()
            killed.set()
            assert batch.wait() == 1
    assert report(out) == {"bad": "failed", "big": "done", "day/small": "done", "third": "done"}
    assert len(receiver.received) == 4  # one run was sent twice, with the same ids
    assert kernels_sent(receiver) == ["big"] * 3 + ["day/small"] + ["third"] * 2
    assert {request.headers["a"] for request in receiver.received} == {"b"}
    assert durations(out / "big.pftrace") == [10, 20, 30]
    assert durations(out / "third.pftrace") == [50, 60]
