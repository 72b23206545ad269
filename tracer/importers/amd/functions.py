"""What the name of a traced function says about its record."""

from wavespan.schemas.records.host import Api, MarkerStyle

SIZE_ARGUMENTS = ("size", "sizeBytes")
"""The arguments that hold the bytes of a HIP call that copies, fills or allocates."""

_PREFIXES = {"hip": Api.HIP, "__hip": Api.HIP, "hsa_": Api.HSA, "nccl": Api.RCCL}


def api_of_function(function: str) -> Api:
    """For inputs that name no library."""
    return next((api for start, api in _PREFIXES.items() if function.startswith(start)), Api.OTHER)


def takes_grid_in_items(function: str) -> bool:
    """Whether this launch function's grid counts work-items. HIP's others count workgroups."""
    return function in ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel")


def marker_style_of(function: str) -> MarkerStyle:
    """By the ROCTx function that made it. Instants are told later, by their times."""
    free = function.startswith(("roctxProcessRange", "roctxRangeStart", "roctxRangeStop"))
    return MarkerStyle.FREE if free else MarkerStyle.NESTED
