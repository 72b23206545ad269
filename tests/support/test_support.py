"""The checks that other tests rely on can fail."""

import re
import sys
from pathlib import Path

import pytest
import urllib3
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

import debian
from support.cli import run
from support.programs import program
from support.trace_processor import ENGINES, PerfettoTrace, TraceProcessorError, open_trace
from toolchain import ROCM_RELEASES, ROOT, fingerprint


def write_slice(path, name, ends=True):
    trace = Trace()
    trace.packet.add(track_descriptor={"uuid": 1, "name": "lane"})
    begin = {"name": name, "categories": ["kernel"]}
    begin["debug_annotations"] = [{"name": "grid", "int_value": 7}]
    events = [(10, TrackEvent.TYPE_SLICE_BEGIN, begin), (25, TrackEvent.TYPE_SLICE_END, {})]
    for time, kind, fields in events[: 1 + ends]:
        event = {"type": kind, "track_uuid": 1, **fields}
        trace.packet.add(timestamp=time, trusted_packet_sequence_id=1, track_event=event)
    path.write_bytes(trace.SerializeToString())
    return path


@pytest.mark.parametrize("engine", ENGINES)
def test_traces_that_share_an_engine_stay_apart(tmp_path, engine):
    traces = {name: open_trace(write_slice(tmp_path / name, name), engine) for name in "ab"}
    for name, trace in traces.items():
        (row,) = trace.slices("kernel")
        assert (row["name"], row["ts"], row["dur"], row["track"]) == (name, 10, 15, "lane")
        assert row["args"]["grid"] == 7


def test_a_slice_without_an_end_is_a_loss(tmp_path):
    with pytest.raises(AssertionError, match="slices_never_ended"):
        open_trace(write_slice(tmp_path / "open", "a", ends=False))


def test_a_refused_trace_or_query_does_not_spoil_the_next(tmp_path):
    (tmp_path / "junk").write_bytes(b"\xff" * 1000)
    with pytest.raises(TraceProcessorError):
        PerfettoTrace(tmp_path / "junk").losses()
    trace = open_trace(write_slice(tmp_path / "good", "a"))
    with pytest.raises(TraceProcessorError, match="nowhere"):
        trace.query("select * from nowhere")
    assert trace.value("select count(*) from slice") == 1


def test_receivers_take_a_span_and_refuse_junk(rotel, otel_collector):
    data = TracesData()
    spans = data.resource_spans.add().scope_spans.add().spans
    spans.add(name="one", trace_id=b"t" * 16, span_id=b"s" * 8)
    headers = {"Content-Type": "application/x-protobuf"}
    for receiver in (rotel, otel_collector):
        for body, status in [(data.SerializeToString(), 200), (b"\xff" * 9, 400)]:
            url = f"{receiver.http}/v1/traces"
            assert urllib3.request("POST", url, body=body, headers=headers).status == status
    assert [span.name for span in rotel.wait_for("traces", 1)] == ["one"]


def test_an_edit_to_an_indirect_header_changes_the_cache_key(tmp_path):
    (tmp_path / "a.cpp").write_text('#include "b.h"\n')
    (tmp_path / "b.h").write_text('#include "c.h"\n')
    (tmp_path / "c.h").write_text('#include "b.h"\n')
    before = fingerprint([tmp_path / "a.cpp"])
    (tmp_path / "c.h").write_text("int changed;\n")
    assert fingerprint([tmp_path / "a.cpp"]) != before


LOADS_HIP = """
import ctypes
ctypes.CDLL("libamdhip64.so.6").hipInit(0)
print(open("/proc/self/maps").read())
"""


@pytest.mark.every_rocm
@pytest.mark.parametrize("kind", ["program", "python", "python's child"])
def test_a_program_gets_its_release_and_one_c_library(gpu, kind):
    child = "import subprocess, sys; subprocess.check_call([sys.executable, '-c', sys.argv[1]])"
    command = {
        "program": lambda: ("sh", "-c", '"$@"', "sh", program("mappings")),
        "python": lambda: (sys.executable, "-c", LOADS_HIP),
        "python's child": lambda: (sys.executable, "-c", child, LOADS_HIP),
    }[kind]()
    mapped = {Path(path) for path in re.findall(r"/\S+\.so\S*", gpu.run(*command).stdout)}

    def folders(*names):
        return {path.parent for path in mapped if path.name.startswith(names)}

    assert folders("libamdhip64", "libhsa-runtime64") == {gpu.runtime.lib}
    assert len(folders("ld-linux", "libc.so", "libm.so", "libpthread", "libdl.")) == 1
    (hip,) = (path.name for path in mapped if path.name.startswith("libamdhip64"))
    assert hip.startswith(f"libamdhip64.so.{gpu.release[:4]}")


def test_only_the_harmless_line_is_dropped_from_errors(gpu):
    harmless = "Warning: Resource leak detected by SharedSignalPool, 12 Signals leaked.\n"
    kept = "Warning: Resource leak detected by AsyncEventsPool, 1 items leaked.\n", "an open line"
    command = "sh", "-c", 'printf %s "$0" >&2', harmless.join(["", *kept, ""])
    assert gpu.run(*command).stderr == "".join(kept)
    assert gpu.start(*command).communicate() == ("", "".join(kept))
    assert gpu.start(*command).stderr.read() == "".join(kept)
    assert gpu.start(*command).stderr.readline() == kept[0]


@pytest.mark.parametrize("found", ["7.20.0-1", "7.3.0-1~exp1", "17.2-1"])
def test_another_release_in_debians_archive_is_refused_by_name(found):
    packages = debian.Packages("experimental", ["rocr"], releases={"rocr": "7.2"})
    debian.check_releases(packages, {"rocr": "1:7.2.5+dfsg-3"})
    with pytest.raises(RuntimeError, match=re.escape(f"should have rocr 7.2, but has {found}.")):
        debian.check_releases(packages, {"rocr": found})


REPEATED = """
import pytest
def test_plain(gpu): pass
@pytest.mark.every_rocm
def test_every(release): pass
@pytest.mark.rocm("6.1.0", "7.2.4")
def test_pinned(gpu): pass
@pytest.mark.parametrize("release", ["6.0.2"])
def test_listed(gpu, release): pass
"""


@pytest.mark.parametrize(
    ("folder", "flags", "plain"),
    [
        ("collector", [], {"6.3.3", "7.2.4"}),
        ("live", [], {"6.3.3"}),
        ("collector", ["--rocm=6.1.0"], {"6.1.0"}),
    ],
)
def test_each_test_runs_on_the_releases_meant_for_it(tmp_path, folder, flags, plain):
    (tmp_path / "tests" / folder).mkdir(parents=True)
    (tmp_path / "tests" / folder / "test_it.py").write_text(REPEATED)
    (tmp_path / "tests" / "conftest.py").symlink_to(ROOT / "tests" / "conftest.py")
    (tmp_path / "pytest.ini").touch()
    listed = run(sys.executable, "-m", "pytest", "-q", "--collect-only", *flags, cwd=tmp_path)
    marked = {"every": ROCM_RELEASES, "pinned": ("6.1.0", "7.2.4"), "listed": ("6.0.2",)}
    assert set(re.findall(r"::test_(\w+)\[(.*)\]", listed.stdout)) == {
        (name, release)
        for name, releases in {"plain": plain, **marked}.items()
        for release in releases
        if release in plain or not flags
    }
