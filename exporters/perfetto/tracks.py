"""Declares tracks, and lanes for them."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from wavespan.schemas.arrow import Array

from .protos import (
    EXPLICIT,
    SIBLING_MERGE_BEHAVIOR_BY_SIBLING_MERGE_KEY,
    UNIT_SIZE_BYTES,
    packet,
    thread_packet,
)
from .sink import Write

_DENSE_KEYS = 1 << 16


def translate(keys: Array, value_of: Callable[[int], int]) -> Array:
    """A track, or another small number, for each key. `value_of` is asked once for each."""
    lowest, highest = int(keys[keys.argmin()]), int(keys[keys.argmax()])
    if lowest == highest:
        return np.full(len(keys), value_of(lowest), np.uint32)
    if highest - lowest >= _DENSE_KEYS:
        distinct, places = np.unique(keys, return_inverse=True)
        return np.array([value_of(key) for key in distinct.tolist()], np.uint32).take(places)
    places = (keys - keys.dtype.type(lowest)).astype(np.intp)
    values = np.zeros(highest - lowest + 1, np.uint32)
    used = np.flatnonzero(np.bincount(places))
    values[used] = [value_of(lowest + place) for place in used.tolist()]
    return np.asarray(values.take(places))


def translate_pairs(first: Array, second: Array, value_of: Callable[[int, int], int]) -> Array:
    """As `translate`, for keys of two ids."""
    base = int(second.max()) + 1
    if base == 1:
        return translate(first, lambda key: value_of(key, 0))
    keys = first.astype(np.uint64) * np.uint64(base) + second
    return translate(keys, lambda key: value_of(*divmod(key, base)))


class ShownTracks:
    """The tracks that one file has."""

    def __init__(self, tree: "TrackTree", write: Write) -> None:
        self._tree, self._write = tree, write
        self._uuids = {0}

    def __contains__(self, track: object) -> bool:
        return track in self._uuids or track not in self._tree.waiting

    def show(self, tracks: Iterable[int]) -> None:
        """Declare those that it lacks, each after its parent."""
        for track in tracks:
            if track not in self._uuids and (waiting := self._tree.waiting.get(track)):
                self._uuids.add(track)
                self.show([waiting[0]])
                self._write(waiting[1])

    def add_lane(self, track: int, lane: int) -> None:
        """Declare a lane, which the UI shows as further rows of its track."""
        self._write(packet(track_descriptor={"uuid": lane, **self._tree.lane_fields(track)}))


class TrackTree:
    """All tracks of one trace. Descriptors are on no sequence: a thread's would taint it.

    A lone file gets them all. Of several, each gets the processes and what it asks for.
    """

    def __init__(self, writes: Sequence[Write]) -> None:
        self.shown = [ShownTracks(self, write) for write in writes]
        self.waiting: dict[int, tuple[int, bytes]] = {}  # each one's parent and packet
        self._writes = writes
        self._unwritten = bytearray()  # for all files; a write costs as much as a descriptor
        self._uuids = itertools.count(2, 2)  # the encoder gives lanes the odd ones
        self._lane_fields: dict[int, dict[str, Any]] = {}
        self._children: dict[tuple[int, object], int] = {}

    def _add(self, uuid: int, parent: int, descriptor: bytes, everywhere: bool) -> int:
        if everywhere or len(self._writes) == 1:
            self._unwritten += descriptor
        else:
            self.waiting[uuid] = parent, descriptor
        return uuid

    def flush(self) -> None:
        """Write what all files get. This must precede anything that refers to a new track."""
        if descriptors := bytes(self._unwritten):
            self._unwritten.clear()
            for write in self._writes:
                write(descriptors)

    def declare(self, **fields: Any) -> int:
        """Add a track with these `TrackDescriptor` fields, and return its uuid."""
        uuid, parent = next(self._uuids), fields.get("parent_uuid", 0)
        descriptor = packet(track_descriptor={"uuid": uuid, **fields})
        return self._add(uuid, parent, descriptor, "process" in fields)

    def thread(self, pid: int, tid: int, name: str) -> int:
        """Add a thread."""
        uuid = next(self._uuids)
        return self._add(uuid, 0, thread_packet(uuid, pid, tid, name), False)

    def lane_fields(self, track: int) -> dict[str, Any]:
        """Perfetto gives a thread one track only, so its lanes are a child of that."""
        return self._lane_fields.get(track) or _merging(track, "Overlapping", 0, track)

    def child(self, parent: int, name: str, rank: int, key: object = None, **fields: Any) -> int:
        """The track known as `key`, or else as `name`, under `parent` (0 is the top)."""
        place = (parent, name if key is None else key)
        if place not in self._children:
            merging = _merging(parent, name, rank, len(self._children) * 2 + 1)
            uuid = self._children[place] = self.declare(
                child_ordering=EXPLICIT, **merging, **fields
            )
            self._lane_fields[uuid] = merging
        return self._children[place]

    def counter(self, parent: int, name: str, rank: int, unit: str, about: str = "") -> int:
        """The counter track with this name under `parent`."""
        if (parent, name) not in self._children:
            self._children[parent, name] = self.declare(
                parent_uuid=parent,
                name=name,
                sibling_order_rank=rank,
                counter={"unit": UNIT_SIZE_BYTES} if unit == "bytes" else {"unit_name": unit},
                **({"description": about} if about else {}),
            )
        return self._children[parent, name]

    def name_of(self, child: int) -> str:
        """The name that was given to `child`."""
        return str(self._lane_fields[child]["name"])

    def rank_of(self, child: int) -> int:
        """The rank that was given to `child`."""
        return int(self._lane_fields[child]["sibling_order_rank"])

    def aside(self, track: int) -> int:
        """A lane of `track` that the encoder puts no slices on."""
        if (track, None) not in self._children:
            self._children[track, None] = self.declare(**self.lane_fields(track))
        return self._children[track, None]


def _merging(parent: int, name: str, rank: int, merge_key: int) -> dict[str, Any]:
    return {
        **({"parent_uuid": parent} if parent else {}),
        "name": name,
        "sibling_order_rank": rank,
        "sibling_merge_behavior": SIBLING_MERGE_BEHAVIOR_BY_SIBLING_MERGE_KEY,
        "sibling_merge_key": str(merge_key),
    }
