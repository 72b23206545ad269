"""A kernel's launch stack, as the call stack of its slice."""

import functools
import zlib

from wavespan.exporters.native import Fragments
from wavespan.exporters.presentation.host_frames import HostFrame
from wavespan.exporters.presentation.stacks import LaunchStacks

from .protos import LABEL_OPTIONAL, TRACK_EVENT, TYPE_UINT64, encoded, packet
from .sequence import PacketSequence

# Texts share no frames as call stacks do, so a process's later stacks get only their innermost.
_MOST_TEXT = 16 << 20  # characters
_INNERMOST = 3


def field_declaration() -> bytes:
    """A packet for Perfetto before 53, which would count `callstack_iid` as an error.

    Perfetto merges this into its own `TrackEvent`. An extension would show as an argument.
    """
    name = "callstack_iid"
    field = {
        "name": name,
        "number": TRACK_EVENT[name],
        "label": LABEL_OPTIONAL,
        "type": TYPE_UINT64,
    }
    message = {"name": "TrackEvent", "field": [field]}
    file = {"name": "wavespan.proto", "package": "perfetto.protos", "message_type": [message]}
    return packet(extension_descriptor={"extension_set": {"file": [file]}})


def _intern_frame(sequence: PacketSequence, frame: HostFrame) -> int:
    path = sequence.text("mapping_paths", frame.module.removeprefix("/") or "Python")
    source = {}
    if frame.file:
        source["source_path_iid"] = sequence.text("source_paths", frame.file)
    if frame.line:
        source["line_number"] = frame.line
    return sequence.intern(
        "frames",
        frame,
        function_name_id=sequence.text("function_names", frame.label),
        mapping_id=sequence.intern("mappings", path, path_string_ids=[path]),
        # Perfetto takes a function's frames for one unless their addresses differ.
        rel_pc=zlib.crc32(f"{frame.file}:{frame.line}".encode()),
        **source,
    )


def stack_fragments(sequence: PacketSequence, stacks: LaunchStacks) -> Fragments:
    """Fields of a `TrackEvent`, by stack id. UIs before 53 show only the argument's text."""

    text_of = functools.cache(HostFrame.__str__)
    frame_id = functools.cache(functools.partial(_intern_frame, sequence))
    room = _MOST_TEXT

    def encode(stack_id: int) -> bytes:
        nonlocal room
        frames = stacks[stack_id].frames
        if not frames:
            return b""
        ids = [*map(frame_id, frames)]
        iid = sequence.intern("callstacks", frames, frame_ids=ids)
        shown = frames if room > 0 else frames[-_INNERMOST:]
        text = "\n".join(map(text_of, reversed(shown))) + "\n…" * (len(shown) < len(frames))
        room -= len(text)
        return sequence.annotation("launch_stack", text) + encoded(TRACK_EVENT, callstack_iid=iid)

    return Fragments(encode)
