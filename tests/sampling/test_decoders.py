"""No runtime here has the stochastic method or a gfx12, so samples are built from their layouts."""

import random
import struct

import numpy as np
import pytest

from support.cli import run
from support.programs import program
from toolchain import ROOT
from wavespan.schemas.arrow import NUMPY_TYPES
from wavespan.schemas.fields import fields_of
from wavespan.schemas.records.sampling import InstructionType, PcSample, StallReason

ROW = np.dtype([(f.name, NUMPY_TYPES[f.scalar.name]) for f in fields_of(PcSample)], align=True)
PIPES = "misc export flat lds texture scalar matrix valu lds_direct branch"

# Fields as their highest and lowest bit; words in the order of their numbers.
GFX9 = {
    "id": {
        "wave": (3, 0),
        "simd": (5, 4),
        "pipe": (7, 6),
        "compute_unit": (11, 8),
        "shader_array": (12, 12),
        "shader_engine": (15, 13),
        "workgroup_slot": (19, 16),
        "vm": (23, 20),
        "hardware_queue": (26, 24),
        "microengine": (31, 30),
    },
    "type": 3,
    "types": "valu matrix scalar texture lds flat export message barrier branch_not_taken "
    "branch_taken jump other no_instruction",
    "stall": 7,
    "stalls": "no_instruction alu_dependency waitcnt internal_instruction barrier "
    "lost_arbitration pipe_stalled other",
    "arbiter": (0, 10, 18),  # the word, and its bits for issued and stalled pipes
    "pipes": "misc export flat lds texture scalar matrix valu",
}
GFX12 = {
    "id": {
        "wave": (4, 0),
        "hardware_queue": (8, 5),
        "compute_unit": (13, 10),
        "simd": (15, 14),
        "shader_array": (16, 16),
        "microengine": (17, 17),
        "shader_engine": (19, 18),
        "pipe": (21, 20),
        "workgroup_slot": (27, 23),
        "vm": (31, 28),
    },
    "type": 2,
    "types": "valu scalar texture lds lds_direct export message barrier branch_not_taken "
    "branch_taken jump other no_instruction dual_valu flat matrix",
    "stall": 6,
    "stalls": "no_instruction alu_dependency waitcnt lost_arbitration sleep barrier other "
    "internal_instruction",
    "arbiter": (1, 6, 14),
    "pipes": "branch export lds_direct lds texture scalar valu",
}
LAYOUTS = {"gfx90a": GFX9, "gfx942": GFX9, "gfx950": GFX9, "gfx1201": GFX12}


@pytest.fixture
def decode(tmp_path):
    decoder = program("decode_samples", ROOT / "native/collector/sampling/decoder.cpp")

    def decode(gfx, method, samples, status=0):
        (tmp_path / "in").write_bytes(b"".join(samples))
        run(decoder, gfx, method, tmp_path / "in", tmp_path / "out", status=status)
        rows = np.fromfile(tmp_path / "out", ROW).tolist() if status == 0 else []
        return [dict(zip(ROW.names, row, strict=True)) for row in rows]

    return decode


def sample(pc=0x1000, first=0, second=0, hardware_id=0, **row):
    row = {**dict.fromkeys(ROW.names, 0), **row}
    place = row["wave_in_group"] | row["chiplet"] << 8
    workgroup = [row[f"workgroup_{axis}"] for axis in "xyz"]
    words = *workgroup, place, hardware_id, first, second, 0
    return struct.pack("<QQ8IQQ", pc, row["exec_mask"], *words, row["start"], 0)


def random_sample(rng, layout, stochastic):
    sizes = {"start": 62, "exec_mask": 64, "wave_in_group": 6, "chiplet": 3}
    sizes |= {f"workgroup_{axis}": 32 for axis in "xyz"}
    sizes |= {name: high - low + 1 for name, (high, low) in layout["id"].items()}
    row = {name: rng.getrandbits(size) for name, size in sizes.items()}
    row["address"] = rng.getrandbits(46) * 4 + 4
    hardware_id = sum(row[name] << low for name, (_, low) in layout["id"].items())
    words = [rng.getrandbits(32), rng.getrandbits(32)]  # which mean nothing in a host trap's
    if stochastic:
        row |= {"method": 1, "issued": rng.getrandbits(1), "active_waves": rng.getrandbits(6)}
        kind, kind_name = rng.choice(list(enumerate(layout["types"].split())))
        stall, stall_name = rng.choice(list(enumerate(layout["stalls"].split())))
        if row["issued"]:
            row["instruction_type"] = InstructionType[kind_name.upper()]
        else:
            row["stall_reason"] = StallReason[stall_name.upper()]
        first = 1 | row["issued"] << 1 | kind << layout["type"] | stall << layout["stall"]
        words = [first, row["active_waves"]]
        word, *lowest_bits = layout["arbiter"]
        for name, low in zip(("arbiter_issued", "arbiter_stalled"), lowest_bits, strict=True):
            busy = [each for each in enumerate(layout["pipes"].split()) if rng.getrandbits(1)]
            words[word] |= sum(1 << low + bit for bit, _ in busy)
            row[name] = sum(1 << PIPES.split().index(pipe) for _, pipe in busy)
    return sample(row["address"], *words, hardware_id, **row), dict.fromkeys(ROW.names, 0) | row


@pytest.mark.parametrize("method", ["host_trap", "stochastic"])
@pytest.mark.parametrize("gfx", LAYOUTS)
def test_every_field(decode, gfx, method):
    rng = random.Random(1)
    made = [random_sample(rng, LAYOUTS[gfx], method == "stochastic") for _ in range(300)]
    assert decode(gfx, method, [raw for raw, _ in made]) == [row for _, row in made]


def test_what_differs_between_families(decode):
    samples = [sample(first=0b110), sample(pc=0, first=1), sample(first=1 | 1 << 26)]
    samples += [sample(first=1, second=1 << 31), sample(first=0b111)]
    rows = {gfx: decode(gfx, "stochastic", samples) for gfx in ("gfx942", "gfx950", "gfx1200")}
    assert {gfx: [row["address"] for row in rows[gfx]] for gfx in rows} == {
        "gfx942": [0, 0, 0, 0x1000, 0x1000],
        "gfx950": [0, 0, 0, 0xFF8, 0x1000],
        "gfx1200": [0, 0, 0x1000, 0x1000, 0x1000],
    }
    assert rows["gfx942"][-1]["instruction_type"] == InstructionType.DUAL_VALU


@pytest.mark.parametrize("gfx", ["gfx908", "gfx1100", "gfx1250", ""])
def test_other_targets_are_not_guessed_at(decode, gfx):
    decode(gfx, "host_trap", [], status=3)
