"""What is fuzzed. Each target makes one input in a folder from its dice, and tries it.

The product may read the input or refuse it. Anything else raises: another exception, a warning,
or an output that its own format's library cannot parse.
"""

import contextlib
import gzip
import json
import shutil
import sqlite3
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import mutations as spoil
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

from support import corpus, otlp
from support.cli import wavespan
from support.store import Store
from support.timelines import every_kind, for_display
from wavespan import pipeline
from wavespan.capture.packer import Packer
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.otlp.syntax import JSON, PROTOBUF
from wavespan.exporters.perfetto.outputs import TraceFile
from wavespan.exporters.perfetto.timeline import Timeline
from wavespan.importers.readers.sqlite import query
from wavespan.pipeline import gather
from wavespan.schemas.arrow import batch_of, take, texts_to_arrow
from wavespan.schemas.errors import InputError
from wavespan.schemas.native import ffi, library
from wavespan.schemas.trace import Trace
from wavespan.schemas.wspan.batches import table_of
from wavespan.schemas.wspan.blocks import frame, scan
from wavespan.schemas.wspan.writer import SectionWriter

_PARSERS = {
    ".pftrace": lambda path: pb.Trace.FromString(path.read_bytes()),
    ".jsonl": lambda path: [otlp.parse("traces", line) for line in _first_lines(path)],
    ".parquet": lambda path: pq.read_table(path).validate(full=True),
    ".pprof": lambda path: gzip.decompress(path.read_bytes()),
    ".wspan": lambda path: gather([path]),
}
_FILTERS = [[]] * 6 + [["--last", "5us"], ["--marker", "step"], ["--kernel-include", "m"]]


def _first_lines(path):
    """All lines must be JSON. Only short ones meet protobuf's JSON parser, which is slow."""
    return [line for line in path.read_bytes().splitlines() if json.loads(line) and len(line) < 1e5]


def _run(*args):
    result = wavespan(*args, status=None)
    assert result.returncode in (0, 2), result.stderr
    return result.returncode == 0


def _use(dice, source):
    """Do one of the things that a user might."""
    verb = dice.choice(
        (".pftrace", ".pftrace", *_PARSERS, "summary", "summary", "hotspots", "protobuf")
    )
    if verb in ("summary", "hotspots"):
        _run(verb, source, *dice.choice(([], ["--json"])), *dice.choice(_FILTERS))
    elif verb == "protobuf":
        with contextlib.suppress(InputError):
            _parse_otlp(for_display(pipeline.read([source])), PROTOBUF)
    else:
        output = source.with_name("output" + verb)
        grouping = ["--group-by", dice.choice(("queue", "stream"))]
        if _run("convert", source, "-o", output, *grouping, *dice.choice(_FILTERS)):
            _PARSERS[verb](output)


def _parse_otlp(trace, syntax):
    for signal, bodies in otlp.convert(trace, syntax)[0].items():
        for body in bodies:
            json.loads(body) if syntax is JSON else otlp.parse(signal, body)


@cache
def _sample_records():
    (process,) = every_kind().processes
    events = {
        kind: [kind(**row) for batch in process.batches(kind) for row in batch.to_pylist()]
        for kind in process.events
    }
    return list(process.catalogue.records()), events


def _capture(dice, odd_share):
    def spoiled(records):
        return [spoil.with_odd_fields(dice, r) if dice.random() < odd_share else r for r in records]

    catalogue, events = _sample_records()
    writer = SectionWriter(1)
    blocks = [writer.opening(), *writer.catalogue(spoiled(catalogue))]
    for kind, sample in events.items():
        for _ in range(dice.choice((0, 1, 1, 1, 2))):
            blocks.append(writer.events(table_of(kind, batch_of(kind, spoiled(sample * 2)))))
    return b"".join([*blocks, writer.closing()])


