"""Disassembles with ROCm's comgr library. Usage: python comgr.py LIBRARY GFX

It reads a JSON list of addresses with their code in hexadecimal, and prints one of addresses with
their instructions.
"""

import ctypes
import json
import sys
from ctypes import CFUNCTYPE, byref, c_char_p, c_uint64, c_void_p

_WORD = 4  # every instruction is a multiple of this


def main(library: str, gfx: str) -> None:
    """Exit with 1 if the library does not know the target."""
    comgr = ctypes.CDLL(library)
    start, address, code = 0, 0, b""
    found: list[tuple[int, str]] = []

    def read(first: int, destination: int, size: int, _: int) -> int:
        piece = code[first - start : first - start + size]
        ctypes.memmove(destination, piece, len(piece))
        return len(piece)

    def keep(text: bytes, _: int) -> None:
        found.append((address, text.decode(errors="replace").partition(";")[0]))

    callbacks = (
        CFUNCTYPE(c_uint64, c_uint64, c_void_p, c_uint64, c_void_p)(read),
        CFUNCTYPE(None, c_char_p, c_void_p)(keep),
        CFUNCTYPE(None, c_uint64, c_void_p)(lambda _target, _: None),
    )
    handle, size = c_uint64(), c_uint64()
    target = f"amdgcn-amd-amdhsa--{gfx}".encode()
    if comgr.amd_comgr_create_disassembly_info(target, *callbacks, byref(handle)):
        sys.exit(1)
    for start, digits in json.load(sys.stdin):
        address, code = start, bytes.fromhex(digits)
        while address < start + len(code):
            failed = comgr.amd_comgr_disassemble_instruction(
                handle, c_uint64(address), None, byref(size)
            )
            address += _WORD if failed else max(size.value, _WORD)
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
