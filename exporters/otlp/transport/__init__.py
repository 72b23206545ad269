"""One attempt at sending one request, over HTTP or gRPC."""

from ..destination import Destination
from .reply import Transport


def connect(destination: Destination) -> Transport:
    """A transport that several threads can use. It connects when it first sends."""
    if destination.protocol == "grpc":
        from .over_grpc import GrpcTransport

        return GrpcTransport(destination)
    from .over_http import HttpTransport

    return HttpTransport(destination)
