"""What host threads did."""

from dataclasses import dataclass

from ..fields import I16, I32, U8, U16, U32, U64, Category, Choice, Event, Text, Time, Track


class Api(Choice):
    """The library that a call went to. Its label is the call's category."""

    OTHER = 0
    HIP = 1
    HSA = 2
    RCCL = 3
    ROCDECODE = 4
    ROCJPEG = 5
    FRAMEWORK = 6
    PYTHON = 7


@dataclass(slots=True, eq=False, repr=False)
class Call(Event):
    """A function call on a host thread."""

    KIND = 40
    CATEGORY = Category(
        tuple(Api(n).label if n < len(Api) else "other" for n in range(256)),
        "api",
        tuple(api.label for api in Api if api not in (Api.OTHER, Api.FRAMEWORK, Api.PYTHON)),
    )
    NAMED_BY = "name"
    TRACK = Track("thread")

    start: Time = 0
    end: Time = 0
    correlation: U64 = 0  # unique among the process's calls and collectives
    trace_high: U64 = 0  # as in `dispatch`
    trace_low: U64 = 0
    parent_span: U64 = 0
    bytes: U64 = 0  # that it copies, fills or allocates; 0 if unknown
    name: U32 = 0
    detail: U32 = 0  # a name that says more, such as an operator's input shapes
    thread: U32 = 0
    stream: U32 = 0
    operations: U32 = 0  # no dispatch or copy with this correlation has a higher `ordinal`
    api: Api = Api.OTHER
    return_code: I16 = 0  # the library's own number, if the call is known to have failed


class DataType(Choice):
    """RCCL's element types, each one above RCCL's own number."""

    UNKNOWN = 0
    INT8 = 1
    UINT8 = 2
    INT32 = 3
    UINT32 = 4
    INT64 = 5
    UINT64 = 6
    FLOAT16 = 7
    FLOAT32 = 8
    FLOAT64 = 9
    BFLOAT16 = 10
    FLOAT8_E4M3 = 11
    FLOAT8_E5M2 = 12


@dataclass(slots=True, eq=False, repr=False)
class Collective(Event):
    """An RCCL call that moves data. It has no `call` record besides."""

    KIND = 41
    CATEGORY = Category.called("rccl")
    NAMED_BY = "name"
    TRACK = Track("thread")

    start: Time = 0
    end: Time = 0
    correlation: U64 = 0
    trace_high: U64 = 0  # as in `dispatch`
    trace_low: U64 = 0
    parent_span: U64 = 0
    count: U64 = 0  # elements
    bytes: U64 = 0
    communicator: U64 = 0  # equal on all its ranks where that is known
    sequence: U64 = 0  # its place among the communicator's collectives, from 1
    name: U32 = 0
    thread: U32 = 0
    stream: U32 = 0
    operations: U32 = 0  # as in `call`
    rank: I32 = -1  # in the communicator; -1 if unknown
    ranks: U32 = 0  # size of the communicator
    peer: I32 = -1  # the root or the other side; -1 if there is none
    data_type: DataType = DataType.UNKNOWN
    return_code: I16 = 0  # as in `call`
    collective: U64 = 0  # as in the `dispatch` that carries it out; calls of one group share it


@dataclass(slots=True, eq=False, repr=False)
class UnfinishedCall(Call):
    """A call that has not returned: it runs to the capture's last time. `operations` is 0."""

    KIND = 43


@dataclass(slots=True, eq=False, repr=False)
class UnfinishedCollective(Collective):
    """The same for a collective, with the `sequence` that it gets if it succeeds."""

    KIND = 44


UNFINISHED_CALL_KINDS = (UnfinishedCall, UnfinishedCollective)


class MarkerStyle(Choice):
    """How a marker was made."""

    NESTED = 0  # push and pop, on one thread
    FREE = 1  # start and stop, which need not nest or share a thread
    INSTANT = 2


@dataclass(slots=True, eq=False, repr=False)
class Marker(Event):
    """A range or mark that the application named."""

    KIND = 42
    CATEGORY = Category.called("marker")
    NAMED_BY = "text"
    TRACK = Track("thread")

    start: Time = 0
    end: Time = 0
    id: U64 = 0
    trace_high: U64 = 0  # as in `dispatch`
    trace_low: U64 = 0
    parent_span: U64 = 0
    text: Text = ""
    thread: U32 = 0  # that began it
    depth: U16 = 0  # nested ranges open around it
    style: MarkerStyle = MarkerStyle.NESTED
    unfinished: U8 = 0  # 1 if it was still open at the capture's last time
