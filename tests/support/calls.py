"""Drive tests/collector/calls/programs/hip_orders.cpp, and look at calls in each output."""

import json
from functools import cached_property

from debian import LIBRARIES, Packages, Unavailable
from parts import debian_part
from support.cli import wavespan
from support.missing import missing
from support.otlp import spans_of
from support.programs import code_object
from support.puppet import Puppet
from support.records import records
from support.trace_processor import open_trace
from wavespan.pipeline import gather
from wavespan.schemas.records.host import Call

# The only name that HIP 6.0 exports it by.
_MANGLED_LAUNCH = (
    "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjm"
    "P12ihipStream_tPPvS4_P11ihipEvent_tS6_j"
)


def old_roctx():
    """The real libroctx64. It needs so little of the C library that it runs on every release."""
    packages = Packages("experimental", ("libroctx64-4",), without=("libc6",))
    try:
        return debian_part("roctx", packages) / LIBRARIES / "libroctx64.so.4"
    except Unavailable as reason:
        return missing(f"libroctx64 cannot be fetched: {reason}")


def hip_program(gpu, *flags, **variables):
    """Start the program under `record`, on one GPU: HIP compiles its own kernels for each."""
    renamed = [f"-DhipExtModuleLaunchKernel={_MANGLED_LAUNCH}"] if gpu.release == "6.0.2" else []
    program = gpu.program("hip_orders", flags=renamed)
    command = gpu.record_command(program, code_object(), flags=["-q", *flags])
    return Puppet(gpu.start(*command, VGPU_GPUS=1, **variables))


class Outputs:
    """A finished capture, as its records and through each verb."""

    def __init__(self, capture):
        self.capture = capture
        self.trace = gather([capture])

    def rows(self, kind):
        return sorted(records(self.trace, kind), key=lambda row: row.start)

    def calls(self, name=None, api=None):
        return [c for c in self.rows(Call) if name in (None, c.name) and api in (None, c.api)]

    @cached_property
    def summary(self):
        return json.loads(wavespan("summary", self.capture, "--json").stdout)

    @cached_property
    def perfetto(self):
        return self.perfetto_with()

    def perfetto_with(self, *flags):
        path = self.capture.with_name(f"{self.capture.name}{len(flags)}.pftrace")
        wavespan("convert", self.capture, "-o", path, *flags)
        return open_trace(path)

    def arrows(self):
        """Each of Perfetto's arrows: the slice that it leaves, and the one that it ends on."""
        return self.perfetto.query(
            "select a.id as call_id, a.name as call, b.id, b.name, b.category from flow"
            " join slice a on a.id = slice_out join slice b on b.id = slice_in"
        )

    def spans(self, category):
        return [span for span in self._spans if span["wavespan.category"] == category]

    @cached_property
    def _spans(self):
        path = self.capture.with_suffix(".jsonl")
        wavespan("convert", self.capture, "-o", path)
        lines = path.read_bytes().splitlines()
        return spans_of(line for line in lines if b'"resourceSpans"' in line[:40])
