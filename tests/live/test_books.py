"""Whatever fails, what was recorded equals what was delivered, left out and counted."""

import contextlib
import itertools
import json
import random
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.otlp import BOOT, add_kernels, process_builder, trace_of
from support.receivers import (
    HEALTHY,
    PASSING_FAULTS,
    Fault,
    faulty_receiver,
    random_faults,
)
from support.waiting import eventually
from wavespan import pipeline
from wavespan.capture import follow
from wavespan.exporters import wspan
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.otlp import channel
from wavespan.exporters.otlp.converter import Converter
from wavespan.exporters.otlp.destination import Routes
from wavespan.exporters.otlp.options import SendOptions
from wavespan.exporters.otlp.transport.over_http import HttpTransport
from wavespan.exporters.otlp.transport.reply import Reply, Verdict
from wavespan.feed import Feed
from wavespan.live import sender, stream
from wavespan.schemas.errors import InputError
from wavespan.schemas.records.run import Ending

SMALL = {"request_bytes": 1 << 16}  # about 200 spans


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(channel, "FIRST_BACKOFF_S", 0.002)
    for module, name in [(sender, "POLL_S"), (stream, "POLL_S"), (stream, "STALL_S")]:
        monkeypatch.setattr(module, name, 0.02)


class Folder:
    """Each process that is added has kernels and a run's span, and no other."""

    def __init__(self, path):
        self.path, self.spans, self._pids = path, 0, itertools.count(1)
        self.checkpoint = path / ".place.json"

    def add(self, kernels, unsampled=0, ends=True):
        pid = next(self._pids)
        builder = add_kernels(process_builder(pid=pid), kernels)
        if unsampled:
            add_kernels(builder, unsampled, first=kernels + 1, trace_low=9)
        if ends:
            builder.catalogue.add(Ending(BOOT, orderly=1))
        wspan.export(trace_of(builder), self.path / f"{pid}.wspan", ExportOptions())
        self.spans += kernels + unsampled + 1


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


class Run:
    report = None

    def __init__(self):
        self.told = []

    def has_told(self, words):
        return any(words in line for line in self.told)


@contextlib.contextmanager
def following(folder, url, resumable=False, **options):
    run, stopping = Run(), threading.Event()
    routes = Routes.of(SendOptions(url, **SMALL | options))
    checkpoint = folder.checkpoint if resumable else None
    live = sender.LiveSender(folder.path, routes, run.told.append, checkpoint_path=checkpoint)
    with ThreadPoolExecutor(1) as pool:
        report = pool.submit(live.run, stopping)
        try:
            yield run
        finally:
            stopping.set()
    run.report = report.result()


def said(report, pattern):
    """The number that stands for # in the closing words, or 0."""
    words = "\n".join([*report.lines(), report.failure or ""])
    found = re.search(pattern.replace("#", r"([\d,]+)"), words)
    return int(found[1].replace(",", "")) if found else 0


def books(report):
    patterns = ("sent # spans? to", "left out # span", r"# of [\d,]+ span")
    return tuple(said(report, pattern) for pattern in patterns)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("way", ["send", "live", "sidecar"])
def test_the_books_balance_over_random_faults(way, seed, folder):
    dice, ids = random.Random(seed), Counter()
    is_harmless = seed % 3 == 0
    script = random_faults(seed, 0.15, PASSING_FAULTS) if is_harmless else random_faults(seed, 0.5)
    sizes = [(dice.randint(1, 1900), dice.choice([0, 50])) for _ in range(4)]

    def keep_ids(signal, items):
        ids.update(span.span_id for span in items if signal == "traces")

    with faulty_receiver(script, keep_ids) as receiver:
        if way == "send":
            for size in sizes:
                folder.add(*size)
            report = pipeline.send(pipeline.read([folder.path]), SendOptions(receiver.url, **SMALL))
        else:
            with following(folder, receiver.url, way == "sidecar") as run:
                for size in sizes:
                    asked = receiver.answers.total()
                    folder.add(*size)
                    eventually(lambda asked=asked: receiver.answers.total() > asked)
            report = run.report
            assert receiver.points.total() == said(report, "sent # data point")
            assert len(run.told) <= 6  # for each signal an outage, its end and a loss
        delivered, left_out, lost = books(report)
        assert delivered == len(ids) == ids.total()
        assert left_out == sum(unsampled for _, unsampled in sizes)
        assert delivered + left_out + lost == folder.spans
        assert bool(lost) != is_harmless
        if way == "sidecar":
            receiver.script = lambda _signal: HEALTHY
            with following(folder, receiver.url, resumable=True):
                pass
            passed_over = said(report, "checkpoint is past # span")
            assert folder.spans - left_out - len(ids) == passed_over


@pytest.mark.parametrize("status", [401, 404, 500, 503])
def test_a_sidecar_that_delivered_nothing_resumes_with_everything(status, folder):
    folder.add(1500)
    with faulty_receiver() as receiver:
        with receiver.outage(Fault(status)), following(folder, receiver.url, True) as first:
            eventually(lambda: first.has_told(f"HTTP {status}"))
        assert "The same command resumes, and sends 1,501 spans." in first.report.failure
        with following(folder, receiver.url, True) as second:
            pass
    assert (second.report.failure, second.told, receiver.spans.total()) == (None, [], 1501)


def test_a_gap_behind_the_checkpoint_is_told_to_the_next_sidecar_too(folder):
    folder.add(10)
    with faulty_receiver() as receiver:
        with following(folder, receiver.url, True) as first:
            eventually(lambda: receiver.spans)
            with receiver.outage(Fault(500), only="traces"):
                folder.add(20)
                eventually(lambda: first.has_told("21 of 32 spans"))
            folder.add(30)
        with following(folder, receiver.url, True) as second:
            pass
    assert "checkpoint is past 21 spans" in first.report.failure
    assert "resumes" not in first.report.failure
    assert second.has_told("checkpoint is past 21 spans")
    assert receiver.spans.total() == 11 + 31


