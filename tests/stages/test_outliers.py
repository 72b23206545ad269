import pytest

from wavespan.schemas.builder import ProcessBuilder
from wavespan.schemas.records.gpu import Dispatch
from wavespan.schemas.records.identity import Process
from wavespan.schemas.streams.spill import Spill
from wavespan.stages.complete.outliers import without_outliers

SECOND = 10**9
HOUR = 3600 * SECOND


def kept(spans):
    builder = ProcessBuilder(Process())
    for span in spans:
        builder.append(Dispatch(*span))
    process = without_outliers(builder.finish(), Spill())
    lost = sum(loss.count for loss in process.catalogue.losses.values())
    assert process.events[Dispatch].rows + lost == len(spans)
    return process.events[Dispatch].rows


@pytest.mark.parametrize("wild", [(1, HOUR), (1, 2), (999 * HOUR, 999 * HOUR + 1)])
def test_a_wild_record_goes(wild):
    assert kept([wild, *((HOUR + n, HOUR + n + 1) for n in range(3))]) == 3


@pytest.mark.parametrize(
    "starts",
    [
        [HOUR + day * 24 * HOUR for day in range(90)],
        [1 + n * SECOND for n in range(300)],
        [HOUR, *(48 * HOUR + n for n in range(20))],
    ],
    ids=["months long", "clock from the run's start", "idle for a weekend"],
)
def test_unusual_runs_stay_whole(starts):
    assert kept([(start, start + 5) for start in starts]) == len(starts)
