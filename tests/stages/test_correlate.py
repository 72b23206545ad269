import numpy as np

from wavespan.schemas.arrow import column
from wavespan.schemas.builder import ProcessBuilder
from wavespan.schemas.records.gpu import Copy, Dispatch
from wavespan.schemas.records.host import Call, Collective
from wavespan.schemas.records.identity import Process
from wavespan.schemas.streams.spill import Spill
from wavespan.stages.complete.correlate import correlate


def correlated(*records):
    builder = ProcessBuilder(Process())
    for record in records:
        builder.append(record)
    return correlate(builder.finish(), Spill())


def values(process, kind, name):
    return np.concatenate([column(batch, name) for batch in process.batches(kind)]).tolist()


def test_work_is_numbered_within_its_call():
    process = correlated(
        Call(10, 20, correlation=7, thread=5, stream=2),
        Call(30, 40, correlation=8, thread=5),
        Call(41, 42, thread=6),
        Dispatch(60, 70, correlation=7, thread=9),
        Dispatch(50, 60, correlation=7),
        Dispatch(70, 80, correlation=99),
        Dispatch(80, 90),
        Copy(45, 46, correlation=7),
    )
    assert values(process, Call, "operations") == [3, 0, 0]
    assert values(process, Dispatch, "ordinal") == [1, 2, 0, 0]
    assert values(process, Dispatch, "launch") == [10, 10, 0, 0]
    assert values(process, Dispatch, "thread") == [5, 9, 0, 0]
    assert values(process, Dispatch, "stream") == [2, 2, 0, 0]
    assert values(process, Copy, "ordinal") == [3]


def test_a_repeated_id_has_one_cause():
    calls = [Call(10, 20, correlation=7), Call(30, 40, correlation=7)]
    process = correlated(*calls, Dispatch(50, 60, correlation=7))
    assert values(process, Call, "operations") == [1, 0]


def test_a_kernel_belongs_to_the_collective_around_its_launch():
    process = correlated(
        Collective(10, 30, correlation=1, thread=5),
        Collective(11, 40, correlation=2, thread=6),
        Call(15, 20, correlation=3, thread=5),
        Call(16, 20, correlation=4, thread=6),
        Call(35, 38, correlation=5, thread=5),
        *(Dispatch(50 + call, 60, correlation=call) for call in (3, 4, 5)),
    )
    assert values(process, Dispatch, "collective") == [1, 2, 0]


def test_more_calls_than_fit_in_memory():
    calls = 500_000
    ids = np.arange(1, calls + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    causes = np.random.default_rng(1).integers(0, calls, 150_000)
    builder = ProcessBuilder(Process())
    builder.add(Call, calls, start=np.arange(calls) + 1, end=calls, correlation=ids)
    starts = np.arange(len(causes)) + calls
    builder.add(Dispatch, len(causes), start=starts, end=starts, correlation=ids[causes])
    process = correlate(builder.finish(), Spill())

    counts = [0] * calls
    ordinals = []
    for cause in causes.tolist():
        counts[cause] += 1
        ordinals.append(counts[cause])
    assert values(process, Dispatch, "launch") == (causes + 1).tolist()
    assert values(process, Dispatch, "ordinal") == ordinals
    assert values(process, Call, "operations") == counts
