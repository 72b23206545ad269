"""How many of a kernel's waves fit on a SIMD, by the rules of LLVM's AMDGPU back end."""

import functools
import re
from typing import NamedTuple

from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.identity import Agent

_KIB = 1024
# A workgroup's waves share four SIMDs and their LDS. Those are a compute unit, or on RDNA a
# workgroup processor, which is two compute units.
_SIMDS = 4
_SGPRS = 800  # of a SIMD before RDNA, where every wave has its own


class Architecture(NamedTuple):
    """RDNA's figures are for what HIP compiles by default: waves of 32, in WGP mode."""

    targets: str  # a regular expression
    wave_size: int
    wave_slots: int  # of a SIMD
    vgprs: int  # of a SIMD, for each lane
    vgpr_granule: int
    lds: int  # bytes, of the four SIMDs
    lds_granule: int
    barriers: int  # a workgroup of several waves needs one
    one_file: bool = False  # whether accumulation registers come out of `vgprs`


_ARCHITECTURES = (
    Architecture("gfx90[0-9c]", 64, 10, 256, 4, 64 * _KIB, 512, 16),
    Architecture("gfx90a|gfx94[0-2]", 64, 8, 512, 8, 64 * _KIB, 512, 16, one_file=True),
    Architecture("gfx950", 64, 8, 512, 8, 160 * _KIB, 1280, 16, one_file=True),
    Architecture("gfx101[0-3]", 32, 20, 1024, 8, 128 * _KIB, 512, 32),
    Architecture("gfx103[0-6]|gfx110[23]|gfx115[023]", 32, 16, 1024, 16, 128 * _KIB, 512, 32),
    Architecture("gfx110[01]|gfx1151|gfx120[01]", 32, 16, 1536, 24, 128 * _KIB, 512, 32),
)


class GpuModel(NamedTuple):
    """What the input says of a GPU. Empty and 0 stand for unknown."""

    gfx: str = ""
    compute_units: int = 0
    product: str = ""

    @property
    def agent(self) -> Agent:
        """As much of one as the counters' formulas need."""
        return Agent(gfx=self.gfx, compute_units=self.compute_units)


def model_of(catalogue: Catalogue, agent: int) -> GpuModel:
    """On RDNA, HIP counts workgroup processors, and PyTorch passes that number on."""
    gpu = catalogue.agents.get(agent, Agent())
    halved = catalogue.process.source == "pytorch" and gpu.wave_size == 32 and "AMD" in gpu.product
    units = gpu.compute_units * (2 if halved else 1)
    return GpuModel(gpu.gfx.partition(":")[0], units, gpu.product)


@functools.lru_cache(maxsize=64)
def architecture_of(gfx: str) -> Architecture | None:
    """None for a target that we do not know."""
    return next((each for each in _ARCHITECTURES if re.fullmatch(each.targets, gfx)), None)


class Needs(NamedTuple):
    """What a launch takes."""

    vgprs: int
    agprs: int
    sgprs: int
    lds: int  # bytes per workgroup
    work_items: int  # per workgroup


def _granules(amount: int, granule: int) -> int:
    return -(-amount // granule)


def occupancy(chip: Architecture, needs: Needs) -> tuple[int, str] | None:
    """The most waves on a SIMD, and what keeps more away. None if no workgroup could run."""
    waves = _granules(needs.work_items, chip.wave_size)
    vgprs = needs.vgprs + needs.agprs if chip.one_file else max(needs.vgprs, needs.agprs)
    by_vgprs = chip.vgprs // chip.vgpr_granule // _granules(vgprs, chip.vgpr_granule)
    by_slots = chip.wave_slots * _SIMDS // waves
    workgroups = {"workgroup": min(by_slots, chip.barriers) if waves > 1 else by_slots}
    workgroups["vgprs"] = by_vgprs * _SIMDS // waves
    if needs.lds:
        workgroups["lds"] = chip.lds // chip.lds_granule // _granules(needs.lds, chip.lds_granule)
    if needs.sgprs and chip.wave_size == 64:
        workgroups["sgprs"] = _SGPRS // needs.sgprs * _SIMDS // waves
    limit = min(workgroups, key=workgroups.__getitem__)
    most = _granules(workgroups[limit] * waves, _SIMDS)
    return (most, "nothing" if most == chip.wave_slots else limit) if most else None
