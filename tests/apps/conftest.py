import re
from pathlib import Path

import pytest

from debian import LIBRARIES, Unavailable
from parts import part, pinned_python, rocm_with
from support.cli import run
from support.missing import missing
from support.programs import library

PROGRAMS = Path(__file__).with_name("programs")


class Llama:
    """Debian's llama.cpp, which is built for ROCm 6.4, and a model for it."""

    def __init__(self, root, folder):
        self._root = root
        #: It has to run here, to find its back ends.
        self.cwd = next((root / LIBRARIES / "ggml").glob("backends*"))
        self._model = folder / "tiny.gguf"
        run(pinned_python(), PROGRAMS / "tiny_model.py", self._model, PYTHONPATH=part("gguf"))
        self._blas = _without_blas(self.cwd / "libggml-hip.so", folder)

    def command(self, gpu, name, *arguments):
        """Return the words that run one of its programs, on one thread, on the GPU's release."""
        folders = self._root / LIBRARIES, self._root / LIBRARIES / "llama", self._blas
        program = gpu.runtime.through_loader(self._root / "usr" / "bin" / name, *folders)
        return [*program, "--model", self._model, "--threads", 1, *arguments]


def _without_blas(back_end, folder):
    """Return a folder with libraries that let it start, and end it if it asks them for work."""

    def definition(name):
        sets_up = re.search("version|initialize|Create|Destroy|SetStream", name)
        body = "return 0;" if sets_up else f'errx(1, "{name} is needed after all");'
        return f'extern "C" int {name}() {{ {body} }}\n'

    listed = run("objdump", "--private-headers", "--dynamic-syms", back_end).stdout
    functions = re.findall(r"\*UND\*.* ((?:hip|roc)blas\w+)$", listed, re.MULTILINE)
    source = folder / "no_blas.cpp"
    source.write_text("".join(["#include <err.h>\n", *map(definition, functions)]))
    for name in re.findall(r"NEEDED +(lib(?:hip|roc)blas\S+)", listed):
        (folder / name).symlink_to(library(source))
    return folder


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    packages = "llama.cpp-tools", "libggml0-backend-hip"
    try:
        # rocBLAS is a large download, and the model needs none of it.
        root = rocm_with("6.4.3", *packages, without=("librocblas4", "libhipblas2"))
    except Unavailable as reason:
        missing(f"llama.cpp cannot be fetched: {reason}")
    return Llama(root, tmp_path_factory.mktemp("llama"))
