"""Which receivers are reached without a proxy, over HTTP and gRPC alike."""

import contextlib
import ipaddress
import urllib.request
from urllib.parse import SplitResult


def is_direct(url: SplitResult) -> bool:
    """Whether the receiver is on this machine, or `no_proxy` has its name, port or range."""
    host = (url.hostname or "").rstrip(".")
    listed = urllib.request.getproxies().get("no", "").replace(",", " ").split()
    if "*" in listed or host.rpartition(".")[2] == "localhost":
        return True
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        if address.is_loopback or address.is_unspecified:
            return True
        for entry in listed:
            with contextlib.suppress(ValueError):
                if address in ipaddress.ip_network(entry, strict=False):
                    return True
    port = url.port or (443 if url.scheme == "https" else 80)
    own = f"[{host}]" if ":" in host else host
    names = [entry.lower().lstrip("*.") for entry in listed]
    return any(f".{form}".endswith(f".{name}") for name in names for form in (own, f"{own}:{port}"))
