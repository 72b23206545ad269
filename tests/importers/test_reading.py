"""Finding inputs, counting each run once, and carrying on past a bad file."""

import gzip
import os
import resource
import shutil

import pytest

from support.cli import wavespan
from support.csv_samples import CALL_HEADER, KERNELS, later, write_run, write_set
from support.records import records
from wavespan.importers import find_runs
from wavespan.pipeline import gather
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.gpu import Copy, Dispatch
from wavespan.schemas.records.host import Call

STATISTICS = '"Name","Calls","TotalDurationNs"\n"fill",2,68\n'


def dispatches(*paths):
    return len(records(gather(paths), Dispatch, "id"))


def test_a_file_counts_once_however_it_is_reached(tmp_path):
    run = write_run(tmp_path / "a" / "b")
    kernels = run / "70_kernel_trace.csv"
    (run / "loop").symlink_to(tmp_path)
    (run / "dangling.csv").symlink_to("nowhere")
    (run / "70_kernel_trace.csv.gz").write_bytes(gzip.compress(KERNELS.encode()))
    (tmp_path / "again").symlink_to(run)
    assert dispatches(tmp_path, run, kernels, kernels) == 3


def test_other_files_in_a_folder_are_passed_over(tmp_path):
    write_set(write_run(tmp_path), kernel_stats=STATISTICS)
    wavespan("convert", tmp_path, "-o", tmp_path / "out.pftrace")
    (tmp_path / ".out.csv.1a2b.partial").write_text(KERNELS)
    (tmp_path / "eval_results.json").write_text('{"Kernel_Name": 1,\n"Start_Timestamp": 2}')
    (tmp_path / "notes.txt").write_text("fast")
    os.mkfifo(tmp_path / "pipe.csv")
    trace = gather([tmp_path])
    assert (len(records(trace, Dispatch)), trace.losses, len(trace.files)) == (3, {}, 4)
    assert dispatches(*tmp_path.glob("70_*"), tmp_path / "out.pftrace") == 3


def test_a_table_without_rows_is_valid(tmp_path):
    trace = gather([write_set(tmp_path, hip_api_trace=CALL_HEADER)])
    assert (records(trace, Call), trace.losses) == ([], {})


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("notes.txt", b"fast", "notes.txt is in no known format. wavespan reads: .*CSV"),
        ("run.csv", b"", "run.csv is empty"),
        ("k.csv", STATISTICS.encode(), "only statistics"),
        ("run.csv.gz", gzip.compress(KERNELS.encode())[:-20], "gzip data is cut"),
        ("7_kernel_trace.csv", bytes(99), "not what its name says. Copy or record it again"),
        ("7_kernel_trace.csv", b"a,b\n1,2\n", "not what its name says. wavespan reads: "),
        ("7_results.db", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("7_results.pftrace", b"\n\0", "only Perfetto's format, which wavespan cannot read"),
        ("pmc_dispatch_info.csv", b"Dispatch_ID,Kernel_Name,GPU_ID\n0,k,0\n", "only statistics"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_trace_is_one_error(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        gather([tmp_path / name])


def test_nothing_to_read(tmp_path):
    with pytest.raises(InputError, match="no trace in"):
        gather([tmp_path])
    with pytest.raises(InputError, match="gone: No such file"):
        gather([tmp_path / "gone"])
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        gather([tmp_path / "pipe"])


def test_bad_files_among_many_are_named_with_few_descriptors(tmp_path):
    for pid in range(1, 101):
        write_run(tmp_path / f"host{pid % 64}", pid, ns=pid)
    write_set(tmp_path / "host1", 65, kernel_trace=KERNELS.replace("End_Timestamp", "End"))
    (tmp_path / "host2" / "9.wspan").write_bytes(b"overwritten")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 32, limits[1]))
    try:
        trace = gather([tmp_path])
        assert len(records(trace, Dispatch, "id")) == 99 * 3
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert trace.losses == {"unreadable_file": 2}
    assert "65_kernel_trace.csv, line 1" in trace.notes[0]
    assert "9.wspan" in trace.notes[1]


def test_one_run_in_several_formats_counts_once(corpus, tmp_path):
    for format in ("rocprofv3-csv", "rocprofv3-json", "rocpd"):
        for file in corpus[f"{format}/hip-app-virtual-gpu"].path.iterdir():
            shutil.copyfile(file, tmp_path / file.name.replace("app_results", "renamed"))
    expected = corpus["rocpd/hip-app-virtual-gpu"].expected["dispatches"]
    trace = gather([tmp_path])
    assert len(records(trace, Dispatch)) == expected
    assert all(row.bytes for row in records(trace, Copy))  # which the CSV lacks
    assert sum(note.startswith("Passed over") for note in trace.notes) == 2
    assert set(trace.files) == set(tmp_path.iterdir())


def test_a_different_run_of_the_same_name_is_kept(corpus, tmp_path):
    run = corpus["rocpd/hip-app-virtual-gpu"]
    shutil.copyfile(run.path / "app_results.db", write_run(tmp_path, "app") / "app_results.db")
    assert dispatches(tmp_path) == run.expected["dispatches"] + 3


def test_find_runs(tmp_path):
    write_set(write_run(tmp_path / "a"), kernel_stats=STATISTICS)
    for number in (1, 2):
        write_set(
            tmp_path / "b" / f"pmc_{number}" / "node", number, kernel_trace=later(KERNELS, number)
        )
    write_set(tmp_path / "c" / "d", kernel_trace="")
    write_set(tmp_path / "e", kernel_stats=STATISTICS)
    runs = find_runs(tmp_path)
    found = [(str(run.folder.relative_to(tmp_path)), len(run.files)) for run in runs]
    assert found == [("a", 4), ("b", 2), ("c/d", 1)]
    assert dispatches(*runs[1].files) == 6
    with pytest.raises(InputError, match="it is empty"):
        gather(runs[2].files)


@pytest.mark.parametrize("filters", [[], ["--kernel-include", "fill"]])
def test_a_capture_converted_from_the_run_beside_it_is_passed_over(tmp_path, filters):
    write_run(tmp_path / "node")
    for _ in range(2):
        wavespan("convert", tmp_path, "-o", tmp_path / "t.wspan", *filters)
        assert dispatches(tmp_path) == 3
    assert dispatches(tmp_path / "t.wspan") == (2 if filters else 3)
    refusal = wavespan("convert", tmp_path / "t.wspan", "-o", tmp_path / "t.wspan", status=2)
    assert "input" in refusal.stderr


def test_a_capture_of_another_rank_is_kept(tmp_path):
    write_set(tmp_path / "a", "rank", kernel_trace=later(KERNELS, 1))
    wavespan("convert", tmp_path / "a", "-o", tmp_path / "b" / "other.wspan")
    assert dispatches(write_set(tmp_path / "b", "rank", kernel_trace=KERNELS)) == 6
