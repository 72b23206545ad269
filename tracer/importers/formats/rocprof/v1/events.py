"""The JSON trace, in Chrome's format. Its pids are tracks, which metadata events name."""

import re

from wavespan.importers.builder import trace_of
from wavespan.importers.formats.rocprof.v1.records import TRACKS, TrackRecords
from wavespan.importers.readers.faults import Faults
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.readers.json_stream import JsonStream, object_start, walk
from wavespan.importers.readers.values import Fields, fields, integer, scaled, text
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_SIGNATURE = re.compile(r'"BeginNs"\s*:|"name"\s*:\s*"CPU H\w\w API"')


def recognises(file: InputFile, head: bytes) -> bool:
    """By the names of its tracks and times."""
    start = object_start(head)
    return '"traceEvents"' in start and bool(_SIGNATURE.search(start))


def read(file: InputFile, spill: Spill) -> Trace:
    """Read the file as one process."""
    faults, tracks = Faults(file.path), dict(TRACKS)
    records = TrackRecords(spill, faults)

    def add_event(event: Fields) -> None:
        arguments = fields(event.get("args"))
        if event.get("name") == "process_name":
            tracks[integer(event["pid"])] = text(arguments["name"])
        elif event.get("ph") == "X":
            row = {"Name": event.get("name"), "tid": event.get("tid"), **arguments}
            if "BeginNs" not in row:  # `ts` and `dur` are rounded to whole microseconds
                row["BeginNs"] = scaled(event["ts"], 3)
                row["EndNs"] = row["BeginNs"] + scaled(event["dur"], 3)
            records.add(tracks.get(integer(event["pid"]), "GPU"), row)

    def visit(stream: JsonStream) -> None:
        for key in stream.members():
            if key == "traceEvents":
                for number, event in enumerate(stream.values(), 1):
                    with records.at(f"event {number}"):
                        add_event(event)

    return trace_of(file, [records.process], walk(file, visit, faults))
