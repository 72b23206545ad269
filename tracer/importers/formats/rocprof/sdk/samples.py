"""PC samples, from the fields that rocprofiler-sdk gives them."""

from wavespan.importers.amd.vocabulary import frames_of, instruction_type_of, stall_reason_of
from wavespan.importers.disk_map import DiskMap
from wavespan.importers.formats.rocprof.sdk.builder import SdkBuilder
from wavespan.importers.readers.values import Fields, integer, small, text
from wavespan.schemas.records.identity import Location
from wavespan.schemas.records.sampling import InstructionType, PcSample, SamplingMethod, StallReason

_PLAIN_FIELDS = {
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
# The bits of `arbiter_issued` and `arbiter_stalled`, lowest first.
_PIPES = (
    *("misc", "exp", "flat", "lds", "vmem_tex", "scalar", "matrix", "valu"),
    *("lds_direct", "brmsg"),
)


def _pipes(record: Fields, prefix: str) -> int:
    return sum(1 << bit for bit, pipe in enumerate(_PIPES) if record.get(prefix + pipe))


def _add_stochastic_fields(sample: PcSample, record: Fields) -> None:
    """JSON has the enumerations' names, and rocpd their numbers, which are also ours."""
    sample.method = SamplingMethod.STOCHASTIC
    sample.issued = int(bool(integer(record["wave_issued"])))
    sample.arbiter_issued = _pipes(record, "arb_state_issue_")
    sample.arbiter_stalled = _pipes(record, "arb_state_stall_")
    kind, reason = record.get("inst_type"), record.get("stall_reason")
    known = isinstance(kind, int) and 0 <= kind < len(InstructionType)
    sample.instruction_type = (
        InstructionType(small(kind)) if known else instruction_type_of(text(kind))
    )
    if not sample.issued:
        known = isinstance(reason, int) and 0 <= reason < len(StallReason)
        sample.stall_reason = StallReason(small(reason)) if known else stall_reason_of(text(reason))


class SdkSamples:
    """Adds a process's samples. Its dispatches must have been entered before."""

    def __init__(self, process: SdkBuilder) -> None:
        self._process = process
        self.dispatches = DiskMap()  # kernel and queue, by dispatch id

    def add(self, record: Fields) -> None:
        """Add a sample whose fields have rocpd's names."""
        process = self._process
        address, dispatch = (
            integer(record.get("code_object_offset")),
            integer(record.get("dispatch_id")),
        )
        agent, holder, offset = process.code_at(integer(record.get("code_object_id")), address)
        kernel, queue = self.dispatches.get(dispatch, (holder, 0))
        if kernel != holder:  # in a function that the kernel called
            offset = -1
        key = kernel, record.get("code_object_id"), address
        location = process.id_of(Location, key) or process.intern(
            key,
            Location(
                kernel=kernel,
                offset=offset if offset < 1 << 63 else -1,
                instruction=text(record.get("instruction")),
                frames=frames_of(text(record.get("comment"))),
            ),
        )
        sample = PcSample(
            start=integer(record["timestamp"]),
            dispatch=dispatch,
            address=address,
            exec_mask=integer(record.get("exec_mask")) % (1 << 64),
            location=location,
            kernel=kernel,
            agent=process.catalogue.queues[queue].agent if queue else agent,
            queue=queue,
        )
        for ours, theirs in _PLAIN_FIELDS.items():
            setattr(sample, ours, integer(record.get(theirs)))
        if record.get("wave_issued") is not None:
            _add_stochastic_fields(sample, record)
        process.append(sample)
