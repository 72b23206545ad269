"""The call stacks from which kernels were launched."""

from dataclasses import dataclass

from ..fields import I64, U32, U64, Record, Text


@dataclass(slots=True, eq=False, repr=False)
class Stack(Record):
    """A call stack: its innermost frame, and the stack of that frame's caller."""

    KIND = 15
    id: U32 = 0
    parent: U32 = 0  # a stack with a lower id; 0 if the frame is the outermost that is known
    frame: U32 = 0


@dataclass(slots=True, eq=False, repr=False)
class Frame(Record):
    """A place in host code that makes a call. A frame of Python code has no `module`."""

    KIND = 16
    id: U32 = 0
    module: U32 = 0
    address: U64 = 0  # ELF address inside the call instruction: the return address less one
    line: U32 = 0  # 0 if unknown
    function: Text = ""  # the collector gives this, `file` and `line` only for Python code
    file: Text = ""
    frames: Text = ""  # of native code, as in `location`; a stage fills it from `address`


@dataclass(slots=True, eq=False, repr=False)
class Module(Record):
    """An executable or a shared library of the host."""

    KIND = 17
    id: U32 = 0
    size: U64 = 0  # of the file; 0 if the file that was loaded is no longer at `path`
    modified: I64 = 0  # the file's time of last change, in ns since 1970; 0 if `size` is
    path: Text = ""  # as the process sees it
    build_id: Text = ""  # in hexadecimal; empty if it has none
