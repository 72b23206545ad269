"""Short labels for kernels, whose full names can run to thousands of characters."""

import re

LONGEST_LABEL = 64
_TAIL = 20
_READ_CHARACTERS = 4096  # what tells kernels apart comes early

_NAMESPACE = re.compile(r"\b\w+::")
_LENGTH = re.compile(r"[1-9][0-9]{0,3}")
_BRACKET = re.compile(r"[<>()]")
# In a library's generic kernel, the template argument that says what it computes.
_OPERATION = re.compile(
    r"\b\w*(?:Functor\w*|Ops?|_functor|_kernel_cuda|_kernel_impl|_kernel|_cuda(?:_out)?)\b"
)
_WRAPPER = re.compile(r"(?:A|B)?(?:Unary|Binary)Functor|ReduceOp|gpu_\w+|\w*launch\w*")


def _split(name: str) -> tuple[str, str]:
    """The function with its return type, and its template arguments with their brackets."""
    function, depth, opened = "", 0, 0
    for bracket in _BRACKET.finditer(name):
        if depth == 0:
            function += name[opened : bracket.start()]
            opened = bracket.start()
            if bracket[0] != "<":
                return function, ""
        depth += 1 if bracket[0] in "<(" else -1
        if depth == 0:
            if name[bracket.end() : bracket.end() + 1] in ("", "("):
                return function, name[opened : bracket.end()]
            opened = bracket.end()  # they were a class's, or the return type's
    return (function, name[opened:]) if depth else (function + name[opened:], "")


def _from_mangled(symbol: str) -> str:
    """The function's name in a symbol that no demangler could read, or else the symbol."""
    name, at = symbol, len("_ZN" if symbol.startswith("_ZN") else "_Z")
    while part := _LENGTH.match(symbol, at):
        at = part.end() + int(part[0])
        name = symbol[part.end() : at] if at <= len(symbol) else symbol
        if not symbol.startswith("_ZN"):
            break
    return name


def _shortened(text: str) -> str:
    """Cut in the middle, as generated kernels' names often differ only at their ends."""
    if len(text) <= LONGEST_LABEL:
        return text
    return f"{text[: LONGEST_LABEL - _TAIL - 1]}…{text[-_TAIL:]}"


def kernel_label(name: str) -> str:
    """The function's own name, with as much of its template arguments as is worth reading.

    `void at::native::reduce_kernel<512, 1, ReduceOp<float, MeanOps<...>, ...>>(...)` is
    `reduce_kernel<MeanOps>`.
    """
    name = name[:_READ_CHARACTERS].removesuffix(" [clone .kd]").removesuffix(".kd")
    if name.startswith("_Z"):
        return _shortened(_from_mangled(name))
    function, arguments = _split(name.replace("(anonymous namespace)::", ""))
    if function == name and "::" not in name:
        return _shortened(name) or "unknown kernel"
    function = function.rpartition("::")[2].rpartition(" ")[2]
    if not function:
        return _shortened(name)
    arguments = _NAMESPACE.sub("", arguments).replace(" >", ">")
    if len(function + arguments) > LONGEST_LABEL or "lambda" in arguments:
        operations = _OPERATION.findall(arguments)
        telling = next((found for found in operations if not _WRAPPER.fullmatch(found)), "…")
        arguments = f"<{telling}>" if arguments else ""
    return _shortened(function + arguments)
