"""spans.py LAUNCHER CODE_OBJECT: launches under many spans, and prints which each launch was under.

A launch is known by its grid size. Every call of the launcher releases the interpreter's lock.
"""

import asyncio
import contextvars
import ctypes
import gc
import itertools
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from opentelemetry import trace
from opentelemetry.context import attach, detach
from opentelemetry.sdk.trace import TracerProvider

import wavespan

gpu = ctypes.CDLL(sys.argv[1])
gpu.open_gpu(sys.argv[2].encode())
tracer = TracerProvider().get_tracer("test")
grids = itertools.count(1)
expected = {}


def launch():
    grid, span = next(grids), trace.get_current_span().get_span_context()
    parent = span.span_id if span.trace_flags.sampled else 0
    expected[grid] = [span.trace_id, parent]
    gpu.launch(grid)


async def request(other_variables):
    with tracer.start_as_current_span("request"):
        for number in range(other_variables):
            contextvars.ContextVar("other").set(number)
        for _ in range(3):
            await asyncio.sleep(0)
            launch()
        with tracer.start_as_current_span("child"):
            await asyncio.to_thread(launch)
            asyncio.get_running_loop().call_soon(launch)
        await asyncio.sleep(0)
        launch()
        contextvars.Context().run(launch)
    launch()


async def serve():
    await asyncio.gather(*(request(variables) for variables in (0, 3, 40, 500)))


def job(_number):
    with tracer.start_as_current_span("job"):
        launch()
        gc.collect(0)
    launch()


with tracer.start_as_current_span("before the link"):
    wavespan.link_opentelemetry()
    wavespan.link_opentelemetry()
    launch()
launch()
asyncio.run(serve())
with ThreadPoolExecutor(4) as pool:
    list(pool.map(job, range(40)))
token = attach(trace.set_span_in_context(trace.NonRecordingSpan(trace.SpanContext(5, 6, True))))
launch()
detach(token)
print(json.dumps(expected))


def outlive_the_interpreter():
    with tracer.start_as_current_span("daemon"):
        running.set()
        gpu.mark_for_ever()


running = threading.Event()
threading.Thread(target=outlive_the_interpreter, daemon=True).start()
running.wait()
