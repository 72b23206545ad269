"""Samples of the GPU's program counters."""

from dataclasses import dataclass

from ..fields import U8, U16, U32, U64, Category, Choice, Event, Time


class SamplingMethod(Choice):
    """How a sample was taken."""

    HOST_TRAP = 0
    STOCHASTIC = 1


class InstructionType(Choice):
    """What a stochastic sample's wave issued."""

    UNKNOWN = 0
    VALU = 1
    MATRIX = 2
    SCALAR = 3
    TEXTURE = 4
    LDS = 5
    LDS_DIRECT = 6
    FLAT = 7
    EXPORT = 8
    MESSAGE = 9
    BARRIER = 10
    BRANCH_NOT_TAKEN = 11
    BRANCH_TAKEN = 12
    JUMP = 13
    OTHER = 14
    NO_INSTRUCTION = 15
    DUAL_VALU = 16


class StallReason(Choice):
    """Why a stochastic sample's wave did not issue."""

    NONE = 0
    NO_INSTRUCTION = 1
    ALU_DEPENDENCY = 2
    WAITCNT = 3
    INTERNAL_INSTRUCTION = 4
    BARRIER = 5
    LOST_ARBITRATION = 6
    PIPE_STALLED = 7
    OTHER = 8
    SLEEP = 9


@dataclass(slots=True, eq=False, repr=False)
class PcSample(Event):
    """Where one wave was. Invalid samples are not stored, but counted as a loss."""

    KIND = 56
    CATEGORY = Category.called("pc_sample")
    NAMED_BY = "kernel"
    TRACK = None

    start: Time = 0
    dispatch: U64 = 0  # 0 if unmatched
    address: U64 = 0  # ELF address in the code object
    exec_mask: U64 = 0
    code_object: U32 = 0
    location: U32 = 0  # a stage fills it from `code_object` and `address` when 0
    kernel: U32 = 0
    agent: U32 = 0
    queue: U32 = 0
    workgroup_x: U32 = 0
    workgroup_y: U32 = 0
    workgroup_z: U32 = 0
    arbiter_issued: U16 = 0  # a bit per pipe
    arbiter_stalled: U16 = 0
    wave_in_group: U8 = 0
    chiplet: U8 = 0
    shader_engine: U8 = 0
    shader_array: U8 = 0
    compute_unit: U8 = 0  # the workgroup processor, on gfx12
    simd: U8 = 0
    wave: U8 = 0
    pipe: U8 = 0
    workgroup_slot: U8 = 0
    vm: U8 = 0
    hardware_queue: U8 = 0
    microengine: U8 = 0
    method: SamplingMethod = SamplingMethod.HOST_TRAP
    issued: U8 = 0  # this and the rest are for stochastic samples only
    instruction_type: InstructionType = InstructionType.UNKNOWN
    stall_reason: StallReason = StallReason.NONE  # `none` if it issued
    active_waves: U8 = 0
