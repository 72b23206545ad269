"""`send` and `convert -o x.jsonl`, as a user types them."""

from collections import Counter

import pytest

from support.cli import wavespan
from support.otlp import (
    Answer,
    add_kernels,
    http_receiver,
    process_builder,
    spans_in,
    spans_of,
    trace_of,
)
from wavespan.exporters import wspan
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.otlp.options import PROTOCOLS


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """Twenty kernels, and five more under a span that the application did not sample."""
    builder = add_kernels(process_builder(command="app --token hunter2"), 20)
    path = tmp_path_factory.mktemp("commands") / "run.wspan"
    wspan.export(trace_of(add_kernels(builder, 5, first=21, trace_low=9)), path, ExportOptions())
    return path


def sent(capture, *flags, **variables):
    with http_receiver() as receiver:
        result = wavespan("send", capture, "--endpoint", receiver.url, *flags, **variables)
    return receiver, result.stderr


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_real_profilers_kernels_arrive_once(protocol, corpus, rotel):
    run = corpus["rocprofv3-csv/wave-gemm-stats-mi350"]
    endpoint = rotel.grpc if protocol == "grpc" else rotel.http
    result = wavespan("send", run.path, "--endpoint", endpoint, "--protocol", protocol)
    count = int(result.stderr.partition(": sent ")[2].split()[0].replace(",", ""))
    assert len({span.span_id for span in rotel.wait_for("traces", count)}) == count
    kernels = [span.message for span in spans_in(rotel.data("traces"), "kernel")]
    total_ns = sum(span.end_time_unix_nano - span.start_time_unix_nano for span in kernels)
    assert (len(kernels), total_ns) == (run.expected["dispatches"], run.expected["kernel_ns"])
    assert "--anchor" in result.stderr


def test_a_file_holds_everything_with_the_ids_that_are_sent(capture, tmp_path):
    wavespan("convert", capture, "-o", tmp_path / "t.jsonl")
    written = spans_of((tmp_path / "t.jsonl").read_bytes().splitlines())
    receiver, _ = sent(capture, OTEL_TRACES_SAMPLER="always_on")
    assert written == spans_of(receiver.accepted())
    assert len(written) == 25 + 1


@pytest.mark.parametrize("flags", [[], ["--sample-ratio", "1"]])
def test_what_the_application_did_not_sample_is_not_sent(capture, flags):
    receiver, errors = sent(capture, *flags)
    assert len(spans_of(receiver.accepted(), "kernel")) == 20
    assert "left out 5 spans: not_sampled" in errors


@pytest.mark.parametrize("flags", [[], ["--command-line"]])
def test_the_command_line_leaves_only_on_request(capture, tmp_path, flags):
    receiver, _ = sent(capture, "--min-span", "1ns", *flags)  # which adds metrics
    wavespan("convert", capture, "-o", tmp_path / "t.jsonl", *flags)
    outputs = [*receiver.accepted(), *receiver.accepted("metrics")]
    outputs.append((tmp_path / "t.jsonl").read_bytes())
    assert [b"hunter2" in each for each in outputs] == [bool(flags)] * 3


@pytest.mark.parametrize(
    ("flags", "sampler", "kernels", "runs"),
    [
        ("00", None, 3, 0),
        ("00", "parentbased_traceidratio", 3, 0),
        ("00", "always_on", 3 + 2 + 5000, 1),
        ("01", "parentbased_traceidratio", 3 + 5000, 1),
        ("03", "parentbased_always_off", 3 + 5000, 1),
        ("01", "always_off", 0, 1),
    ],
)
def test_the_runs_parent_decides_for_work_that_has_no_other(
    flags, sampler, kernels, runs, tmp_path
):
    builder = add_kernels(process_builder(), 5000)
    add_kernels(builder, 3, first=5001, trace_low=8, parent_span=1)
    add_kernels(builder, 2, first=5004, trace_low=9)  # which the application did not sample
    builder.catalogue.properties["env.TRACEPARENT"] = f"00-{'1' * 32}-{'2' * 16}-{flags}"
    wspan.export(trace_of(builder), tmp_path / "run.wspan", ExportOptions())
    variables = {"OTEL_TRACES_SAMPLER": sampler, "OTEL_TRACES_SAMPLER_ARG": "0.0001"}
    receiver, errors = sent(tmp_path / "run.wspan", **variables)
    names = Counter(span.message.name for span in spans_of(receiver.accepted()))
    assert (names["alpha"], names["Run app"]) == (kernels, runs)
    assert (f"left out {5005 - kernels:,} spans" in errors) == (kernels < 5005)


def test_bad_variables_stop_neither_send_nor_convert(capture, tmp_path):
    variables = {
        "OTEL_EXPORTER_OTLP_TIMEOUT": "10s",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "deflate",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "10%",
        "TRACEPARENT": "\udcff",
        "http_proxy": "http://[",
    }
    receiver, errors = sent(capture, **variables)
    assert (len(spans_of(receiver.accepted(), "kernel")), errors.count("is ignored")) == (20, 3)
    variables |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": "nonsense",
        "TRACEPARENT": f"00-{'1' * 32}-{'2' * 16}-00",
    }
    result = wavespan("convert", capture, "-o", tmp_path / "t.jsonl", **variables)
    assert "OTEL_TRACES_SAMPLER_ARG is '10%'" in result.stderr
    assert len(spans_of((tmp_path / "t.jsonl").read_bytes().splitlines())) == 25 + 1


def test_an_empty_endpoint_does_not_mean_another(capture):
    with http_receiver() as receiver:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
        assert "empty" in wavespan("send", capture, "--endpoint", "", status=2, **variables).stderr
    assert not receiver.received


def test_only_perfetto_has_a_note_on_its_busy_track(tmp_path):
    path = tmp_path / "run.wspan"
    wspan.export(trace_of(add_kernels(process_builder(), 100_001)), path, ExportOptions())
    assert "busy track" in wavespan("convert", path, "-o", tmp_path / "t.pftrace").stderr
    assert "busy track" not in wavespan("convert", path, "-o", tmp_path / "t.jsonl").stderr
    assert b"busy track" not in (tmp_path / "t.jsonl").read_bytes()
    receiver, errors = sent(path)
    assert "busy track" not in errors
    assert not any(b"busy track" in body for body in receiver.accepted())


def test_a_loss_is_status_1_and_says_how_much(capture):
    with http_receiver(Answer(400)) as receiver:
        result = wavespan("send", capture, "--endpoint", receiver.url, status=1)
    assert "21 of 21 spans were not delivered" in result.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--follow"], "takes one folder"),
        (["--checkpoint", "x"], "is for --follow"),
        (["--sample-ratio", "2"], "from 0 to 1"),
        (["--request-size", "1K"], "from 64K to 64M"),
        (["--protocol", "grpc", "--header", "a-bin=1"], "gRPC does not take"),
    ],
)
def test_bad_usage_is_status_2_and_sends_nothing(capture, flags, words):
    with http_receiver() as receiver:
        result = wavespan("send", capture, "--endpoint", receiver.url, *flags, status=2)
    assert words in result.stderr
    assert not receiver.received
