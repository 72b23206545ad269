"""Protobuf's wire format, for what Python frames without the library."""

_ONE_BYTE = [bytes([value]) for value in range(0x80)]


def varint(value: int) -> bytes:
    """A number that is not negative, seven bits to a byte."""
    if value < 0x80:
        return _ONE_BYTE[value]
    if 1 << 14 <= value < 1 << 21:  # as most ids of threads and their tracks are
        return bytes((value & 0x7F | 0x80, value >> 7 & 0x7F | 0x80, value >> 14))
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)
