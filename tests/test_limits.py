"""Small files that would expand without end are refused by name, in little memory and time."""

import gzip

import pytest
import zstandard

from support.cli import WAVESPAN, run
from support.sketches import kernel_csv
from wavespan.schemas.arrow import make_batch
from wavespan.schemas.losses import UNREADABLE_FILE, explanation
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.identity import Name
from wavespan.schemas.records.run import Clock
from wavespan.schemas.wspan.batches import table_of
from wavespan.schemas.wspan.blocks import MOST_ROWS, Encoding, Header, frame
from wavespan.schemas.wspan.columns import pack_table
from wavespan.schemas.wspan.writer import SectionWriter

MIB = 1 << 20
CAPS = "ulimit -d 700000 -t 30"  # kB and CPU seconds; each file holds gigabytes
PYTORCH = b'{"schemaVersion": 1, "deviceProperties": [], "traceEvents": [{"ph": "X", "args": '


def capped_summary(path, status):
    """Arrow's own allocator reserves a gigabyte that it never touches."""
    command = ("bash", "-c", f'{CAPS}; exec "$@"', "-", WAVESPAN, "summary", path)
    return run(*command, status=status, ARROW_DEFAULT_MEMORY_POOL="system").stderr


def capture(kind, rows, values, claimed_rows=None, blocks=1):
    content = pack_table(
        table_of(kind, make_batch(kind, rows, values)), zstandard.ZstdCompressor(1)
    )
    header = Header(kind.KIND, Encoding.PACKED, claimed_rows or rows, first=1, last=2)
    numbered = (frame(header._replace(number=1 + n), content) for n in range(blocks))
    return SectionWriter(1).opening() + b"".join(numbered)


def endless(start, filler):
    return gzip.compress(start) + gzip.compress(filler * (4 * MIB)) * 1000


def test_files_past_a_limit_are_left_out_and_the_rest_is_read(tmp_path):
    csv = kernel_csv(tmp_path / "good.csv", ("gemm", 5000)).read_bytes()
    files = {
        "line.csv.gz": (endless(csv, b"x"), "limit of 16 MiB"),
        "string.json.gz": (endless(PYTORCH + b'"', b"x"), "longer than 64 MiB"),
        "nesting.json.gz": (endless(PYTORCH, b"["), "deeper than 100 levels"),
        "zeros.db.gz": (endless(b"SQLite format 3\0", b"\0"), "over 500 times"),
        "names.wspan": (capture(Name, 1, {"text": "x" * 16 * MIB}, blocks=500), "over 500 times"),
        "entries.wspan": (capture(Clock, 1, {}, MOST_ROWS, blocks=500), "over 500 times"),
    }
    for name, (content, _) in files.items():
        (folder := tmp_path / name.split(".")[0]).mkdir()
        (folder / name).write_bytes(content)
    said = capped_summary(tmp_path, status=0).splitlines()
    for name, (_, limit) in files.items():
        assert [limit in line for line in said if name in line] == [True], said
    told = f"wavespan: loss: unreadable_file: {len(files)} files. {explanation(UNREADABLE_FILE)}"
    assert told in said


@pytest.mark.parametrize(
    ("kind", "values", "rows", "claimed_rows", "limit"),
    [
        (Dispatch, {}, 1, 2**32 - 1, "limit is 1048576"),
        (Marker, {"text": "x" * MIB}, 65, None, "64 MiB a block"),
    ],
    ids=["rows", "texts"],
)
def test_a_block_past_a_limit_is_one_error(tmp_path, kind, values, rows, claimed_rows, limit):
    path = tmp_path / "a.wspan"
    path.write_bytes(capture(kind, rows, {"start": 1, "end": 2, **values}, claimed_rows, 100))
    (message,) = capped_summary(path, status=2).splitlines()
    assert str(path) in message
    assert limit in message