def records(dice, folder):
    """A sound capture, in whose fields is anything that fits."""
    path = folder / "input.wspan"
    path.write_bytes(
        b"".join(
            _capture(dice, dice.choice((0.1, 0.3, 0.7))) for _ in range(dice.choice((1, 1, 2)))
        )
    )
    _use(dice, path)


def _reframed(dice, block):
    if dice.random() < 0.5:
        return frame(block.header, spoil.spliced(dice, bytes(block.content)))
    name, bits = dice.choice(
        [
            ("kind", 6),
            ("encoding", 2),
            ("rows", 32),
            ("number", 64),
            ("rows_before", 64),
            ("first", 63),
            ("last", 63),
        ]
    )
    value = spoil.integer(dice, getattr(block.header, name)) % 2**bits
    return frame(block.header._replace(**{name: value}), bytes(block.content))


def _spoil_blocks(dice, path):
    """Mostly with checksums that hold, or nothing would get past them."""
    with path.open("rb") as file:
        blocks = list(scan(file.fileno()))
    chosen = {dice.randrange(len(blocks)) for _ in range(dice.choice((1, 1, 3)))}
    data = b"".join(
        _reframed(dice, block) if index in chosen else frame(block.header, bytes(block.content))
        for index, block in enumerate(blocks)
    )
    path.write_bytes(spoil.spliced(dice, data) if dice.random() < 0.2 else data)


def packed(dice, folder):
    """A `.wspan` file with damaged blocks."""
    path = folder / "input.wspan"
    path.write_bytes(_capture(dice, 0))
    _spoil_blocks(dice, path)
    _use(dice, path)


@cache
def _sample_spool():
    """The files of a process that was killed, by name."""
    with tempfile.TemporaryDirectory() as folder:
        store = Store()
        for command in (
            ("open", folder, 0, 0),
            ("write", 40, 2),
            ("markers", 9, 20),
            ("pending", 4),
            ("lose", 3),
        ):
            store(*command)
        store.kill()
        return {path.name: path.read_bytes() for path in Path(folder).glob("*.spool/*")}


def raw(dice, folder):
    """The collector's own files."""
    spool = folder / "input" / "process.spool"
    spool.mkdir(parents=True)
    for name, data in _sample_spool().items():
        (spool / name).write_bytes(data)
    name = dice.choice(("rows", "rows", "pending", "catalogue"))
    data = _sample_spool()[name]
    if name == "catalogue":
        _spoil_blocks(dice, spool / name)
    elif dice.random() < 0.1:
        (spool / name).write_bytes(data[: dice.randrange(len(data)) >> dice.randrange(12)])
    else:
        used = np.flatnonzero(np.frombuffer(data, np.uint8))[: dice.choice((30, None))].tolist()
        places = [min(at + dice.randrange(32), len(data) - 1) for at in used] + used
        (spool / name).write_bytes(spoil.overwritten(dice, data, places))
    if dice.random() < 0.3:
        with contextlib.suppress(InputError):
            Packer(spool.parent).finish()
    _use(dice, spool.parent)


@cache
def _sample_runs():
    """For each format, the runs of the corpus, with weights that favour the quick ones."""
    formats = {}
    for name, run in sorted(corpus.runs().items()):
        files = sorted(path for path in run.path.rglob("*") if path.is_file())
        size = sum(path.stat().st_size for path in files)
        formats.setdefault(name.split("/")[0], {})[run.path, tuple(files)] = 1 / size
    return list(formats.values())


def importers(dice, folder):
    """Another profiler's real files, one of them changed."""
    runs = dice.choice(_sample_runs())
    ((root, files),) = dice.choices(list(runs), list(runs.values()))
    source = shutil.copytree(root, folder / "input", copy_function=shutil.copyfile)
    (chosen,) = dice.choices(files, [path.stat().st_size ** 0.5 for path in files])
    path, data = source / chosen.relative_to(root), chosen.read_bytes()
    data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    is_database, by_shape = data.startswith(b"SQLite"), dice.random() < 0.8
    if not by_shape:
        data = spoil.spliced(dice, data)
    elif not is_database:
        data = spoil.retyped(dice, data)
    path.write_bytes(data)
    if is_database and by_shape:
        spoil.edit_database(dice, path)
    with mock.patch.object(query, "BATCH_ROWS", dice.choice((200, query.BATCH_ROWS))):
        _use(dice, source)  # a table of several batches is read from its pages


