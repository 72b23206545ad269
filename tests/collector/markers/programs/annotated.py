"""annotated.py LAUNCHER CODE_OBJECT: uses each of wavespan's annotations. Start it paused."""

import asyncio
import ctypes
import inspect
import os
import sys
import threading

import wavespan

gpu = ctypes.CDLL(sys.argv[1])
gpu.open_gpu(sys.argv[2].encode())


@wavespan.range()
def recurse(levels):
    gpu.launch(1)
    return 1 + recurse(levels - 1) if levels > 1 else 1


@wavespan.range("tokens")
def tokens():
    yield gpu.launch(1)
    yield gpu.launch(1)


@wavespan.range("echo")
async def echo():
    try:
        yield (yield "ready")
    except KeyError:
        yield "caught"


@wavespan.range("request")
async def request():
    await asyncio.sleep(0)
    with wavespan.range("inside a task"):
        gpu.launch(1)


async def serve():
    await asyncio.gather(request(), request())
    stream = echo()
    assert [await anext(stream), await stream.asend(7)] == ["ready", 7]
    assert await stream.athrow(KeyError()) == "caught"
    await stream.aclose()


gpu.launch(1)
wavespan.resume()
assert (recurse(3), recurse.__name__) == (3, "recurse")
assert inspect.iscoroutinefunction(request) and inspect.isgeneratorfunction(tokens)
asyncio.run(serve())

begun = tokens()
thread = threading.Thread(target=next, args=[begun])
thread.start()
thread.join()
while os.path.exists(f"/proc/self/task/{thread.native_id}"):  # `join` returns a little earlier
    os.sched_yield()
assert len(list(begun)) == 1

try:
    with wavespan.range("fails"):
        raise KeyError
except KeyError:
    wavespan.mark("größe \0 \udcff")
wavespan.pause()
gpu.launch(1)
wavespan.mark("paused")
