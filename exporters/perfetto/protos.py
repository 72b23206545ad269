"""Perfetto's messages."""

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

__all__ = ["packet", "pb"]


def packet(**fields: object) -> bytes:
    """One packet, framed as it stands in a trace file."""
    framed: bytes = pb.Trace(packet=[pb.TracePacket(**fields)]).SerializeToString()
    return framed
