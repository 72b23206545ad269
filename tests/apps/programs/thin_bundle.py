"""Leave only one GPU's code in a library's compressed bundle: thin_bundle.py LIBRARY ISA

HIP would unpack the code of all GPUs at each start, which is 1.2 GB for RCCL.
"""

import struct
import sys
from pathlib import Path

import zstandard
from elftools.elf.elffile import ELFFile

BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED = struct.Struct("<4sHHQQQ")  # magic, version, method, its size, unpacked size, hash
ENTRY = struct.Struct("<QQQ")  # offset, size and length of the name that follows
PAGE = 4096


def code_for(isa, file):
    """Read a compressed bundle, and return the name and the code of one entry."""
    magic, version, *_ = COMPRESSED.unpack(file.read(COMPRESSED.size))
    assert (magic, version) == (b"CCOB", 3)
    bundle = zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(file, closefd=False)
    assert bundle.read(len(BUNDLE_MAGIC)) == BUNDLE_MAGIC
    for _ in range(int.from_bytes(bundle.read(8), "little")):
        offset, size, length = ENTRY.unpack(bundle.read(ENTRY.size))
        name = bundle.read(length)
        if isa.encode() in name and b"xnack+" not in name:
            bundle.seek(offset)
            return name, bundle.read(size)
    raise LookupError(f"the bundle has no code for {isa}")


def thin(library, isa):
    thinned = library.with_suffix(".thin")
    with library.open("rb") as old, thinned.open("wb") as new:
        section = ELFFile(old).get_section_by_name(".hip_fatbin")
        start, room = section["sh_offset"], section["sh_size"]
        old.seek(0)
        new.write(old.read(start))
        if old.read(len(BUNDLE_MAGIC)) == BUNDLE_MAGIC:
            return thinned.unlink()
        old.seek(start)
        name, code = code_for(isa, old)
        assert PAGE + len(code) <= room
        entries = (1).to_bytes(8, "little") + ENTRY.pack(PAGE, len(code), len(name)) + name
        new.write((BUNDLE_MAGIC + entries).ljust(PAGE, b"\0") + code)
        for file in (old, new):
            file.seek(start + room)
        new.write(old.read())
    return thinned.replace(library)


if __name__ == "__main__":
    thin(Path(sys.argv[1]).resolve(), sys.argv[2])
