"""A process's dispatches, counted by kernel and launch shape in a table of bounded size."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wavespan.analysis.durations import Sums
from wavespan.analysis.occupancy import GpuModel, model_of
from wavespan.schemas.arrow import Array
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.streams.lookup import by_id
from wavespan.schemas.streams.spill import Columns

MOST_SHAPES = 256  # of one kernel
_MOST_LAUNCHES = 20_000  # beyond which a process keeps only the first shape of each kernel

Sizes = tuple[int, int, int]
_GRID, _WORKGROUP = ([f"{name}_{axis}" for axis in "xyz"] for name in ("grid", "workgroup"))
_SIZES = (*_GRID, *_WORKGROUP, "lds", "scratch")
# Odd, and without a pattern: powers of 2**64 divided by the golden ratio.
_FACTORS = np.array([pow(0x9E3779B97F4A7C15, n, 1 << 64) for n in range(1, 14)], np.uint64)
_CELL_BITS = 16
_UNDERFILLED = (None, False, True)
# The columns of a table of launches, in which `_SIZES` come between these.
_KERNEL, _MODEL, _IN_COLLECTIVE, _FILLS, _FORM = 0, 1, 2, 11, 12
_REST, _UNSHAPED, _SHAPED = range(3)  # forms


class Launch(NamedTuple):
    """What the dispatches of one slot have in common. None stands for unknown, or for various."""

    kernel: int
    model: GpuModel
    in_collective: bool
    underfilled: bool | None  # whether they have fewer workgroups than there are compute units
    grid: Sizes | None = None  # in work-items
    workgroup: Sizes | None = None
    lds: int | None = None
    scratch: int | None = None

    @property
    def is_rest(self) -> bool:
        """Whether it stands for the shapes that found no room."""
        return self.lds is None

    @property
    def workgroups(self) -> int | None:
        """How many each dispatch has."""
        if not (self.grid and self.workgroup):
            return None
        return math.prod(-(-a // b) for a, b in zip(self.grid, self.workgroup, strict=True))


def _hashes(columns: Sequence[Array]) -> Array:
    """64 bits for each row. Two of 20,000 different rows share theirs once in 10**11 runs."""
    hashes, term = np.zeros(len(columns[0]), np.uint64), np.empty(len(columns[0]), np.uint64)
    for values, factor in zip(columns, _FACTORS, strict=False):
        hashes += np.multiply(values, factor, out=term, dtype=np.uint64)
    return hashes


def _representatives(hashes: Array) -> tuple[Array, Array]:
    """One row for each distinct hash, and the one of those that stands for each row.

    This is a few times quicker than sorting them all.
    """
    cells, rows = (hashes >> np.uint64(64 - _CELL_BITS)).view(np.int64), np.arange(len(hashes))
    table = np.empty(1 << _CELL_BITS, np.intp)
    table[cells] = rows
    standing = table.take(cells)
    if len(crowded := np.flatnonzero(hashes.take(standing) != hashes)):
        _, firsts, which = np.unique(hashes[crowded], return_index=True, return_inverse=True)
        standing[crowded] = crowded[firsts][which]
    return np.flatnonzero(standing == rows), standing


class _Opening(NamedTuple):
    """The launches of a process's first batch, and the state in which they left `LaunchShapes`."""

    models: list[GpuModel]
    hashes: Array
    slots: Array
    table: Array
    by_hash: dict[int, int]
    shapes: Array


