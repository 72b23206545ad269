"""`record --otlp`, `attach --otlp` and `send --follow`, with the real collector and runtime."""

import os
import re
import signal
import sys
import threading

import pytest

from support.cli import WAVESPAN, wavespan
from support.otlp import Answer, http_receiver, points_of, spans_in, spans_of
from support.programs import code_object
from support.puppet import Puppet, attach, detach, ended
from support.receivers import Fault, faulty_receiver
from support.waiting import eventually

RUN_TRACE, RUN_PARENT = "1" * 32, "2" * 16


def kernel_ids(receiver):
    return [span.message.span_id for span in spans_of(receiver.accepted(), "kernel")]


def wait_for_kernels(receiver, count):
    eventually(lambda: len(set(kernel_ids(receiver))) >= count)


def kernels_in_histograms(bodies):
    points = points_of(bodies, "wavespan.kernel.duration")
    return max((point.message.count for point in points), default=0)


def test_each_kernel_is_a_child_of_the_span_that_it_was_launched_under(any_gpu, rotel):
    result = any_gpu.record(
        any_gpu.program("two_requests"),
        code_object(),
        flags=["--otlp", "--endpoint", rotel.grpc, "--protocol", "grpc"],
        TRACEPARENT=f"00-{RUN_TRACE}-{RUN_PARENT}-01",
    )
    rotel.wait_for("traces", 6)
    (run,) = (span.message for span in spans_in(rotel.data("traces"), "run"))
    assert (run.trace_id.hex(), run.parent_span_id.hex()) == (RUN_TRACE, RUN_PARENT)
    kernels = sorted(
        spans_in(rotel.data("traces"), "kernel"), key=lambda span: span.message.end_time_unix_nano
    )
    of_run = (RUN_TRACE, run.span_id.hex())
    assert [(k.message.trace_id.hex(), k.message.parent_span_id.hex()) for k in kernels] == [
        of_run,
        ("ff000000000000000000000000000002", "00f067aa0ba902b7"),
        ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"),
        of_run,
        of_run,
    ]
    assert "left out 1 span: not_sampled" in result.stderr
    assert "malformed_traceparent: 6" in result.stderr
    eventually(lambda: kernels_in_histograms(rotel.bodies["metrics"]) == 6)


def test_an_outage_holds_nothing_up_and_leaves_no_gap(gpu):
    state, released = ["up"], threading.Event()

    def answer(_path):
        if state[0] == "stalled":
            state[0] = "stalling"
            released.wait()
        return Answer(503 if state[0] == "down" else 200)

    with http_receiver(then=answer) as receiver:
        puppet = Puppet.recorded(gpu, "--otlp", "--endpoint", receiver.url)
        puppet.do("launch 10")
        wait_for_kernels(receiver, 10)

        state[0] = "down"
        puppet.do("launch 10")
        assert "Still trying" in puppet.process.stderr.readline()
        assert puppet.do("launch 1000") == 1020
        state[0] = "stalled"
        eventually(lambda: state[0] == "stalling")
        assert puppet.do("launch 1000") == 2020
        released.set()

        wait_for_kernels(receiver, 2020)
        assert "error" not in puppet.end()
    assert len(set(kernel_ids(receiver))) == 2020


def test_a_refusing_receiver_costs_neither_the_capture_nor_the_status(gpu):
    with http_receiver(then=lambda _: Answer(401)) as receiver:
        puppet = Puppet.recorded(gpu, "--otlp", "--endpoint", receiver.url)
        puppet.do("launch 10")
        assert "sending goes on" in puppet.process.stderr.readline()
        puppet.do("launch 10")
        puppet.tell("exit")
        errors = puppet.end(status=7)
    assert f"`wavespan send {gpu.capture}` sends it again" in errors
    with http_receiver() as receiver:
        wavespan("send", gpu.capture, "--endpoint", receiver.url)
    assert len(kernel_ids(receiver)) == 20


@pytest.mark.parametrize("status", [401, 404])
def test_a_refusal_costs_one_request_and_the_totals_are_true(gpu, status):
    with faulty_receiver() as receiver:
        puppet = Puppet.recorded(gpu, "--otlp", "--endpoint", receiver.url)
        with receiver.outage(Fault(status), only="traces"):
            puppet.do("launch 10")
            assert f"HTTP {status}" in puppet.process.stderr.readline()
        puppet.do("launch 1000")
        eventually(lambda: receiver.spans.total() >= 1000)
        errors = puppet.end()
    lost = re.search(r"error: (\d+) of 1,011 spans were not delivered", errors)[1]
    assert int(lost) + receiver.spans.total() == 1011


def test_metrics_go_on_while_spans_wait_and_what_the_ring_took_is_counted(gpu):
    histogram, losses = [], []

    def keep_count(_signal, items):
        durations = (each for each in items if each.name == "wavespan.kernel.duration")
        histogram.extend(each.histogram.data_points[0].count for each in durations)
        lost = (each for each in items if each.name == "wavespan.losses")
        losses.append(sum(point.as_int for each in lost for point in each.sum.data_points))

    with faulty_receiver(on_accepted=keep_count) as receiver:
        flags = ("--otlp", "--endpoint", receiver.url, "--ring", "8M")
        puppet = Puppet.recorded(gpu, *flags, OTEL_METRIC_EXPORT_INTERVAL=200, VGPU_LOG=None)
        with receiver.outage(only="traces"):
            for _ in range(8):
                launched = puppet.do("launch 20000")
                eventually(lambda launched=launched: launched in histogram)
            assert not receiver.spans
        eventually(lambda: max(losses) + receiver.spans["alpha"] == launched)
        errors = puppet.end()
    missed = re.search(r"a ring or --keep removed ([\d,]+) records", errors)[1]
    assert int(missed.replace(",", "")) + receiver.spans["alpha"] == launched


