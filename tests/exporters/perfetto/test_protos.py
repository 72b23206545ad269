"""Our list of Perfetto's fields, against its own generated classes."""

import pytest
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as pb

from wavespan.exporters.perfetto import protos


def numbered_as(fields, descriptor):
    """`fields` with the numbers that Perfetto gives those names."""
    theirs = {name: descriptor.fields_by_name[name] for name in fields}
    return {
        name: (field.number, numbered_as(fields[name][1], field.message_type))
        if field.message_type
        else field.number
        for name, field in theirs.items()
    }


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (protos.TRACE, pb.Trace),
        (protos.TRACK_EVENT, pb.TrackEvent),
        (protos.PERF_SAMPLE, pb.PerfSample),
    ],
)
def test_fields_have_perfettos_numbers(fields, message):
    assert fields == numbered_as(fields, message.DESCRIPTOR)


def test_enumerations_have_perfettos_values():
    owners = pb, pb.TracePacket, pb.TrackDescriptor, pb.CounterDescriptor, pb.FieldDescriptorProto
    ours = {name: value for name, value in vars(protos).items() if type(value) is int}
    for name in [name for name in ours if not name.startswith("_")]:
        assert [ours[name]] == [getattr(each, name) for each in owners if hasattr(each, name)]


def test_each_type_of_value_is_encoded_as_the_library_does():
    values = [
        {"name_iid": 128, "uint_value": 2**64 - 1},
        {"int_value": -(2**63)},
        {"bool_value": False},
        {"double_value": -0.5},
    ]
    theirs = pb.TrackEvent(debug_annotations=values).SerializeToString()
    assert protos.encoded(protos.TRACK_EVENT, debug_annotations=values) == theirs
    track = {"uuid": 0, "name": "ü" * 9000, "process": {"pid": -1}, "counter": {}}
    theirs = pb.Trace(packet=[{"track_descriptor": track}]).SerializeToString()
    assert protos.packet(track_descriptor=track) == theirs
