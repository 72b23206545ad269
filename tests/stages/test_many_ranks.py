"""A job's cost follows its size: what is read of each rank, and how often."""

import weakref
from collections import Counter

import pytest

from support.records import records
from support.sketches import Sketch, trace_of
from wavespan.analysis.summary import Summary, summarise
from wavespan.capture import archive
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.wspan import export
from wavespan.pipeline import read, write
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.host import Api, Call, Collective
from wavespan.schemas.records.run import Clock
from wavespan.schemas.streams import recent
from wavespan.schemas.wspan import blocks
from wavespan.stages.clocks import align
from wavespan.stages.clocks.collective_clock import offset_between, series_of
from wavespan.stages.select.selection import Selection

US, MS, S = 10**3, 10**6, 10**9
WORLD, ONLY_A_AND_B, ONLY_B_AND_C = 1, 2, 3


def write_rank(folder, rank, communicator=WORLD, uptime=500 * S):
    """Two ranks share each of the hosts a, b, c, whose wall clocks are off by milliseconds."""
    place = rank // 2
    began, host = uptime + place * 100 * S, "abc"[place]
    sketch = Sketch(host=host, boot_id=host, rank=rank, pid=rank + 1, source="wavespan")
    sketch.catalogue.add(Clock(began, 1_790_000_000 * S + place * 7 * MS))
    for number in range(1, 11):
        end = began + number * 10 * MS + rank * US
        sketch.kernel(end - 50 * US, end, "ncclDevKernel_Generic", collective=number)
        ids = {"communicator": communicator, "sequence": number, "correlation": number}
        sketch.append(Collective(end - MS, end - 90 * US, name=sketch.name("ncclAllReduce"), **ids))
        sketch.append(Call(end - 2 * MS, end - MS, name=sketch.name("hipMalloc"), api=Api.HIP))
    export(trace_of(sketch), folder / f"{rank}.wspan", ExportOptions())


@pytest.fixture
def job(tmp_path):
    for rank in range(6):
        write_rank(tmp_path, rank)
    return tmp_path


@pytest.fixture
def decoded(monkeypatch):
    """How often each rank's blocks of each kind are decoded."""
    counts, load = Counter(), archive.EventBlock.load

    def counting(block, names=None):
        counts[int(block.file.path.stem), block.layout.kind] += 1
        return load(block, names)

    monkeypatch.setattr(archive.EventBlock, "load", counting)
    return counts


def starts(trace, rank):
    trace.processes = [each for each in trace.processes if each.catalogue.process.rank == rank]
    return [row.start for row in records(trace, Dispatch)]


def spoil_kernels(path):
    with path.open("r+b") as file:
        (block,) = (b for b in blocks.scan(file.fileno()) if b.header.kind == Dispatch.KIND)
        file.seek(block.end - 1)
        file.write(bytes([block.payload[-1] ^ 1]))


def test_the_first_rank_alone_reads_no_record_of_another(job, decoded, monkeypatch):
    checked, block_at = [], blocks.block_at

    def watching(*arguments):
        block = block_at(*arguments)
        if block and block.header.kind == Dispatch.KIND and block.content:
            checked.append(block)
        return block

    monkeypatch.setattr(blocks, "block_at", watching)
    figures = summarise(read([job], Selection(ranks=(0,))))
    assert figures["counts"]["kernel"] == 10
    assert {rank for rank, _ in decoded} == {0}
    assert len(checked) == 1


def test_a_rank_of_another_host_reads_only_what_aligns_it_and_has_its_usual_times(job, decoded):
    chosen = read([job], Selection(ranks=(5,)))
    assert {rank for rank, _ in decoded} == {0, 1, 4, 5}
    assert {rank for rank, kind in decoded if kind is Dispatch} == {0, 4}
    assert "Aligned by matching collectives" in chosen.notes[1]
    assert starts(chosen, 5) == starts(read([job]), 5)


def test_a_rank_is_aligned_through_a_host_that_is_left_out(tmp_path):
    for rank, communicator in {0: ONLY_A_AND_B, 2: ONLY_A_AND_B, 3: ONLY_B_AND_C}.items():
        write_rank(tmp_path, rank, communicator)
    write_rank(tmp_path, 4, ONLY_B_AND_C)
    assert starts(read([tmp_path], Selection(ranks=(4,))), 4) == starts(read([tmp_path]), 4)


def test_aligning_holds_a_series_for_each_host_and_not_for_each_rank(tmp_path, monkeypatch):
    for rank in range(6):
        write_rank(tmp_path, rank, communicator=0)  # so all are read, and matched by their order
    made, held = [], []

    def making(process):
        series = series_of(process)
        made.extend(weakref.ref(each.ends) for each in series.values())
        return series

    def matching(ours, theirs):
        held.append(sum(each() is not None for each in made))
        return offset_between(ours, theirs)

    monkeypatch.setattr(align, "series_of", making)
    monkeypatch.setattr(align, "offset_between", matching)
    assert "Aligned by matching collectives" in read([tmp_path]).notes[1]
    assert (len(made), max(held)) == (6, 3)


def test_a_time_filter_still_counts_from_the_ends_of_the_whole_job(job):
    last = {"last_ns": 25 * MS}
    kept = starts(read([job], Selection(ranks=(0,), **last)), 0)
    assert len(kept) == 3
    assert kept == starts(read([job], Selection(**last)), 0)


def test_damage_counts_in_a_chosen_rank_and_does_no_harm_in_another(job):
    spoil_kernels(job / "0.wspan")
    assert read([job], Selection(ranks=(0,))).losses == {"damaged_block": 10}
    chosen = read([job], Selection(ranks=(5,)))
    assert not chosen.losses
    assert starts(chosen, 5) == starts(read([job]), 5)


def test_a_chosen_rank_is_found_after_another_that_was_cut_short_in_one_file(job):
    cut, whole = job / "1.wspan", job / "0.wspan"
    with cut.open("rb") as file:
        (block,) = (b for b in blocks.scan(file.fileno()) if b.header.kind == Dispatch.KIND)
    joined = job / "joined.wspan"
    joined.write_bytes(cut.read_bytes()[: block.end - 20] + whole.read_bytes())
    chosen = read([joined], Selection(ranks=(0,)))
    assert not chosen.losses
    assert chosen.notes == read([whole]).notes
    assert starts(chosen, 0) == starts(read([whole]), 0)


def test_a_job_s_parts_decode_no_more_blocks_than_a_few_do(job, decoded, tmp_path, monkeypatch):
    monkeypatch.setattr(recent, "_MOST_BYTES", 0)
    counts = []
    for size in (100, 20):
        decoded.clear()
        report = write(read([job]), tmp_path / "out" / "t.pftrace", ExportOptions(part_size=size))
        counts.append((len(report.paths), dict(decoded)))
    assert counts[0][0] < 3 < 8 < counts[1][0]
    assert counts[0][1] == counts[1][1]


def test_a_summary_decodes_each_block_once_although_few_stay_in_memory(job, decoded, monkeypatch):
    trace = read([job])
    one_rank = trace.processes[0]
    size = sum(b.get_total_buffer_size() for k in one_rank.events for b in one_rank.batches(k))
    monkeypatch.setattr(recent, "_MOST_BYTES", size)
    trace = read([job])
    decoded.clear()
    summary = Summary(trace, ["budget", "kernels", "collectives", "calls", "categories"])
    assert summary.figures["across_ranks"]["matched"] == 10
    assert decoded == {(r, kind): 1 for r in range(6) for kind in (Dispatch, Call, Collective)}
