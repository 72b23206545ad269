"""What `open` shows without a click, in the real UI on a laptop's screen."""

import gzip
import io
import json
import re

import pytest

from support import kinds as r
from support.perfetto_ui import chromium, first_screen
from support.timelines import T, process, trace_of
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.presentation.outline import (
    GpuOutline,
    ProcessOutline,
    outline_text,
    read_outline,
)
from wavespan.pipeline import write
from wavespan.viewer.first_screen import startup_commands

ODD = """a(b[c|.*$ "q' %41+&#\\ </script> ü😀 > {"wavespan_outline":"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_resnet_has_its_kernels_above_its_threads_and_no_python_frames(browser, corpus):
    screen = first_screen(browser, corpus["pytorch/resnet-training-mi300"].path)
    assert screen.names[:3] == ["GPU 2 (AMD Instinct MI300X)", "Queue 0", "Queue 4"]
    assert [(row.kernels, row.painted > 0.2) for row in screen.rows[1:3]] == [
        (2978, True),
        (17, True),
    ]
    assert {"Python (542)", "thread 542 (python3) 542", "Ranges"} <= set(screen.names[3:])
    assert "Frames (542)" not in screen.names


def test_mixtral_has_the_queues_of_all_ranks_in_order_and_zoomed(browser, corpus):
    screen = first_screen(browser, corpus["rpd/mixtral-8-ranks"].path)
    assert screen.names[1:17] == [name for n in range(8) for name in (f"GPU {n}", "Queue 0")]
    assert [(row.pid, row.kernels, row.painted > 0.5) for row in screen.rows[2:17:2]] == [
        (81681 + rank, 5120, True) for rank in range(8)
    ]
    assert 0.3e9 < screen.visible_ns < 0.32e9


def test_a_finished_file_of_many_ranks_with_odd_names_and_a_warm_up(browser, tmp_path):
    ranks = [process(500 - rank, rank=rank, host=f"{ODD}{rank // 8}") for rank in range(12)]
    for number, rank in enumerate(ranks):
        rank.catalogue.agents[1].label = ODD
        rank.append(r.Dispatch(T, T + 500, kernel=1, queue=1))
        # The UI's own order is by the number of slices.
        for at in range(T + 10**9, T + 10**9 + 1000 * (30 + number), 1000):
            rank.append(r.Dispatch(at, at + 900, kernel=1, queue=1))
        rank.append(r.Call(T, T + 5, thread=7000 + number))
    ranks[1].intern(2, r.Agent(index=1))
    ranks[1].intern(3, r.Queue(agent=2, number=3))
    ranks[1].append(r.Dispatch(T + 10**9, T + 10**9 + 900, kernel=1, queue=3))
    launcher = process(9, host=f"{ODD}0")
    launcher.catalogue.add(r.Thread(9, f"train on {ODD}0"))
    launcher.append(r.Call(T, T + 5, thread=9))
    write(trace_of(launcher, *reversed(ranks)), tmp_path / "t.pftrace.gz", ExportOptions())

    screen = first_screen(browser, tmp_path / "t.pftrace.gz", size=(600, 2200))
    queues = [(500 - rank, 30 + rank) for rank in range(12)]
    queues.insert(2, (499, 1))
    assert [(row.pid, row.kernels) for row in screen.rows if row.kernels] == queues
    first = f"Rank 00: train on {ODD}0 500"
    assert screen.names[:4] == [first, "GPUs", f"GPU 0 ({ODD}, gfx942, 0000:0c:00.0)", "Queue 1"]
    assert screen.names[50:53] == [first, "Thread 7000", "GPUs"]
    assert screen.names[86] == f"train on {ODD}0 9"
    assert screen.visible_ns < 50_000


def pinned(processes, names):
    """What each command pins of these tracks."""
    pins = [each["args"][0] for each in startup_commands(processes) if "Pin" in each["id"]]
    return [[name for name in names if re.search(pin, name)] for pin in pins]


def test_processes_that_cannot_be_told_from_a_thread_get_pins(tmp_path):
    builders = [process(100), process(200)]
    for pid, builder in zip((100, 200), builders, strict=True):
        builder.catalogue.add(r.Thread(pid, "train"))
        builder.append(r.Call(T, T + 5, thread=pid))
        builder.append(r.Dispatch(T, T + 5, kernel=1, queue=1))
    write(trace_of(*builders), tmp_path / "t.pftrace", ExportOptions())
    with (tmp_path / "t.pftrace").open("rb") as file:
        outline = read_outline(file)
    names = ["GPU 0 (gfx942, 0000:0c:00.0)", "Queue 1", "Queue 2", "train 100"]
    assert pinned(outline, names) == [names[:2]]
    assert "Workspace" not in json.dumps(startup_commands(outline))


def test_a_trace_without_an_outline_gets_its_queues_pinned():
    names = ["Queue 1", "Stream 2 (loader)", "Queue 1 worker 77", "GPU 0 Frequency"]
    assert pinned([], names) == [names[:2]]


OUTLINE = [ProcessOutline(ODD, False, [GpuOutline("GPU 0", ["Queue 1"])])]
TEXT = outline_text(OUTLINE).encode()


@pytest.mark.parametrize("before", [0, (1 << 19) - 9, 3 << 19])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_outline_is_found_at_the_end(pack, before):
    assert read_outline(io.BytesIO(pack(bytes(before) + TEXT))) == OUTLINE


@pytest.mark.parametrize(
    "content",
    [
        b"",
        TEXT[:-1],
        TEXT + b"\n\x02more",
        TEXT.replace(b"false", b"7"),
        TEXT.replace(b"GPU", b"\xff"),
        gzip.compress(TEXT)[:-9],
        b"\x1f\x8b" + TEXT,
        b'{"traceEvents": []}',
    ],
    ids=["empty", "cut", "appended to", "wrong type", "not UTF-8", "cut gzip", "bad gzip", "JSON"],
)
def test_a_damaged_outline_is_as_none(content):
    assert read_outline(io.BytesIO(content)) == []
