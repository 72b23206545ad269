"""What the calls behind a communication kernel asked for. Grouped calls share their kernels."""

import enum
import functools
import re
from collections.abc import Iterator

import numpy as np

from wavespan.schemas.arrow import Array
from wavespan.schemas.records.host import Collective
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.streams.lookup import by_id
from wavespan.schemas.streams.masks import is_all, is_any
from wavespan.schemas.trace import ProcessTrace


class Exchange(enum.IntEnum):
    """A collective's operation. A name stands for the first whose letters it has."""

    UNKNOWN = 0
    ALL_REDUCE = enum.auto()
    ALL_GATHER = enum.auto()
    REDUCE_SCATTER = enum.auto()
    ALL_TO_ALLV = enum.auto()
    ALL_TO_ALL = enum.auto()
    BARRIER = enum.auto()
    BROADCAST = enum.auto()
    REDUCE = enum.auto()
    GATHER = enum.auto()
    SCATTER = enum.auto()
    SEND_RECV = enum.auto()  # a group of sends and receives
    SEND = enum.auto()
    RECV = enum.auto()
    GROUP = enum.auto()  # of other unlike calls


WAIT_FOR_ALL = [
    *(Exchange.ALL_REDUCE, Exchange.ALL_GATHER, Exchange.REDUCE_SCATTER),
    *(Exchange.ALL_TO_ALL, Exchange.BARRIER),
]
"""No rank's kernel of these can end before every other rank's has begun."""


def _flags(*operations: Exchange) -> Array:
    """For each operation, whether it is one of these."""
    return np.array([each in operations for each in Exchange])


_WAITS = _flags(*WAIT_FOR_ALL)
_ONCE_PER_PEER = _flags(
    *(Exchange.ALL_GATHER, Exchange.REDUCE_SCATTER, Exchange.ALL_TO_ALL),
    *(Exchange.GATHER, Exchange.SCATTER),
)
_POINT_TO_POINT = _flags(Exchange.SEND, Exchange.RECV)
_ONCE = _flags(Exchange.BROADCAST, Exchange.REDUCE) | _POINT_TO_POINT
# Of the part that is for other ranks. The size of an `ALL_TO_ALLV` is the sum of its parts.
_TIMES_REMOTE = 2 * _flags(Exchange.ALL_REDUCE) + _flags(Exchange.ALL_TO_ALLV)
SHAPE = ("operation", "count", "bytes", "data_type", "ranks")
_READ = ("name", "correlation", "collective", "communicator", "sequence", "rank", "peer")
_SUMS = ("calls", "unlike", "others", "all_bytes", "sent", "received")


@functools.lru_cache(maxsize=1 << 12)  # ranks share their names
def exchange_named(function: str) -> Exchange:
    """The operation of an RCCL function, or of a kernel that is named after one."""
    letters = re.sub("[^a-z]", "", function.lower()).replace("crossdevicereduce", "allreduce")
    known = (each for each in Exchange if Exchange.UNKNOWN < each < Exchange.GROUP)
    named = (each for each in known if each.name.replace("_", "").lower() in letters)
    return next(named, Exchange.UNKNOWN)


def _bus_bytes(calls: Columns) -> Array:
    """What crosses a rank's link, as rccl-tests reckons it. 0 if unknown."""
    operations, peers = calls["operation"], np.maximum(calls["ranks"] - 1, 0)
    remote = peers / (peers + 1)
    to_itself = _POINT_TO_POINT[operations] & (calls["peer"] == calls["rank"])
    factors = _ONCE[operations] + _TIMES_REMOTE[operations] * remote
    factors += _ONCE_PER_PEER[operations] * peers  # the size is one rank's part
    return np.asarray(calls["bytes"] * factors * ~(to_itself & (calls["rank"] >= 0)))


