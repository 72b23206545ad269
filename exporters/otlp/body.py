"""A request's bytes, kept in pieces so that what the native encoder wrote is never copied."""

import itertools
from collections.abc import Iterable

Piece = bytes | memoryview


class Body:
    """Neighbouring `bytes` are joined, as each piece costs a system call. Views stay views."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.pieces: list[Piece] = []
        for kind, run in itertools.groupby(pieces, type):
            if kind is memoryview:
                self.pieces += run
            else:
                self.pieces.append(b"".join(run))
        self.size = sum(map(len, self.pieces))

    def __bytes__(self) -> bytes:
        return b"".join(self.pieces)
