"""PC samples as the profiles signal, which is still in development."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from google.protobuf.message import Message
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.profiles.v1development import profiles_pb2 as otlp

from wavespan.exporters.presentation.labels import choice_label
from wavespan.exporters.presentation.samples import call_stack, count_rows, sampled_at
from wavespan.schemas.arrow import column, take
from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.sampling import PcSample, StallReason
from wavespan.schemas.trace import ProcessTrace
from wavespan.schemas.wall_clock import WallClock

from .body import Body
from .policy import Policy
from .requests import ExportRequest
from .resources import resource, scope
from .syntax import Syntax, fitted

_Site = tuple[int, ...]  # kernel, location and stall reason


class _Dictionary:
    """A request's shared tables. Entry 0 of each is empty."""

    def __init__(self, message: otlp.ProfilesDictionary) -> None:
        self._message = message
        self._indices: dict[tuple[str, bytes | str], int] = {}
        self.bytes = 0
        self.string("")
        for table in ("mapping", "location", "function", "link", "attribute", "stack"):
            getattr(message, f"{table}_table").add()

    def _index(self, table: str, key: bytes | str, entry: object) -> int:
        if (table, key) not in self._indices:
            entries = getattr(self._message, f"{table}_table")
            self._indices[table, key] = len(entries)
            entries.append(entry)
            self.bytes += len(key) + 64  # with JSON's keys
        return self._indices[table, key]

    def string(self, text: str) -> int:
        return self._index("string", text, fitted(text))

    def entry(self, table: str, message: Message) -> int:
        return self._index(table, message.SerializeToString(), message)

    def frame(self, function: str, file: str = "", line: int = 0, address: int = 0) -> int:
        entry = otlp.Function(
            name_strindex=self.string(function), filename_strindex=self.string(file)
        )
        lines = [otlp.Line(function_index=self.entry("function", entry), line=line)]
        return self.entry("location", otlp.Location(address=address, lines=lines))


def _sample(catalogue: Catalogue, dictionary: _Dictionary, site: _Site, count: int) -> otlp.Sample:
    kernel, location = sampled_at(catalogue, *site[:2])
    frames = [
        dictionary.frame(frame.function or frame.place, frame.file, frame.line)
        for frame in call_stack(kernel, location)
    ]
    if location.instruction or location.offset >= 0:
        text = location.instruction or f"+{location.offset:#x}"
        frames.append(dictionary.frame(text, address=max(location.offset, 0)))
    stack = otlp.Stack(location_indices=reversed(frames))  # leaf first
    sample = otlp.Sample(stack_index=dictionary.entry("stack", stack), values=[count])
    if site[2]:
        reason = otlp.KeyValueAndUnit(
            key_strindex=dictionary.string("wavespan.stall_reason"),
            value=AnyValue(string_value=choice_label(StallReason, site[2])),
        )
        sample.attribute_indices.append(dictionary.entry("attribute", reason))
    dictionary.bytes += 64
    return sample


def _counted(process: ProcessTrace) -> Iterator[tuple[int, int, int, Counter[_Site]]]:
    """For each batch and agent: the agent, the first and last time, and the samples by site."""
    fields = ("kernel", "location", "stall_reason")
    for batch in process.batches(PcSample, ("start", "agent", *fields)):
        agents = column(batch, "agent")
        for agent in np.unique(agents).tolist():
            own = take(batch, agents == agent)
            times = column(own, "start")
            yield agent, int(times[0]), int(times[-1]), count_rows(own, fields)


def write_profiles(
    process: ProcessTrace, syntax: Syntax, policy: Policy, emit: Callable[[ExportRequest], None]
) -> None:
    """One profile in each request, since a request has one dictionary."""
    catalogue, clock = process.catalogue, WallClock(process.catalogue.clocks)
    for agent, first, last, counts in _counted(process):
        while counts:
            data = otlp.ProfilesData()
            dictionary = _Dictionary(data.dictionary)
            of_agent = data.resource_profiles.add(
                resource=resource(catalogue, agent, policy.command_line)
            )
            profile = of_agent.scope_profiles.add(scope=scope()).profiles.add(
                time_unix_nano=clock.unix(first), duration_nano=last - first + 1
            )
            profile.sample_type.type_strindex = dictionary.string("samples")
            profile.sample_type.unit_strindex = dictionary.string("count")
            while counts and dictionary.bytes < policy.request_bytes // 2:
                profile.samples.append(_sample(catalogue, dictionary, *counts.popitem()))
            profile.profile_id = hashlib.blake2b(data.SerializeToString(), digest_size=16).digest()
            emit(ExportRequest(Body([syntax.encode(data)]), 1))
