"""Launches from Python, and never imports wavespan. Usage: SCENE CODE_OBJECT LAUNCHER"""

import asyncio
import ctypes
import json
import sys
import threading
import time

scene, code, path = sys.argv[1:]
launcher = ctypes.CDLL(path)  # which releases the GIL
holding_the_gil = ctypes.PyDLL(path)
launcher.prepare(code.encode())


def launch(grid, through=launcher):
    frames, frame = [], sys._getframe(1)
    while frame:
        name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        frames.append((name, frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    print(json.dumps({"grid": grid, "callers": frames}), flush=True)
    through.launch(grid)


def recursive(grid, depth):
    return recursive(grid, depth - 1) if depth else launch(grid)


def generator(grid):
    yield
    yield launch(grid)


async def task(grid):
    await asyncio.sleep(0)
    launch(grid)


class Layer:
    def __init__(self, grid):
        launch(grid)

    def __call__(self, grid):
        try:
            raise ValueError
        except ValueError:
            recursive(
                grid,
                depth=1,
            )


def compiled(source, file, grid):
    exec(compile(source, file, "exec"), {"launch": launch, "grid": grid})


def shapes():
    # Later rounds run specialised instructions, and find their stacks in the cache.
    for first in range(0, 2000, 100):
        launch(first + 1)
        launch(first + 2, holding_the_gil)
        recursive(first + 3, 60)
        list(generator(first + 4))
        asyncio.run(task(first + 5))
        Layer(first + 6)(first + 7)
        thread = threading.Thread(target=recursive, args=(first + 8, 2))
        thread.start()
        thread.join()
        compiled("def größe(): launch(grid)\ngröße()", "/模型/🙂.py", first + 9)
        compiled("x = 1\n" * 300 + "\n" * 5000 + "launch(grid)", "/模型.py", first + 10)
        sys.settrace(lambda *_: None)
        recursive(first + 11, 1)
        sys.settrace(None)


def recompiled():
    """Each code object is freed before the next is made, and differs from it in one way."""
    for grid in range(1, 301):
        name, file, lines = f"f{grid // 3 % 10}", f"{(grid + 1) // 3 % 10}.py", (grid + 2) // 3 % 10
        source = f"def {name}():\n x = 1\n" + "\n" * lines + " launch(grid)\n"
        source += " x = 2\n" * (20 if grid > 150 else 0)  # long tables are hashed in another way
        space = {"launch": launch, "grid": grid}
        exec(compile(source, file, "exec"), space)
        print(id(space[name].__code__), file=sys.stderr)
        space[name]()
        space.clear()


def deep():
    recursive(1, 400)


def through_native():
    def inner():
        recursive(1, 1)

    def outer():
        launcher.call_back(ctypes.CFUNCTYPE(None)(inner))

    outer()


def greenlets():
    """A greenlet is resumed from ever other depths, whose frames then lie above its own."""
    import greenlet

    def work(grid):
        while True:
            launch(grid)
            grid = greenlet.getcurrent().parent.switch()

    def resume(grid, depth):
        return [*map(resume, [grid], [depth - 1])] if depth else worker.switch(grid)

    worker = greenlet.greenlet(work)
    for grid in range(1, 31):
        resume(grid, (grid + 4) % 11)


def gil_held():
    """The main thread keeps the GIL until another has launched."""
    thread = threading.Thread(target=lambda: launcher.launch_when_told(1))
    thread.start()
    launcher.wait_for_launcher()
    holding_the_gil.tell_and_wait()
    thread.join()


def daemons():
    """They are still launching when the interpreter frees their states."""

    def work(depth):
        return work(depth - 1) if depth else launcher.launch_for_ever(1)

    for depth in (5, 30):
        threading.Thread(target=work, args=(depth,), daemon=True).start()
    launcher.wait_for_launcher()
    time.sleep(0.01)


def on_request():
    print("ready", flush=True)
    for line in sys.stdin:
        recursive(int(line), 2)
        launcher.finish()
        print("ready", flush=True)


globals()[scene]()
launcher.finish()
