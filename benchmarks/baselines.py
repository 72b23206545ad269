"""The obvious converters, on synthetic dispatches: what wavespan's rates are compared with.

The workload has 8 queues, 200 kernel names of about 150 characters and 8 integer arguments per
dispatch. Only conversion is timed, from ready tuples to encoded bytes.
"""

import random
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TracePacket, TrackEvent
from perfetto.trace_builder.proto_builder import TraceProtoBuilder

QUEUES = 8
KERNELS = 200
ARG_NAMES = (
    "dispatch_id",
    "correlation_id",
    "grid_x",
    "grid_y",
    "grid_z",
    "workgroup_x",
    "lds_bytes",
    "scratch_bytes",
)
SPANS_PER_REQUEST = 512  # the default of the SDK's BatchSpanProcessor


class Dispatch(NamedTuple):
    queue: int
    name: str
    start: int
    end: int
    args: tuple[int, ...]


def synthesize(count: int, seed: int = 1) -> list[Dispatch]:
    """Return dispatches in start order. Kernels are drawn at random, each with a
    fixed launch shape and a typical duration; those on one queue never overlap."""
    rng = random.Random(seed)
    words = ("gemm", "float16", "Tile", "Reduce", "Vectorized", "128", "Layout", "Functor")
    kernels = []
    for index in range(KERNELS):
        template = ", ".join(rng.choices(words, k=30))
        name = f"void ck::kernel_{index}<{template[: rng.randrange(120, 140)]}>"
        shape = (
            256 * rng.randrange(1, 4096),
            rng.choice((1, 1, 8, 64)),
            rng.choice((1, 1, 1, 4)),
            rng.choice((64, 128, 256, 1024)),
            1024 * rng.randrange(64),
            rng.choice((0, 0, 0, 512)),
        )
        kernels.append((name, shape, 2_000 + rng.lognormvariate(10, 1)))
    free_at = [10**15] * QUEUES  # nanoseconds since boot, after 11 days
    dispatches = []
    correlation_id = 0
    for dispatch_id in range(1, count + 1):
        queue = free_at.index(min(free_at))
        name, shape, typical = rng.choice(kernels)
        start = free_at[queue]
        end = start + int(typical * rng.uniform(0.95, 1.05))
        free_at[queue] = end + rng.randrange(1_000, 5_000)
        correlation_id += rng.randrange(1, 4)
        dispatches.append(Dispatch(queue, name, start, end, (dispatch_id, correlation_id, *shape)))
    return dispatches


def perfetto_builder(dispatches: Sequence[Dispatch]) -> bytes:
    """A begin and an end packet per dispatch, with every string spelled out."""
    builder = TraceProtoBuilder()
    for queue in range(QUEUES):
        track = builder.add_packet().track_descriptor
        track.uuid, track.name = queue + 1, f"Queue {queue}"

    def add_event(ts: int, kind: TrackEvent.Type, queue: int) -> TrackEvent:
        packet: TracePacket = builder.add_packet()
        packet.timestamp = ts
        packet.trusted_packet_sequence_id = 1
        event = packet.track_event
        event.type = kind
        event.track_uuid = queue + 1
        return event

    for queue, name, start, end, args in dispatches:
        begin = add_event(start, TrackEvent.TYPE_SLICE_BEGIN, queue)
        begin.name = name
        for key, value in zip(ARG_NAMES, args, strict=True):
            annotation = begin.debug_annotations.add()
            annotation.name = key
            annotation.int_value = value
        add_event(end, TrackEvent.TYPE_SLICE_END, queue)
    return bytes(builder.serialize())


class _EncodingProcessor(SpanProcessor):
    """Batches and encodes spans as the OTLP exporter does, without threads or I/O."""

    def __init__(self) -> None:
        self.requests: list[bytes] = []
        self._spans: list[ReadableSpan] = []

    def on_end(self, span: ReadableSpan) -> None:
        self._spans.append(span)
        if len(self._spans) == SPANS_PER_REQUEST:
            self.force_flush()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        self.requests.append(encode_spans(self._spans).SerializeToString())
        self._spans.clear()
        return True


def otel_sdk(dispatches: Sequence[Dispatch]) -> bytes:
    """One SDK span per dispatch, children of one root, as OTLP protobuf requests."""
    processor = _EncodingProcessor()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(processor)
    tracer = provider.get_tracer("baseline")
    with tracer.start_as_current_span("run"):
        for queue, name, start, end, args in dispatches:
            attributes = dict(zip(ARG_NAMES, args, strict=True), queue=queue)
            tracer.start_span(name, start_time=start, attributes=attributes).end(end)
    processor.force_flush()
    return b"".join(processor.requests)


def cpu_seconds_each(
    convert: Callable[[Sequence[Dispatch]], bytes], dispatches: Sequence[Dispatch]
) -> float:
    """What a converter spends on one dispatch."""
    began = time.process_time()
    convert(dispatches)
    return (time.process_time() - began) / len(dispatches)