def collective_calls(
    process: ProcessTrace, kind: type[Collective] = Collective, *more: str
) -> Iterator[tuple[Array, Columns]]:
    """Batches of calls with their `operation`, and the ids that their kernels would have."""
    if kind not in process.events:
        return
    names = (*_READ, *SHAPE[1:], *more)
    operations = by_id(process.catalogue.names, lambda name: exchange_named(name.text))
    for batch in process.columns(kind, names):
        calls = {name: batch[name].astype(np.int64) for name in names}
        ids = np.where(calls["collective"] != 0, calls["collective"], calls["correlation"])
        calls["operation"] = operations[calls["name"]]
        if is_all(known := ids != 0):
            yield ids, calls
        elif is_any(known):
            yield ids[known], {name: values[known] for name, values in calls.items()}


class CollectiveCalls:
    """A process's collectives, by the id that their kernels have as `collective`."""

    def __init__(self, process: ProcessTrace) -> None:
        kept, count = (*SHAPE, "communicator", "sequence"), 0

        def rows() -> Iterator[tuple[Array, Columns]]:
            nonlocal count
            for ids, calls in collective_calls(process):
                count += len(ids)
                own = {"bus_bytes": _bus_bytes(calls), "kernels": np.zeros(len(ids), np.int64)}
                yield ids, {name: calls[name] for name in kept} | own

        self._table = KeyedTable(rows())
        self._groups = self._summed(process) if count > self._table.rows else None

    def _summed(self, process: ProcessTrace) -> KeyedTable:
        """Only needed where some calls share their id."""
        sums = KeyedTable(
            (ids, {name: np.zeros(len(ids)) for name in _SUMS})
            for ids, _ in collective_calls(process)
        )
        for ids, calls in collective_calls(process):
            _, first = self._table.lookup(ids)
            bus, receives = _bus_bytes(calls), calls["operation"] == Exchange.RECV
            for name, values in {
                "calls": np.ones(len(ids)),
                "unlike": np.any([calls[name] != first[name] for name in SHAPE], axis=0),
                "others": ~_POINT_TO_POINT[calls["operation"]],
                "all_bytes": calls["bytes"],
                "sent": bus * ~receives,
                "received": bus * receives,
            }.items():
                sums.add(ids, name, values.astype(np.float64))
        return sums

    def behind(self, ids: Array) -> Columns:
        """For each of a run of kernels: `SHAPE`, `communicator`, `sequence` and more, or zeros.

        `known` says whether it has calls, and `waits` whether the first waits for all ranks. Only
        the first kernel that is asked for has their number as `calls`, and their `bus_bytes`.
        Unlike calls count as one, which has all their bytes.
        """
        if not self._table:
            names = (*SHAPE, "communicator", "sequence", "calls", "bus_bytes")
            facts: dict[str, Array] = dict.fromkeys(names, np.zeros(len(ids), np.int64))
            return facts | dict.fromkeys(("known", "waits"), np.zeros(len(ids), bool))
        known, facts = self._table.lookup(ids)
        first = self._table.count(ids, "kernels") == 1
        facts |= {"known": known, "waits": _WAITS[facts["operation"]]}
        if not self._groups:
            bus_bytes = np.maximum(facts["bus_bytes"], 0) * first
            return facts | {"calls": first.astype(np.int64), "bus_bytes": bus_bytes}
        _, sums = self._groups.lookup(ids)
        unlike = sums["unlike"] > 0
        mixed = np.where(sums["others"] > 0, Exchange.GROUP, Exchange.SEND_RECV)
        return facts | {
            "operation": np.where(unlike, mixed, facts["operation"]),
            "count": facts["count"] * ~unlike,
            "data_type": facts["data_type"] * ~unlike,
            "bytes": np.where(unlike, sums["all_bytes"].astype(np.int64), facts["bytes"]),
            "calls": np.where(unlike, 1, sums["calls"].astype(np.int64)) * first,
            "bus_bytes": np.maximum(sums["sent"], sums["received"]) * first,  # links are duplex
        }