def test_a_checkpoint_with_one_place_holds_for_every_signal(folder):
    folder.add(10)
    with faulty_receiver() as receiver:
        with following(folder, receiver.url, True):
            pass
        saved, asked = json.loads(folder.checkpoint.read_text()), receiver.answers.total()
        folder.checkpoint.write_text(
            json.dumps({k: saved[k] for k in ("version", "position", "runs")})
        )
        with following(folder, receiver.url, True):
            pass
    assert receiver.answers.total() == asked == 2


@pytest.mark.parametrize("resumable", [False, True])
@pytest.mark.parametrize("fault", [Fault(503), Fault(429, "3600"), Fault(delay_s=3)])
def test_what_was_never_read_is_in_the_total(fault, resumable, folder, monkeypatch):
    monkeypatch.setattr(follow, "_ROWS_PER_POLL", 100)
    monkeypatch.setattr(channel, "QUEUED_BYTES", 1)
    monkeypatch.setattr(sender, "FINISH_S", 0.2)
    failing_always = faulty_receiver(lambda _signal: fault)
    with failing_always as receiver, following(folder, receiver.url, resumable) as run:
        folder.add(1500)
        eventually(lambda: receiver.answers["traces", fault.status])
        folder.add(1000)
    assert books(run.report) == (0, 0, folder.spans)


def test_a_capture_that_goes_without_an_ending_is_not_followed_for_ever(folder, monkeypatch):
    monkeypatch.setattr(stream, "_ABSENCES", 3)
    folder.add(10, ends=False)
    with faulty_receiver() as receiver, following(folder, receiver.url, True):
        eventually(lambda: receiver.spans["Run app"])


def test_a_request_that_always_fails_holds_no_other_back(folder, monkeypatch):
    real, first = HttpTransport.send, []

    def send(self, body):
        first.append(body)
        return Reply(Verdict.RETRY, "HTTP 502") if body is first[0] else real(self, body)

    monkeypatch.setattr(HttpTransport, "send", send)
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    folder.add(7)
    with faulty_receiver() as receiver, following(folder, receiver.url) as run:
        eventually(lambda: first)
        while not run.has_told("8 of"):
            folder.add(1)
            eventually(lambda: receiver.spans.total() == folder.spans - 8)
            assert folder.spans < 200
    assert books(run.report) == (folder.spans - 8, 0, 8)


def failing(monkeypatch, owner, name, error, times):
    """The method does its work and then raises, so many times in each thread."""
    real, calls = getattr(owner, name), Counter()

    def fail(*arguments, **keywords):
        result = real(*arguments, **keywords)
        calls[threading.get_ident()] += 1
        if calls[threading.get_ident()] <= times:
            raise error
        return result

    monkeypatch.setattr(owner, name, fail)


@pytest.mark.parametrize(
    ("error", "times", "skipped"),
    [(KeyError(1), 2, 0), (OSError(24, "full"), 9, 0), (KeyError(1), 3, 10)],
)
def test_a_poll_that_raises_is_tried_again_and_then_counted(
    error, times, skipped, folder, monkeypatch
):
    folder.add(10)
    monkeypatch.setattr(stream, "_SLOW_POLL_S", 0.02)
    failing(monkeypatch, Feed, "poll", error, times)
    with faulty_receiver() as receiver, following(folder, receiver.url) as run:
        eventually(lambda: receiver.spans or run.has_told("missing for up to 10 records"))
        folder.add(20)
        eventually(lambda: receiver.spans["alpha"] == 30 - skipped)
    assert said(run.report, "spans are missing for up to # records") == skipped
    assert sum("a step failed" in line for line in run.told) == 1


def test_a_process_that_cannot_be_converted_costs_only_its_own_records(folder, monkeypatch):
    real = Converter.add

    def add(self, process, *rest):
        if process.catalogue.process.pid == 2:
            raise OverflowError("odd")
        real(self, process, *rest)

    monkeypatch.setattr(Converter, "add", add)
    for kernels in (10, 20, 30):
        folder.add(kernels)
    with faulty_receiver() as receiver, following(folder, receiver.url) as run:
        pass
    assert receiver.spans == {"alpha": 40, "Run app": 3}
    assert "spans are missing for up to 20 records (OverflowError: odd)" in run.report.failure


def test_an_outage_of_the_metrics_holds_no_span_back(folder, monkeypatch):
    monkeypatch.setattr(channel, "QUEUED_BYTES", 1)
    monkeypatch.setattr(stream, "_SLOW_POLL_S", 0.02)
    with faulty_receiver() as receiver, following(folder, receiver.url) as run:
        with receiver.outage(only="metrics"):
            for _ in range(2):
                asked = receiver.answers["metrics", 503]
                folder.add(100)
                eventually(lambda asked=asked: receiver.answers["metrics", 503] > asked)
                eventually(lambda: receiver.spans.total() == folder.spans)
            eventually(lambda: run.has_told("data points were not delivered"))
        eventually(lambda: receiver.points)


def test_a_transport_that_cannot_be_made_is_one_more_outage(folder, monkeypatch):
    failing(monkeypatch, channel, "connect", InputError("cannot use the TLS files."), 3)
    folder.add(10)
    with faulty_receiver() as receiver, following(folder, receiver.url):
        eventually(lambda: receiver.spans.total() == 11)
