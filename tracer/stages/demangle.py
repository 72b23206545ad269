"""Gives each kernel that has only a symbol its C++ name."""

import ctypes
import dataclasses
import functools
import re
import sys
from collections.abc import Callable

from wavespan.schemas.catalogue import Catalogue
from wavespan.schemas.records.identity import Kernel
from wavespan.schemas.streams.lookup import per_kernel_list
from wavespan.schemas.trace import ProcessTrace

# libstdc++ before 13 does not know HIP's 16-bit floats. Built-in types take no part in
# back-references, so others can stand in for them; no GPU has decimal floats.
_STAND_INS = {
    "DF16_": ("Dd", "decimal64", "_Float16"),
    "DF16b": ("De", "decimal128", "std::bfloat16_t"),
}
_TOKEN = re.compile(
    r"(?P<float>DF16[_b])|L[a-z]n?\d+E|[ST][0-9A-Z]*_|(?:Dv|A)\d+_|\d+E(?![a-z])|(?P<length>\d+)"
)
_PARENTHESIS = re.compile(r"(?P<address>(?:<|, )&)?\(|\)")


def _with_stand_ins(symbol: str) -> str:
    """The symbol with its 16-bit floats replaced, and identifiers that resemble them kept."""
    pieces, position = [], 0
    while token := _TOKEN.search(symbol, position):
        end = token.end() + int((token["length"] or "0")[:6])
        if token["float"]:
            pieces += [symbol[position : token.start()], _STAND_INS[token["float"]][0]]
        else:
            pieces.append(symbol[position:end])
        position = end
    return "".join(pieces) + symbol[position:]


def _with_bare_addresses(name: str) -> str:
    """The name with each template argument `&(f(int))` spelt `&f(int)`, as LLVM does."""
    kept: list[bool] = []  # for each open parenthesis

    def spelling(token: re.Match[str]) -> str:
        if token[0] == ")":
            return ")" if not kept or kept.pop() else ""
        kept.append(not token["address"])
        return token["address"] or "("

    return _PARENTHESIS.sub(spelling, name)


@functools.cache
def _cxa_demangle() -> Callable[[str], str | None]:
    try:
        function, free = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"], ctypes.CDLL(None).free
    except OSError:
        return lambda _symbol: None
    function.restype = ctypes.c_void_p
    free.argtypes = [ctypes.c_void_p]

    def call(symbol: str) -> str | None:
        address = function(symbol.encode(), None, None, None)
        name = ctypes.string_at(address).decode(errors="replace") if address else None
        free(address)
        return name

    return call


def demangle_with_libstdcxx(symbol: str) -> str | None:
    """What the system's C++ library makes of a symbol. It refuses those over 1,024 characters."""
    replaced = _with_stand_ins(symbol)
    name = _cxa_demangle()(replaced)
    if name and replaced != symbol:
        for _, stand_in, meant in _STAND_INS.values():
            name = re.sub(rf"\b{stand_in}\b", meant, name)
    return name and _with_bare_addresses(name)


if sys.version_info >= (3, 11):
    # LLVM's demangler, which AMD's profilers use too, so that our names equal theirs.
    from pycxxfilt import itanium_demangle as _demangle
else:
    _demangle = demangle_with_libstdcxx


@functools.lru_cache(maxsize=1 << 16)  # ranks share their kernels
def demangled(symbol: str) -> str:
    """The C++ name, or the symbol itself if it is not mangled."""
    if not (symbol.startswith("_Z") and symbol.isprintable()):
        return symbol
    try:
        return _demangle(symbol) or symbol
    except ValueError:
        return symbol


@per_kernel_list
def _named_kernels(catalogue: Catalogue) -> dict[int, Kernel]:
    return {
        kernel.id: dataclasses.replace(kernel, name=demangled(kernel.symbol))
        for kernel in catalogue.kernels.values()
        if kernel.symbol and not kernel.name
    }


def demangle(process: ProcessTrace) -> ProcessTrace:
    """Fill in missing kernel names. Those that the input gave stay as written."""
    catalogue = process.catalogue.copy()
    catalogue.kernels |= _named_kernels(catalogue)
    return dataclasses.replace(process, catalogue=catalogue)
