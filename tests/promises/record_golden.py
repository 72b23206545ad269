"""Records the golden captures of a new format version: `record_golden.py format-N`.

Run it under `unshare --uts --map-root-user`: it names the host, so that the files name no machine.
"""

import json
import os
import shutil
import socket
import sys
import tarfile
import tempfile
from pathlib import Path

from parts import part
from support.calls import old_roctx
from support.cli import WAVESPAN, wavespan
from support.collector import tracing
from support.gpu import VirtualGpu
from support.programs import code_object, library, program
from support.promises import PROMISES, content_of
from support.sampled import FAST
from support.timelines import every_kind
from support.waiting import eventually
from wavespan.exporters.options import ExportOptions
from wavespan.exporters.wspan import export


def here(path):
    """A relative name for a built file, since command lines are recorded."""
    copy = Path(f"{len(os.listdir())}-{path.name}" if path.suffix else path.name)
    shutil.copy(path, copy)
    return f"./{copy}"


def summary_of(capture):
    return json.loads(wavespan("summary", capture, "--json").stdout)


def record_all(gpu, captures):
    def record(name, flags, *files, arguments=(), **options):
        command = (*map(here, files), *arguments)
        gpu.run(WAVESPAN, "record", "-o", captures / name, *flags, "--", *command, **options)

    roctx = old_roctx()
    rccl = library("rccl_standin", soname="librccl.so.1")
    training = program("training", link=[roctx, f"-Wl,-rpath,{roctx.parent}"])
    collectives = program("collectives", link=[rccl, "-rdynamic"])
    record("timeline", ["--trace=all"], training, code_object("training"), VGPU_GPUS=1)
    record("collectives", [], collectives, code_object(), arguments=[0], VGPU_GPUS=1, RANK=0)
    record("media", ["--trace=rocdecode,rocjpeg"], program("media"))
    hot = code_object("hot", debug=True, flags=[f"-fdebug-prefix-map={part('llvm')}=llvm"])
    record("samples", FAST, program("sampled"), hot, hot, input="rings 5")

    killed = captures / "killed"
    variables = {**tracing(gpu), "WAVESPAN_OUTPUT": killed, "WAVESPAN_RING": 1 << 20}
    hanging = gpu.start(here(program("lifetimes")), "hang", here(code_object()), **variables)
    hanging.stdout.readline()
    eventually(lambda: summary_of(killed)["counts"].get("kernel"))
    hanging.kill()
    hanging.wait()

    (captures / "converted").mkdir()
    export(every_kind(), captures / "converted" / "every-kind.wspan", ExportOptions())


def main(name):
    socket.sethostname("golden")
    with tempfile.TemporaryDirectory() as scratch, VirtualGpu(scratch) as gpu:
        os.chdir(scratch)
        captures = Path("captures").absolute()
        record_all(gpu, captures)
        each = sorted(captures.iterdir())
        with tarfile.open(PROMISES / f"{name}.tar.xz", "x:xz") as archive:
            for capture in each:
                archive.add(capture, capture.name)
        expected = {
            "counts": summary_of(captures)["counts"],
            "content": {capture.name: content_of(capture) for capture in each},
        }
    (PROMISES / f"{name}.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
