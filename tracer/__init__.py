"""wavespan: a tracer for AMD GPUs.

Importing this package loads nothing heavy, since traced programs import it too.
"""

import os

TYPE_CHECKING = False  # saves importing `typing`
if TYPE_CHECKING:
    from wavespan.loading import LoadedTrace

__all__ = ["load"]


def load(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> "LoadedTrace":
    """Read captures or other profilers' files, as the command's INPUT... does.

    `load("run").table("kernel")` is an Arrow table for pandas, Polars or DuckDB.
    """
    from pathlib import Path

    from wavespan.loading import LoadedTrace
    from wavespan.stages.pipeline import read_prepared

    return LoadedTrace(**vars(read_prepared([Path(each) for each in (path, *more)])))
