"""A service shaped like an LLM server: the front end has no GPU, and a worker process batches.

    wavespan record --otlp -- python service.py
    curl localhost:8000

Each request's own kernel appears in its trace. A batched step serves several requests, so it is a
trace of its own, linked to each of them.
"""

import argparse
import itertools
import multiprocessing
import queue
import signal
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.queues import Queue
from threading import Event, Thread

from model import Model
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import wavespan

DECODE_STEPS = 3
Job = tuple[int, dict[str, str]]  # a request's number, and its trace context as W3C headers
tracer = trace.get_tracer("service")


def start_tracing() -> None:
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), schedule_delay_millis=500))
    trace.set_tracer_provider(provider)
    wavespan.link_opentelemetry()  # the one line that wavespan needs, in each process


def next_batch(jobs: "Queue[Job]", size: int, patience_s: float) -> list[Job]:
    batch = [jobs.get()]
    deadline = time.monotonic() + patience_s
    with suppress(queue.Empty):
        while len(batch) < size:
            batch.append(jobs.get(timeout=max(deadline - time.monotonic(), 0)))
    return batch


def run_batch(model: Model, batch: list[Job]) -> None:
    requests = [propagate.extract(headers) for _, headers in batch]
    for request in requests:
        with tracer.start_as_current_span("read prompt", context=request):
            model.launch("prefill", 1)
    links = [trace.Link(trace.get_current_span(each).get_span_context()) for each in requests]
    for _ in range(DECODE_STEPS):
        with tracer.start_as_current_span("step", links=links):
            model.launch("decode", len(batch))
            model.wait()


def work(jobs: "Queue[Job]", done: "Queue[int]", options: argparse.Namespace) -> None:
    start_tracing()
    model = Model(options.batch)
    # Leaving in good order sends the last spans.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        done.put(0)  # ready
        while True:
            batch = next_batch(jobs, options.batch, options.patience)
            run_batch(model, batch)
            for number, _ in batch:
                done.put(number)


def serve(jobs: "Queue[Job]", done: "Queue[int]", port: int) -> None:
    numbers = itertools.count(1)
    waiting: dict[int, Event] = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            caller = propagate.extract({key.lower(): text for key, text in self.headers.items()})
            with tracer.start_as_current_span("generate", caller, trace.SpanKind.SERVER) as span:
                number, headers = next(numbers), dict[str, str]()
                propagate.inject(headers)  # this is how the span reaches the worker
                answered = waiting[number] = Event()
                jobs.put((number, headers))
                answered.wait()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"trace {span.get_span_context().trace_id:032x}\n".encode())

    def pass_on_answers() -> None:
        while True:
            waiting.pop(done.get()).set()

    Thread(target=pass_on_answers, daemon=True).start()
    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description="An example service for `wavespan record --otlp`.")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    parser.add_argument("--batch", type=int, default=8, help="the most requests in a step")
    parser.add_argument("--patience", type=float, default=0.05, help="seconds to fill a batch")
    options = parser.parse_args()
    start_tracing()
    spawning = multiprocessing.get_context("spawn")
    jobs: Queue[Job] = spawning.Queue()
    done: Queue[int] = spawning.Queue()
    worker = spawning.Process(target=work, args=(jobs, done, options), daemon=True)
    worker.start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while done.empty():
            worker.join(0.1)
            if not worker.is_alive():
                raise SystemExit("the worker could not start")
        done.get()
        serve(jobs, done, options.port)


if __name__ == "__main__":
    main()