class LaunchShapes:
    """Gives each dispatch a slot, and sums the slots' calls and time."""

    def __init__(self, catalogue: Catalogue, before: "LaunchShapes | None" = None) -> None:
        """A job's ranks mostly open with the same launches as the rank `before` them."""
        self._opening: _Opening | None = before._opening if before else None
        models = {queue.id: model_of(catalogue, queue.agent) for queue in catalogue.queues.values()}
        self.models = list(dict.fromkeys(models.values())) or [GpuModel()]
        self._several = len(self.models) > 1  # or else nobody has to read the queues
        self.models += [GpuModel()]
        self._model_of_queue = by_id(models, self.models.index, np.uint32)
        self._model_of_queue[0] = len(self.models) - 1
        self.columns = ["kernel", "collective", *_SIZES, *["queue"] * self._several]
        self._table: Array = np.zeros((0, _FORM + 1), np.int64)  # by slot
        self.calls, self.untimed, self.ns = Sums(), Sums(), Sums()
        self._slots: dict[int, int] = {}  # by hash
        self._rests: dict[int, int] = {}
        self._shapes: Array = np.zeros(max(catalogue.kernels, default=0) + 1, np.int64)

    @property
    def kernels(self) -> Array:
        """By slot."""
        return self._table[:, _KERNEL]

    @property
    def in_collective(self) -> Array:
        """By slot."""
        return self._table[:, _IN_COLLECTIVE]

    def launch(self, slot: int) -> Launch:
        """What a slot stands for."""
        kernel, model, in_collective, *sizes, lds, scratch, fills, form = self._table[slot].tolist()
        common = Launch(kernel, self.models[model], bool(in_collective), _UNDERFILLED[fills])
        if form == _REST:
            return common
        shape = (tuple(sizes[:3]), tuple(sizes[3:])) if form == _SHAPED else (None, None)
        return Launch(*common[:4], *shape, lds, scratch)  # type: ignore[call-arg]

    def hashes(self, kernel_codes: Array, model_codes: Array) -> Array:
        """By slot, and equal in all processes whose kernels and `models` get equal codes."""
        table = self._table.copy()
        table[:, _KERNEL] = kernel_codes.take(table[:, _KERNEL])
        table[:, _MODEL] = model_codes.take(table[:, _MODEL])
        return np.asarray(table.view(np.uint64) @ _FACTORS)

    def add(self, batch: Columns, lengths: Array | None) -> Array:
        """Count a batch with `columns`, and return each row's slot. Untimed ones lack lengths."""
        models: Array = np.zeros(len(batch["kernel"]), np.uint32)
        if self._several:
            models = self._model_of_queue.take(batch["queue"])
        facts = [batch["kernel"], models, batch["collective"] > 0]
        facts += [batch[name] for name in _SIZES]
        hashes = _hashes(facts)
        rows, standing = _representatives(hashes)
        slots: Array = np.empty(len(hashes), np.int64)
        find = self._slots_of if len(self._table) else self._first_slots_of
        slots[rows] = find(hashes.take(rows), facts, rows)
        slots = slots.take(standing)
        self.calls.count(slots)
        if lengths is None:
            self.untimed.count(slots)
        else:
            self.ns.add(slots, lengths)
        return slots

    def _slots_of(self, hashes: Array, facts: list[Array], rows: Array) -> Array:
        """Of distinct launches, which have these hashes and these rows of the facts."""
        slots = np.array(list(map(self._slots.get, hashes.tolist(), itertools.repeat(-1))))
        if len(new := (slots < 0).nonzero()[0]):
            table, rows = np.empty((len(new), _FORM + 1), np.int64), rows[new]
            for place, values in enumerate(facts):
                table[:, place] = values.take(rows)
            slots[new] = self._admitted(table, hashes[new])
        return slots

    def _first_slots_of(self, hashes: Array, facts: list[Array], rows: Array) -> Array:
        known = self._opening
        fits = known and known.models == self.models and len(known.shapes) == len(self._shapes)
        if known and fits and known.hashes.tobytes() == hashes.tobytes():
            self._table, self._slots = known.table, known.by_hash.copy()
            self._shapes = known.shapes.copy()
            return known.slots
        slots = self._slots_of(hashes, facts, rows)
        if not self._rests:
            state = self._table, self._slots.copy(), self._shapes.copy()
            self._opening = _Opening(self.models, hashes, slots, *state)
        return slots

    def _with_room(self, kernels: Array) -> Array:
        """The rows that get a slot of their own, which they take in turn."""
        shapes = self._shapes
        most = MOST_SHAPES if len(self._table) < _MOST_LAUNCHES else 1
        rows = np.flatnonzero(shapes[kernels] < most)
        np.add.at(shapes, kernels[rows], 1)
        if len(self._table) + len(rows) <= _MOST_LAUNCHES and (shapes[kernels] <= most).all():
            return rows
        np.subtract.at(shapes, kernels[rows], 1)
        kept: list[int] = []
        for row, kernel in zip(rows.tolist(), kernels[rows].tolist(), strict=True):
            if shapes[kernel] < (most if len(self._table) + len(kept) < _MOST_LAUNCHES else 1):
                shapes[kernel] += 1
                kept.append(row)
        return np.array(kept, np.intp)

    def _append(self, rows: Array) -> range:
        self._table = np.concatenate((self._table, rows))
        return range(len(self._table) - len(rows), len(self._table))

    def _admitted(self, table: Array, hashes: Array) -> Array:
        """Slots for launches that have none: their own if there is room, or else a rest's."""
        grids, workgroups = table[:, 3:6], table[:, 6:9]
        units = np.array([model.compute_units for model in self.models])[table[:, _MODEL]]
        counts = np.ceil(grids / np.maximum(workgroups, 1)).prod(axis=1)
        shaped = table[:, 3:9].min(axis=1) > 0
        table[:, _FILLS] = (shaped & (units > 0)) * (1 + (counts < units))
        table[:, _FORM] = _UNSHAPED + shaped
        slots, own = np.full(len(table), -1), self._with_room(table[:, _KERNEL])
        taken = self._append(table[own])
        slots[own] = np.arange(taken.start, taken.stop)
        self._slots.update(zip(hashes[own].tolist(), taken, strict=True))
        if len(own) < len(table):
            slots[slots < 0] = self._rests_of(table[slots < 0])
        return slots

    def _rests_of(self, table: Array) -> Array:
        table[:, _IN_COLLECTIVE + 1 : _FILLS], table[:, _FORM] = 0, _REST
        places = table[:, _KERNEL] * len(self.models) + table[:, _MODEL]
        keys = (places * 2 + table[:, _IN_COLLECTIVE]) * len(_UNDERFILLED) + table[:, _FILLS]
        distinct, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        is_new = np.array([key not in self._rests for key in distinct.tolist()])
        taken = self._append(table[firsts[is_new]])
        self._rests.update(zip(distinct[is_new].tolist(), taken, strict=True))
        return np.array([self._rests[key] for key in distinct.tolist()], np.int64)[which]
