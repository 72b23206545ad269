"""Many processes in one timeline."""

import pytest

from support import kinds as r
from support.timelines import T, process, trace_of, written
from support.trace_processor import ENGINES


def rank(number, host, pid=100):
    builder = process(pid, f"0000:{number:02x}:00.0", rank=number, host=host)
    builder.append(r.Dispatch(T + number, T + 500, kernel=1, queue=1))
    builder.append(r.Copy(T + number, T + 500, agent=1))
    for thread in (pid, 101):
        builder.append(
            r.Call(T + number, T + 500, name=builder.name(f"by {number}"), thread=thread)
        )
    return builder


@pytest.mark.parametrize("engine", ENGINES)
def test_equal_ids_stay_apart_in_rank_order(tmp_path, engine):
    ranks = [rank(number, f"node{number // 4}") for number in reversed(range(12))]
    opened = written(trace_of(*ranks), tmp_path / "t.pftrace", engine)
    rows = opened.query(
        "select process.name as process, slice.name, count(distinct utid) as threads from slice"
        " join thread_track on thread_track.id = track_id join thread using (utid)"
        " join process using (upid) group by upid, slice.name order by upid"
    )
    assert [tuple(row.values()) for row in rows] == [
        (f"Rank {n:02}: train on node{n // 4}" + " (pid 100)" * (n > 0), f"by {n}", 2)
        for n in range(12)
    ]


def test_each_rank_has_its_own_gpu(tmp_path):
    ranks = [rank(number, "node", pid=200 + number) for number in range(8)]
    rows = written(trace_of(*ranks), tmp_path / "t.pftrace").query(
        "select pid, gpus.name as gpus, agent.name as agent, own.name from slice"
        " join track own on own.id = track_id join track agent on agent.id = own.parent_id"
        " join process_track gpus on gpus.id = agent.parent_id join process using (upid)"
        " order by pid, own.name"
    )
    assert [tuple(row.values()) for row in rows] == [
        (200 + n, "GPUs", f"GPU 0 (gfx942, 0000:{n:02x}:00.0)", track)
        for n in range(8)
        for track in ("Copies", "Queue 1")
    ]


def test_ids_too_big_for_perfetto(tmp_path):
    builder = process(pid=2**32 - 1)
    builder.append(r.Call(T, T + 5, thread=2**31 + 7))
    assert written(trace_of(builder), tmp_path / "t.pftrace").query(
        "select process.name as process, thread.name as thread from slice join thread_track"
        " on thread_track.id = track_id join thread using (utid) join process using (upid)"
    ) == [{"process": "train (pid 4294967295)", "thread": "Thread (tid 2147483655)"}]
