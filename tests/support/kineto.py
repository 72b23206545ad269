"""A rank of a small job, as PyTorch's profiler writes it: three steps that compute and exchange."""

import json

ALL_REDUCE = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"
BEGIN_US = 5_123_456_000


def events_of(rank, later_us=0, exchange=ALL_REDUCE, pid=None):
    """Rank 0 computes for 300 µs and waits for 500; rank 1 computes for 700 and waits for 100."""
    host = {"ph": "X", "pid": pid or 4000 + rank, "tid": 4000 + rank}
    begin, computing = BEGIN_US + later_us, 300 + 400 * rank
    events = [host | {"cat": "user_annotation", "name": "step", "ts": begin - 50, "dur": 4000}]
    for number in range(6):
        start = begin + 1000 * (number // 2) + computing * (number % 2)
        name, length = (exchange, 800 - computing) if number % 2 else ("gemm", computing)
        ids = {"correlation": number + 1}
        call = {"cat": "cuda_runtime", "name": "hipLaunchKernel", "ts": start - 20, "dur": 5}
        kernel = {"ph": "X", "cat": "kernel", "name": name, "pid": rank, "ts": start, "dur": length}
        events += [host | call | {"args": ids}, kernel | {"args": ids | {"device": rank}}]
    return events


def write_trace(path, events, rank=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = {"schemaVersion": 1, "distributedInfo": {"rank": rank}, "host_name": "node"}
    base = {"baseTimeNanoseconds": 1_759_300_074 * 10**9}
    path.write_text(json.dumps(header | {"traceEvents": events} | base))
    return path
