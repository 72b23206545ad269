"""PC samples, from the fields that rocprofiler-sdk gives them."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from wavespan.importers.amd.vocabulary import frames_of, instruction_type_of, stall_reason_of
from wavespan.importers.formats.rocprof.sdk.builder import SdkBuilder
from wavespan.importers.readers.column_batch import ColumnBatch
from wavespan.importers.readers.faults import Faults
from wavespan.importers.readers.record_block import ANY_64_BITS, RecordBlock, packed
from wavespan.importers.readers.values import Fields, text
from wavespan.schemas.arrow import Array, highest_of
from wavespan.schemas.records.identity import Location
from wavespan.schemas.records.sampling import InstructionType, PcSample, SamplingMethod, StallReason
from wavespan.schemas.streams.keyed_table import KeyedTable
from wavespan.schemas.streams.lookup import agent_of_queue

_PLAIN_FIELDS = {
    "dispatch": "dispatch_id",
    "address": "code_object_offset",
    "workgroup_x": "workgroup_id_x",
    "workgroup_y": "workgroup_id_y",
    "workgroup_z": "workgroup_id_z",
    "wave_in_group": "wave_in_group",
    "chiplet": "hw_id_chiplet",
    "shader_engine": "hw_id_shader_engine_id",
    "shader_array": "hw_id_shader_array_id",
    "compute_unit": "hw_id_cu_or_wgp_id",
    "simd": "hw_id_simd_id",
    "wave": "hw_id_wave_id",
    "pipe": "hw_id_pipe_id",
    "workgroup_slot": "hw_id_workgroup_id",
    "vm": "hw_id_vm_id",
    "hardware_queue": "hw_id_queue_id",
    "microengine": "hw_id_microengine_id",
    "active_waves": "wave_count",
}
_PIPES = (  # by their bits, lowest first
    *("misc", "exp", "flat", "lds", "vmem_tex", "scalar", "matrix", "valu"),
    *("lds_direct", "brmsg"),
)
_ARBITER_BITS = {
    "arbiter_issued": [f"arb_state_issue_{pipe}" for pipe in _PIPES],
    "arbiter_stalled": [f"arb_state_stall_{pipe}" for pipe in _PIPES],
}
ARBITER_FIELDS = tuple(itertools.chain(*_ARBITER_BITS.values()))
_FIELDS = (
    *_PLAIN_FIELDS.values(),
    *ARBITER_FIELDS,
    *("timestamp", "code_object_id", "exec_mask", "wave_issued", "inst_type", "stall_reason"),
)
_ROWS_AT_ONCE = 1 << 12


def _choices(values: list[Any], count: int, named: Callable[[str], int]) -> Array:
    """JSON has the enumerations' names, and rocpd their numbers, which are also ours."""
    keys = [each if type(each) is int and 0 <= each < count else text(each) for each in values]
    ours = {key: key if isinstance(key, int) else named(key) for key in set(keys)}
    return packed(list(map(ours.__getitem__, keys)))


class SdkSamples:
    """Adds a process's samples, given the `kernel` and `queue` of its dispatches by their ids."""

    def __init__(self, process: SdkBuilder, dispatches: KeyedTable) -> None:
        self._process = process
        self._dispatches = dispatches

    def add(
        self,
        block: RecordBlock[Any],
        paths: Mapping[str, str],
        code_of: Callable[[Any], tuple[Any, Any]],
    ) -> None:
        """`paths` has each field by rocpd's name. `code_of` gives instruction and comment."""
        sound, (starts,) = block.having(paths["timestamp"])
        if not (block := block.where(sound)):
            return
        batch = ColumnBatch({"start": starts})
        for ours, theirs in _PLAIN_FIELDS.items():
            batch[ours] = block.numbers(paths[theirs], highest_of(PcSample, ours))
        batch["exec_mask"] = block.numbers(paths["exec_mask"], ANY_64_BITS)
        batch["object_id"] = block.numbers(paths["code_object_id"])
        self._locate(batch, lambda row: code_of(block.records[row]))
        issued = block.numbers(paths["wave_issued"], missing=-1)
        if (stochastic := issued >= 0).any():
            self._add_stochastic_fields(batch, block, paths, stochastic, issued > 0)
        self._process.add_columns(PcSample, batch)

    def add_rows(self, rows: Iterable[Fields], faults: Faults) -> None:
        """Add samples that have rocpd's fields, with their `instruction` and `comment`."""
        blank, rest = dict.fromkeys((*_FIELDS, "instruction", "comment")), iter(rows)
        for first in itertools.count(0, _ROWS_AT_ONCE):
            some = [
                SimpleNamespace(**{**blank, **r}) for r in itertools.islice(rest, _ROWS_AT_ONCE)
            ]
            if not some:
                break
            block = RecordBlock(some, first + np.arange(len(some)), "gpu_pc_sample", faults)
            self.add(block, {key: key for key in _FIELDS}, lambda r: (r.instruction, r.comment))

    def _locate(self, batch: ColumnBatch, code_of: Callable[[int], tuple[Any, Any]]) -> None:
        """Add the location, the kernel, the queue and the agent."""
        process, code = self._process, ("object_id", "address")
        found, dispatches = self._dispatches.lookup(batch["dispatch"])
        holders = batch.map(lambda *at: process.code_at(*at)[1], *code)
        batch["kernel"] = np.where(found, dispatches.get("kernel", 0), holders)
        batch["queue"] = np.where(found, dispatches.get("queue", 0), 0)
        loaded_on = batch.map(lambda *at: process.code_at(*at)[0], *code)
        batch["agent"] = np.where(
            found, agent_of_queue(process.catalogue)[batch["queue"]], loaded_on
        )

        def location(row: int) -> int:
            kernel, code_object, address = key = tuple(
                int(batch[n][row]) for n in ("kernel", *code)
            )
            if known := process.id_of(Location, key):
                return known
            _, holder, offset = process.code_at(code_object, address)
            if (
                kernel != holder or offset >= 1 << 63
            ):  # such as in a function that the kernel called
                offset = -1
            instruction, comment = map(text, code_of(row))
            return process.intern(key, Location(0, kernel, offset, instruction, frames_of(comment)))

        batch["location"] = batch.first_rows("kernel", *code)
        batch.translate("location", location)

    @staticmethod
    def _add_stochastic_fields(
        batch: ColumnBatch,
        block: RecordBlock[Any],
        paths: Mapping[str, str],
        stochastic: Array,
        issued: Array,
    ) -> None:
        batch["method"] = np.where(stochastic, SamplingMethod.STOCHASTIC, PcSample().method)
        batch["issued"] = issued.astype(np.int64)
        for name, bits in _ARBITER_BITS.items():
            flags = np.array([block.numbers(paths[key]) != 0 for key in bits])
            batch[name] = stochastic * ((1 << np.arange(len(bits))) @ flags)
        kinds, reasons = block.values(paths["inst_type"]), block.values(paths["stall_reason"])
        kind = _choices(kinds, len(InstructionType), instruction_type_of)
        batch["instruction_type"] = stochastic * kind
        reason = _choices(reasons, len(StallReason), stall_reason_of)
        batch["stall_reason"] = (stochastic & ~issued) * reason
