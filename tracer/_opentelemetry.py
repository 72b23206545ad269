"""Makes OpenTelemetry's current span known to the collector.

Whenever a context is attached or detached, the span's ids go into a context variable of ours. They
then follow tasks and `asyncio.to_thread` just as the span does, and the collector reads them at
each launch: native/collector/context/python_context.cpp says how.
"""

import atexit
import contextvars
import ctypes
import struct
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

from opentelemetry import context, trace

_TRACE_CONTEXT = struct.Struct("QQQ")
_TP_TRAVERSE = 71  # the slot's number in the stable ABI
_POINTER_BYTES = 8
_THREAD_STATE_BYTES = 400  # the context lies within these; the search stops at it
_NODE_TYPES = ("hamt", "hamt_array_node", "hamt_bitmap_node", "hamt_collision_node")


class _Ids(bytes):
    """A `TraceContext`. The collector knows it by its type."""

    __slots__ = ()


class _PythonLayout(ctypes.Structure):
    """`PythonLayout`."""

    _fields_ = (
        ("thread_state", ctypes.c_void_p),
        ("context_offset", ctypes.c_size_t),
        ("type_offset", ctypes.c_size_t),
        ("traverse_context", ctypes.c_void_p),
        ("node_types", ctypes.c_void_p * len(_NODE_TYPES)),
        ("traverse_node", ctypes.c_void_p * len(_NODE_TYPES)),
        ("ids_type", ctypes.c_void_p),
        ("ids_offset", ctypes.c_size_t),
    )


_current: contextvars.ContextVar[_Ids] = contextvars.ContextVar("wavespan_span")
_once = threading.Lock()


def _offset(address: int, size: int, held: object) -> int:
    """Where the struct at `address` points to `held`."""
    for offset in range(0, size, _POINTER_BYTES):
        if ctypes.c_size_t.from_address(address + offset).value == id(held):
            return offset
    raise LookupError(f"no pointer to a {type(held).__name__}")


def _measure() -> _PythonLayout:
    if sys.implementation.name != "cpython":
        raise LookupError("it is not CPython")
    pointer = ctypes.c_void_p
    thread_state = ctypes.PYFUNCTYPE(pointer)(("PyGILState_GetThisThreadState", ctypes.pythonapi))
    get_slot = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_int)(
        ("PyType_GetSlot", ctypes.pythonapi)
    )
    built_in = {each.__name__: each for each in object.__subclasses__() if "hamt" in each.__name__}
    nodes = [built_in[name] for name in _NODE_TYPES]
    probe, ids = contextvars.Context(), _Ids()
    return _PythonLayout(
        thread_state=ctypes.cast(thread_state, pointer),
        context_offset=probe.run(_offset, thread_state(), _THREAD_STATE_BYTES, probe),
        type_offset=_offset(id(ids), object.__basicsize__, _Ids),
        traverse_context=get_slot(contextvars.Context, _TP_TRAVERSE),
        node_types=tuple(map(id, nodes)),
        traverse_node=tuple(get_slot(node, _TP_TRAVERSE) for node in nodes),
        ids_type=id(_Ids),
        ids_offset=bytes.__basicsize__ - 1,  # which counts the closing zero
    )


def _let_collector_read(collector: ctypes.PyDLL) -> None:
    """`LookupError` or `AttributeError` on an interpreter that it cannot read."""

    def finds_them() -> bool:
        ids, found = _Ids(_TRACE_CONTEXT.pack(1, 2, 3)), ctypes.create_string_buffer(24)
        _current.set(ids)
        collector.wavespan_python_find_trace(found)
        return found.raw == ids

    collector.wavespan_python_link(ctypes.byref(_measure()))
    if not contextvars.Context().run(finds_them):
        collector.wavespan_python_unlink()
        raise LookupError("its contexts have an unknown form")
    atexit.register(collector.wavespan_python_unlink)


def _store_in_context(span: trace.SpanContext) -> None:
    parent = span.span_id if span.trace_flags.sampled else 0
    ids = _TRACE_CONTEXT.pack(*divmod(span.trace_id, 1 << 64), parent)
    _current.set(_Ids(ids if span.is_valid else _TRACE_CONTEXT.size))


def _follow(store: Callable[[trace.SpanContext], None]) -> None:
    # Libraries import `attach` and `detach` by name, so the object behind them is the one place.
    runtime: Any = context._RUNTIME_CONTEXT

    def update() -> None:
        store(trace.get_current_span().get_span_context())

    def followed(change: Callable[[object], object]) -> Callable[[object], object]:
        def change_and_update(argument: object) -> object:
            result = change(argument)
            update()
            return result

        return change_and_update

    runtime.attach, runtime.detach = followed(runtime.attach), followed(runtime.detach)
    update()


def link(collector: ctypes.PyDLL) -> None:
    """Only the first call does anything."""
    if not _once.acquire(blocking=False):
        return

    def store_in_thread(span: trace.SpanContext) -> None:
        header = f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
        collector.wavespan_set_trace_context(header.encode() if span.is_valid else None)

    try:
        _let_collector_read(collector)
    except (LookupError, AttributeError) as error:
        warnings.warn(
            f"wavespan cannot follow asyncio tasks on this interpreter ({error}), so kernels get "
            "the span that was last made current on their thread. Upgrade wavespan.",
            RuntimeWarning,
            stacklevel=3,
        )
        _follow(store_in_thread)
    else:
        _follow(_store_in_context)
