"""Writes the cffi module for the native library: `bindings.py OUT HEADER...`.

Made by the build, as parsing the headers would add a tenth of a second to each command.
"""

import re
import sys
from pathlib import Path

import cffi


def main() -> None:
    output, *headers = sys.argv[1:]
    ffi = cffi.FFI()
    for header in sorted(headers, key=lambda name: Path(name).name != "columns_api.h"):
        ffi.cdef(re.sub(r"(?m)^#.*", "", Path(header).read_text()))
    ffi.cdef("int mallopt(int parameter, int value);")  # glibc's
    ffi.set_source("_bindings", None)
    ffi.emit_python_code(output)


if __name__ == "__main__":
    main()
