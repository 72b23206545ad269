"""A file is the same whether its blocks pass the page cache or not."""

import errno
import fcntl
import os
import random
import time

import pytest

from wavespan.exporters.perfetto import block_writer
from wavespan.exporters.perfetto.sink import open_sink
from wavespan.schemas.errors import OutputError

BLOCK = 1 << 14


@pytest.fixture
def direct_writes(monkeypatch):
    """Its `then` is called before each of them. The file system is never asked for one."""

    class Writes(list):
        def then(self):
            pass

    def set_flags(_descriptor, _command, flags):
        if flags & os.O_DIRECT:
            writes.append(flags)
            writes.then()

    writes = Writes()
    monkeypatch.setattr(block_writer, "_HUGE_PAGE_BYTES", BLOCK)
    monkeypatch.setattr(block_writer, "_BLOCK_BYTES", BLOCK)
    monkeypatch.setattr(fcntl, "fcntl", set_flags)
    return writes


def check_writing(path, size):
    choose = random.Random(size)
    data, done = choose.randbytes(size), 0
    with open_sink(path) as write:
        while done < size:
            write(data[done : (done := done + choose.choice([0, 1, 999, BLOCK, 70_001]))])
    assert path.read_bytes() == data


def failing(number):
    def fail():
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("size", [0, 1, 8 << 20, 24 << 20, (40 << 20) + 1])
def test_any_size(size, tmp_path):
    check_writing(tmp_path / "t", size)


def test_a_file_system_without_direct_writes(direct_writes, tmp_path):
    direct_writes.then = failing(errno.EINVAL)
    check_writing(tmp_path / "t", 40 * BLOCK + 5)
    assert len(direct_writes) == 1


def test_a_slow_disk_gets_its_cache_back(direct_writes, tmp_path):
    direct_writes.then = lambda: time.sleep(0.1)
    check_writing(tmp_path / "t", 200 * BLOCK)
    assert 0 < len(direct_writes) < 100


@pytest.mark.parametrize("blocks", [3, 40])
def test_a_failure_on_the_thread_leaves_no_file(direct_writes, blocks, tmp_path):
    direct_writes.then = failing(errno.ENOSPC)
    with pytest.raises(OutputError, match="No space left"):
        check_writing(tmp_path / "t", blocks * BLOCK)
    assert not list(tmp_path.iterdir())
