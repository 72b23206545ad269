"""Kernel names as the profilers write them."""

import re

from wavespan.schemas.records.identity import Kernel

_DESCRIPTOR_SUFFIX = re.compile(r"(\.kd| \[clone \.kd\]| \(\.kd\))$")


def without_kd(name: str) -> str:
    """The name without the suffix of its kernel descriptor, in any of its spellings."""
    return _DESCRIPTOR_SUFFIX.sub("", name)


def kernel_named(name: str, vgprs: int = 0, agprs: int = 0, sgprs: int = 0) -> Kernel:
    """The kernel for an input that has one name for it, which may or may not be mangled."""
    name = without_kd(name)
    symbol, name = (name, "") if name.startswith("_Z") else ("", name)
    return Kernel(vgprs=vgprs, agprs=agprs, sgprs=sgprs, symbol=symbol, name=name)