@pytest.mark.parametrize("endpoint_is_bad", [False, True])
def test_a_bad_environment_never_stops_the_program(gpu, endpoint_is_bad):
    with faulty_receiver() as receiver:
        puppet = Puppet.recorded(
            gpu,
            "--otlp",
            OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url + ":x" * endpoint_is_bad,
            OTEL_EXPORTER_OTLP_TIMEOUT="10s",
            OTEL_TRACES_SAMPLER="xray",
            OTEL_RESOURCE_ATTRIBUTES="oops",
        )
        puppet.do("launch 10")
        errors = puppet.end()
    assert "recorded 10 kernels" in errors and "OTEL_TRACES_SAMPLER is 'xray'" in errors
    assert ("error: not everything was sent" in errors) == endpoint_is_bad
    assert (receiver.spans["alpha"], errors.count("oops")) == (
        (0, 0) if endpoint_is_bad else (10, 1)
    )


def test_a_sidecar_can_be_stopped_as_soon_as_it_has_a_checkpoint(gpu, tmp_path):
    with faulty_receiver() as receiver:
        checkpoint = tmp_path / "place.json"
        flags = ("--endpoint", receiver.url, "--checkpoint", checkpoint)
        # The signal comes from the sidecar itself, at the very moment.
        script = (
            "import os, signal\nfrom wavespan.cli import main\n"
            "from wavespan.live import checkpoint\n"
            "save = checkpoint.save\n"
            "checkpoint.save = lambda *each: (save(*each), os.kill(os.getpid(), signal.SIGTERM))\n"
            "main()"
        )
        ended(gpu.start(sys.executable, "-c", script, "send", "--follow", gpu.capture, *flags))
    assert checkpoint.exists()


def test_a_sidecar_resumes_where_it_stopped(gpu):
    with http_receiver() as receiver:
        sidecar = (WAVESPAN, "send", "--follow", gpu.capture, "--endpoint", receiver.url)
        first = gpu.start(*sidecar)  # before there is a folder
        assert "following" in first.stderr.readline()
        puppet = Puppet.recorded(gpu)
        puppet.do("launch 100")
        wait_for_kernels(receiver, 100)
        first.terminate()
        ended(first)

        puppet.do("launch 2500")
        puppet.end()  # packs what the sidecar last saw raw
        second = gpu.start(*sidecar)
        eventually(lambda: any("Run" in s.message.name for s in spans_of(receiver.accepted())))
        second.send_signal(signal.SIGINT)
        ended(second)
    live = spans_of(receiver.accepted())
    assert len(kernel_ids(receiver)) == 2600

    with http_receiver() as receiver:
        wavespan("send", gpu.capture, "--endpoint", receiver.url)

    def places(spans):
        return sorted((s.message.trace_id, s.message.span_id) for s in spans)

    assert places(live) == places(spans_of(receiver.accepted()))


def test_a_sidecar_filters_and_ends_the_run_of_a_killed_process(gpu):
    with http_receiver() as receiver:
        flags = ("--endpoint", receiver.url, "--kernel-include", "beta")
        sidecar = gpu.start(WAVESPAN, "send", "--follow", gpu.capture, *flags)
        puppet = Puppet.recorded(gpu)
        puppet.do("launch 10")
        eventually(lambda: any(b"raw" in x.read_bytes() for x in gpu.capture.glob(".otlp-*.json")))
        puppet.do("grow 5")
        wait_for_kernels(receiver, 5)
        os.killpg(puppet.process.pid, signal.SIGKILL)
        (run,) = eventually(lambda: spans_of(receiver.accepted(), "run"))
        sidecar.terminate()
        ended(sidecar)
    assert (len(kernel_ids(receiver)), run["wavespan.unfinished"]) == (5, True)


def test_attach_can_send_metrics_only(gpu):
    puppet = Puppet.recorded(gpu, "--dormant")
    puppet.do("launch 5")
    with http_receiver() as receiver:
        flags = ("--otlp", "--metrics-only", "--endpoint", receiver.url)
        attacher = attach(gpu, puppet.pid, gpu.capture, *flags)
        puppet.do("launch 30")
        detach(attacher)
    assert (receiver.accepted(), kernels_in_histograms(receiver.accepted("metrics"))) == ([], 30)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--min-span", "1us"], "--min-span is for sending: add --otlp"),
        (["--otlp", "--dormant"], "give --otlp to `attach`"),
        (["--otlp", "--protocol", "http/json", "--header", "x"], "`name=value`"),
    ],
)
def test_mistakes_show_before_the_program_runs(gpu, flags, words):
    with http_receiver() as receiver:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
        result = gpu.record("echo", "ran", flags=flags, status=2, **variables)
    assert words in result.stderr
    assert not result.stdout and not gpu.capture.exists()
