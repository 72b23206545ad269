"""However writing ends early, there is no half file, and an older output stays as it was."""

import contextlib
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.cli import WAVESPAN, wavespan
from support.timelines import every_kind
from wavespan.exporters import FORMATS
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.output import atomic_output
from wavespan.pipeline import write
from wavespan.schemas.arrow import make_batch
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.wspan.batches import table_of
from wavespan.schemas.wspan.writer import SectionWriter


@pytest.fixture(params=["nameless", "named"])
def folder(request, tmp_path, monkeypatch):
    """On a file system with nameless files, and as on one without."""
    if request.param == "named":
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # what an old kernel takes it for
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_file_appears_at_the_end_with_the_usual_mode(folder, tmp_path):
    with atomic_output(folder / "t") as file:
        file.write(b"whole")
        assert not (folder / "t").exists()
    (tmp_path / "usual").touch()
    assert contents(folder) == {"t": b"whole"}
    assert (folder / "t").stat().st_mode == (tmp_path / "usual").stat().st_mode


@contextlib.contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_disk_that_fills_up(folder, tmp_path, suffix):
    write(every_kind(), tmp_path / "in.wspan", ExportOptions())
    command = ("convert", tmp_path / "in.wspan", "-o", folder / f"t{suffix}")
    wavespan(*command)
    before = contents(folder)
    with room_for(len(before[f"t{suffix}"]) - 1):
        said = wavespan(*command, status=1).stderr
    assert said.startswith("wavespan: error: cannot write ")
    assert contents(folder) == before


@pytest.fixture(scope="module")
def long_capture(tmp_path_factory):
    """Small on disk, and long to convert."""
    writer, path = SectionWriter(1), tmp_path_factory.mktemp("long") / "in.wspan"
    batches = (make_batch(Dispatch, 1 << 16, {"start": n, "end": n}) for n in range(1, 200))
    blocks = [writer.opening(), *(writer.events(table_of(Dispatch, batch)) for batch in batches)]
    path.write_bytes(b"".join([*blocks, writer.closing()]))
    return path


def has_written(pid, folder):
    with contextlib.suppress(FileNotFoundError):
        files = Path(f"/proc/{pid}/fd").iterdir()
        return any(file.readlink().parent == folder and file.stat().st_size for file in files)
    return False


@pytest.mark.parametrize(
    ("name", "stop", "status"),
    [
        ("t.pftrace.gz", signal.SIGINT, 130),
        ("t.parquet", signal.SIGINT, 130),
        ("t.pftrace", signal.SIGKILL, -9),
    ],
)
def test_a_command_that_is_stopped_halfway(long_capture, tmp_path, name, stop, status):
    (tmp_path / name).write_bytes(b"older")
    argv = ["env", "--default-signal=INT", WAVESPAN, "convert", long_capture, "-o", tmp_path / name]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as command:
        while not has_written(command.pid, tmp_path):
            assert command.poll() is None, command.stderr.read()
            time.sleep(0.01)
        command.send_signal(stop)
        assert command.stderr.read() == ("wavespan: interrupted\n" if status > 0 else "")
    assert command.returncode == status
    assert contents(tmp_path) == {name: b"older"}
