import sys

from support.cli import run
from support.store import dispatch_ids, up_to
from wavespan.exporters import Derived
from wavespan.pipeline import follow
from wavespan.schemas.records.derived import Busy, GpuRange


def test_each_poll_gives_what_is_new_with_what_was_asked_for(store, tmp_path):
    store("open", tmp_path, 0, 0)
    feed = follow(tmp_path, needs=Derived.BUSY)
    store("write", 5, 1)
    [(first, idle, _)] = feed.poll()
    assert (dispatch_ids(first), idle) == (up_to(5), [])
    assert first.processes[0].events.keys() & {Busy, GpuRange} == {Busy}
    assert first.processes[0].catalogue.kernels[1].name == "the_kernel"
    store("lose", 3)
    [(nothing, (idle,), pulses)] = feed.poll()
    assert (nothing.processes, [loss.count for loss in idle.catalogue.losses.values()]) == ([], [3])
    assert list(pulses) == [idle.catalogue.key]
    store.end()
    (ended,) = feed.poll()[0].trace.processes
    assert ended.catalogue.ending.orderly


def test_another_recording_in_the_folder_is_left_alone(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("write", 5, 1)
    (news,) = follow(tmp_path, run_id="another").poll()
    assert (news.trace.processes, news.idle) == ([], [])


def test_following_loads_nothing_of_opentelemetry(store, tmp_path):
    store("open", tmp_path, 0, 0)
    store("write", 5, 1)
    script = f"""
import pathlib, sys
from wavespan.pipeline import follow
print(len(follow(pathlib.Path({str(tmp_path)!r})).poll()[0].trace.processes))
print([name for name in sys.modules if "otlp" in name or "opentelemetry" in name])
"""
    assert run(sys.executable, "-c", script).stdout.split() == ["1", "[]"]