@cache
def _sample_database(page_bytes):
    with tempfile.NamedTemporaryFile() as file:
        with contextlib.closing(sqlite3.connect(file.name)) as database, database:
            database.executescript(f"PRAGMA page_size = {page_bytes}; CREATE TABLE t (a, b, c, d)")
            rows = [
                (n, "é" * (n % 40), -(3 ** (n % 39)), hex(n**5) if n % 3 else None)
                for n in range(2000)
            ]
            database.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
        return file.read()


def pages(dice, folder):
    """The native reader of SQLite's pages alone, without SQLite's own checks before it."""
    page_bytes = dice.choice((512, 4096, 65536))
    data = _sample_database(page_bytes)
    headers = [at + n for at in range(0, len(data), page_bytes) for n in range(24)]
    path = folder / "input.db"
    for _ in range(100):
        path.write_bytes(spoil.overwritten(dice, data, dice.choice((None, headers, range(16, 21)))))
        places = sorted(dice.sample((0, 2, 3, 4), dice.choice((0, 1, 2, 3))))
        room, first = dice.choice((0, 10, 2000, 2000)), dice.choice((-(2**63), 0, 700))
        order, values = (
            ffi.new("uint32_t[]", places),
            ffi.new("int64_t[]", room * (len(places) + 1)),
        )
        reader, handles = library(), dice.randrange(8)
        with path.open("rb") as file:
            request = (
                file.fileno(),
                2,
                first,
                2**63 - 1,
                len(places),
                order,
                handles,
                0,
                room,
                values,
            )
            assert -1 <= reader.ws_sqlite_read(ffi.new("WsSqliteRead*", request)) <= room


def _attribute(dice, rows):
    dtype = dice.choice("bhilBHILd?S")
    if dtype == "S":
        texts = [spoil.text(dice).decode(errors="replace")[: 10**6 // rows] for _ in range(3)]
        return texts_to_arrow(dice.choices(texts, k=rows))
    numbers = np.random.default_rng(dice.getrandbits(32))
    bits = numbers.integers(0, 2**64, rows, np.uint64) >> np.uint64(dice.randrange(64))
    values = bits % 2 == 0 if dtype == "?" else bits.view(dtype)[:rows]
    return pa.array(values, mask=numbers.random(rows) < dice.choice((0, 0.5)))


def encoders(dice, folder):
    """Batches of any length, with attributes of any type, so that rows end all over the buffers."""
    (process,) = for_display(every_kind()).processes

    def widened(batch):
        rows = dice.choice((1, 63, 65, dice.randrange(1, 4000)))
        batch = take(batch, np.sort(np.arange(rows) % batch.num_rows))
        for number in spoil.some(dice):
            key = spoil.text(dice).decode(errors="replace")[:300]
            batch = batch.append_column(f"attribute.{key}{number}", _attribute(dice, rows))
        return batch.slice(dice.randrange(min(rows, 9)))

    for kind in dice.sample(list(process.events), 3):
        process = process.with_events(kind, process.events[kind].mapped(widened))
    if syntax := dice.choice((None, None, PROTOBUF, JSON)):
        _parse_otlp(Trace([process]), syntax)
    else:
        data = bytearray()
        trace = Trace([process])
        Timeline(trace, [TraceFile(trace, data.extend)], ExportOptions()).write()
        pb.Trace.FromString(bytes(data))


TARGETS = {each.__name__: each for each in (records, packed, raw, importers, pages, encoders)}
