"""The things that events refer to."""

from dataclasses import dataclass

from ..fields import I32, I64, U32, U64, Blob, Choice, Record, Text


@dataclass(slots=True, eq=False, repr=False)
class Process(Record):
    """The traced process."""

    KIND = 1
    pid: U32 = 0
    parent_pid: U32 = 0
    rank: I32 = -1  # in a distributed job, else -1
    name: Text = ""  # of the executable
    command: Text = ""  # the command line, which may hold secrets
    host: Text = ""
    boot_id: Text = ""  # equal for processes that share a clock
    run_id: Text = ""  # equal for the processes of one recording
    source: Text = ""  # `wavespan`, or the format that it was imported from


@dataclass(slots=True, eq=False, repr=False)
class Property(Record):
    """A fact about the run: a version, a setting, or an allow-listed variable as `env.NAME`."""

    KIND = 2
    key: Text = ""
    value: Text = ""


@dataclass(slots=True, eq=False, repr=False)
class Thread(Record):
    """A host thread."""

    KIND = 3
    id: U32 = 0  # the operating system's thread id
    name: Text = ""


class Device(Choice):
    """What an agent is."""

    GPU = 0
    CPU = 1
    OTHER = 2


@dataclass(slots=True, eq=False, repr=False)
class Agent(Record):
    """A GPU or CPU, as one process sees it."""

    KIND = 4
    id: U32 = 0
    device: Device = Device.GPU
    index: U32 = 0  # the N of "GPU N": its place among the devices of its type
    node: I32 = -1  # in the driver's topology, else -1
    driver_id: U32 = 0  # the driver's gpu_id
    compute_units: U32 = 0
    wave_size: U32 = 0
    gfx: Text = ""  # the target, such as `gfx942`
    product: Text = ""
    pci: Text = ""  # such as `0000:0c:00.0`
    uuid: Text = ""
    label: Text = ""  # a name that the application gave it
    shader_engines: U32 = 0  # of all its chiplets


@dataclass(slots=True, eq=False, repr=False)
class Queue(Record):
    """A hardware queue."""

    KIND = 5
    id: U32 = 0
    agent: U32 = 0
    number: U64 = 0  # the N of "Queue N"


@dataclass(slots=True, eq=False, repr=False)
class Stream(Record):
    """A HIP stream."""

    KIND = 6
    id: U32 = 0
    number: U64 = 0  # the N of "Stream N"; 0 is the default stream
    label: Text = ""  # a name that the application gave it


@dataclass(slots=True, eq=False, repr=False)
class Kernel(Record):
    """A kernel symbol."""

    KIND = 7
    id: U32 = 0
    code_object: U32 = 0
    entry: U64 = 0  # ELF address of its first instruction
    vgprs: U32 = 0
    agprs: U32 = 0
    sgprs: U32 = 0
    symbol: Text = ""  # mangled, without `.kd`; empty if the input has none
    name: Text = ""  # in full and demangled; a stage fills it from `symbol` when empty


@dataclass(slots=True, eq=False, repr=False)
class CodeObject(Record):
    """An ELF file of GPU code."""

    KIND = 8
    id: U32 = 0
    uri: Text = ""
    elf: Blob = b""  # stored only with PC sampling


@dataclass(slots=True, eq=False, repr=False)
class Name(Record):
    """A text that many events share: a function's or a counter's name."""

    KIND = 9
    id: U32 = 0
    text: Text = ""


@dataclass(slots=True, eq=False, repr=False)
class Location(Record):
    """A sampled instruction."""

    KIND = 10
    id: U32 = 0
    kernel: U32 = 0
    offset: I64 = -1  # bytes from the kernel's entry; -1 if unknown
    instruction: Text = ""
    frames: Text = ""  # outermost first, a line each: function, file and line number, with tabs
