"""The `allocation` and `scratch` categories."""

from collections import Counter

from support.devices import HELD_AT_START, DevicePuppet, Recorded, name_of
from support.programs import library
from wavespan.schemas.records.memory import Allocation, Scratch
from wavespan.schemas.records.memory import MemoryOperation as Operation

TAKING = (Operation.ALLOCATE, Operation.VIRTUAL_ALLOCATE)
USED_ONCE, ALTERNATE = 1, 2
FIRST_TOOL = 'HSA_TOOLS_LIB="$0 $HSA_TOOLS_LIB" exec "$@"'


def of_size(tour, size):
    return [row for row in tour.recorded[Allocation] if row.bytes == size]


def test_an_allocation_has_its_agent_address_and_size(tour):
    (row,) = of_size(tour, 3_000_000)
    assert (row.operation, name_of(row.agent)) == (Operation.ALLOCATE, "GPU 1")
    assert row.address == tour.answers["allocate 1 3000000"]
    assert [name_of(row.agent) for row in of_size(tour, 2 << 20)] == [
        *("CPU 0", "CPU 0", "GPU 0", "GPU 0", "GPU 1")
    ]


def test_a_free_has_the_size_of_what_it_frees_and_a_failure_counts_for_nothing(tour):
    taken, freed = of_size(tour, 12345)
    assert (taken.operation, taken.in_use) == (Operation.ALLOCATE, HELD_AT_START + 12345)
    assert (freed.operation, freed.in_use) == (Operation.FREE, HELD_AT_START)
    assert (freed.address, name_of(freed.agent)) == (taken.address, "GPU 0")


def test_virtual_memory_is_in_use_until_it_is_both_released_and_unmapped(tour):
    taken, freed = of_size(tour, 6 << 20)
    assert (taken.operation, freed.operation) == (
        Operation.VIRTUAL_ALLOCATE,
        Operation.VIRTUAL_FREE,
    )
    assert taken.end < tour.answers["virtual"] < freed.start
    assert freed.in_use == HELD_AT_START


def test_with_eight_threads_each_total_is_the_sum_of_what_ended_before_it(tour):
    rows = sorted(tour.recorded[Allocation], key=lambda row: row.end)
    held = Counter()
    for row in rows:
        held[row.agent] += row.bytes if row.operation in TAKING else -row.bytes
        assert row.in_use == held[row.agent]
    by_thread = Counter((row.thread, row.bytes) for row in rows if 4096 <= row.bytes <= 8 * 4096)
    assert sorted(size for (_, size), count in by_thread.items() if count == 200) == [
        4096 * n for n in range(1, 9)
    ]


def test_scratch_follows_what_the_queues_were_given(tour):
    first, second = tour.answers["scratch 0 256"], tour.answers["scratch 1 16"]
    truth = tour.gpu.truth("scratch")
    small, grown, other, lent, returned = (row["bytes"] for row in truth)
    assert 0 == returned < other < small < grown
    rows = sorted(tour.recorded[Scratch], key=lambda row: row.end)
    if tour.gpu.release < "6.1":
        assert rows == []
        assert any("from ROCm 6.1 on" in note for note in tour.recorded.trace.notes)
        return
    # ROCm 7 also reports that it frees the old block, in the middle of allocating the new.
    outgrown = [
        [("GPU 0", first, Operation.FREE, 0, small, 0)],
        [("GPU 1", second, Operation.FREE, 0, other, 0)],
    ]
    if tour.gpu.release < "7":
        outgrown = [[], []]
    assert [
        (name_of(row.agent), row.queue.number, row.operation, row.flags, row.bytes, row.in_use)
        for row in rows
    ] == [
        ("GPU 0", first, Operation.ALLOCATE, 0, small, small),
        *outgrown[0],
        ("GPU 0", first, Operation.ALLOCATE, 0, grown, grown),
        ("GPU 1", second, Operation.ALLOCATE, 0, other, other),
        *outgrown[1],
        ("GPU 1", second, Operation.ALLOCATE, USED_ONCE, lent, lent),
        ("GPU 1", second, Operation.FREE, USED_ONCE, lent, 0),
        ("GPU 0", first, Operation.FREE, 0, grown, 0),  # with its queue
    ]
    stalls = [row for row in rows if row.operation == Operation.ALLOCATE or row.flags == USED_ONCE]
    for row, stall in zip(stalls, truth, strict=True):
        assert stall["start"] <= row.start <= min(stall["end"], row.end)


def test_a_reclaim_inside_an_allocation_is_seen_by_us_and_by_an_earlier_tool(gpu):
    """The virtual GPU's firmware cannot reclaim, so a tool plays the runtime's part."""
    tool = library("scratch_notices", flags=["-DAMD_INTERNAL_BUILD"])
    puppet = DevicePuppet.recorded(gpu, "--trace=scratch", before=("sh", "-c", FIRST_TOOL, tool))
    puppet.do("scratch 0 0")
    puppet.do("drop_queues")
    assert puppet.end() == "1 2 1 5 6 2 1 2 "
    rows = sorted(Recorded(gpu.capture)[Scratch], key=lambda row: row.end)
    assert rows[2].start <= rows[1].start
    assert [(row.operation, row.flags, row.bytes, row.in_use) for row in rows] == [
        (Operation.ALLOCATE, ALTERNATE, 100, 100),
        (Operation.RECLAIM, ALTERNATE, 100, 0),
        (Operation.ALLOCATE, 0, 5000, 5000),
        (Operation.ALLOCATE, ALTERNATE, 200, 5200),
        (Operation.FREE, 0, 5000, 200),
        (Operation.FREE, ALTERNATE, 200, 0),
    ]
