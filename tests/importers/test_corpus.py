"""Every real run, in every format, against the figures that were worked out independently."""

import dataclasses
from collections import Counter

import pyarrow as pa

from support.corpus import each_run
from support.records import records
from support.trace_processor import open_trace
from wavespan import pipeline
from wavespan.exporters.options import ExportOptions
from wavespan.importers.amd.kernel_names import without_kd
from wavespan.pipeline import gather, write
from wavespan.schemas.records.gpu import Copy, CounterValue, Direction, Dispatch, Untimed
from wavespan.schemas.records.host import Api, Call, Collective, Marker
from wavespan.schemas.records.memory import Allocation, Scratch
from wavespan.schemas.records.sampling import PcSample

CALL_CATEGORIES = [api.label for api in Api if api not in (Api.FRAMEWORK, Api.PYTHON)]


def figures_of(trace):
    timed, untimed = records(trace, Dispatch), records(trace, Untimed)
    calls = records(trace, Call, "api")
    return {
        "dispatches": len(timed) + len(untimed),
        "untimed": len(untimed),
        "kernel_ns": sum(row.end - row.start for row in timed),
        "copies": sum(row.direction != Direction.FILL for row in records(trace, Copy)),
        "api_calls": sum(row.api not in (Api.FRAMEWORK, Api.PYTHON) for row in calls)
        + len(records(trace, Collective)),
        "markers": len(records(trace, Marker)),
        "pc_samples": len(records(trace, PcSample)),
        "counter_values": len(records(trace, CounterValue)),
        "allocations": len(records(trace, Allocation)),
        "scratch_events": len(records(trace, Scratch)),
    }


@each_run()
def test_records_match_the_manifest(corpus_run):
    trace, expected = gather([corpus_run.path]), corpus_run.expected
    figures = figures_of(trace)
    assert figures == {name: expected[name] for name in figures}
    assert trace.losses == {}

    timed = records(trace, Dispatch)
    queues = {row.queue for row in timed + records(trace, Untimed)}
    agents = {queue.agent.index for queue in queues}
    assert (
        len({(queue.agent.index, queue.number) for queue in queues})
        == expected["agent_queue_pairs"]
    )
    assert len(agents) == expected["agents"]
    if timed:
        span = max(row.end for row in timed) - min(row.start for row in timed)
        assert span == expected["last_end"] - expected["first_start"]
        totals = Counter()
        for row in timed:
            totals[row.kernel.name or row.kernel.symbol] += row.end - row.start
        top = expected["top_kernel"]
        assert totals[without_kd(top["name"])] == max(totals.values()) == top["ns"]


def contents(trace):
    """Each process's catalogue and rows. Rows that start and end together have no order."""
    processes = []
    for process in trace.processes:
        tables = {kind: pa.Table.from_batches(process.batches(kind)) for kind in process.events}
        ordered = {
            kind: table.sort_by([(name, "ascending") for name in table.column_names])
            for kind, table in tables.items()
        }
        processes.append((dataclasses.replace(process.catalogue, notes=[]), ordered))
    return processes, set(trace.notes)


def assert_perfetto_shows(opened, expected):
    def total(value, *categories):
        listed = ", ".join(map(repr, categories))
        return opened.value(f"select coalesce({value}, 0) from slice where category in ({listed})")

    fills = expected.get("memsets", 0) + expected.get("ops_by_type", {}).get("FillBuffer", 0)
    assert total("count(*)", "kernel") == expected["dispatches"] - expected["untimed"]
    assert total("sum(dur)", "kernel") == expected["kernel_ns"]
    assert total("count(*)", "copy") == expected["copies"]
    assert total("count(*)", "fill") == fills
    assert total("count(*)", *CALL_CATEGORIES) == expected["api_calls"]
    assert total("count(*)", "marker") == expected["markers"]
    assert total("count(*)", "loss") == 0
    assert opened.value("select count(*) from perf_sample") == expected["pc_samples"]
    kernels = "from slice where category = 'kernel'"
    if top := expected["top_kernel"]:
        queues = opened.value(
            "select count(distinct gpu.name || queue.name) from track queue"
            " join track gpu on gpu.id = queue.parent_id"
            f" where queue.id in (select track_id {kernels})"
        )
        assert queues == expected["agent_queue_pairs"]
        (largest,) = opened.query(
            f"select count(*) as calls, sum(dur) as ns {kernels} group by"
            " coalesce(extract_arg(arg_set_id, 'debug.kernel'), name) order by ns desc limit 1"
        )
        assert largest == {"calls": top["calls"], "ns": top["ns"]}


@each_run()
def test_perfetto_shows_the_manifests_figures_and_the_same_after_packing(corpus_run, tmp_path):
    direct, capture, again = (tmp_path / name for name in ("a.pftrace", "t.wspan", "b.pftrace"))
    original = pipeline.read([corpus_run.path])
    write(original, direct, ExportOptions())
    assert_perfetto_shows(open_trace(direct), corpus_run.expected)

    write(original, capture, ExportOptions())
    packed = pipeline.read([capture])
    assert contents(packed) == contents(original)
    write(packed, again, ExportOptions())
    assert again.read_bytes() == direct.read_bytes()
