"""The queries in the manual give what they promise."""

import re

import pytest

from support.timelines import GEMM, every_kind, for_display, written
from support.trace_processor import ENGINES
from toolchain import ROOT


@pytest.mark.parametrize("engine", ENGINES)
def test_its_queries(tmp_path, engine):
    queries = re.findall(r"```sql\n(.*?)```", (ROOT / "docs" / "perfetto.md").read_text(), re.S)
    opened = written(for_display(every_kind()), tmp_path / "t.pftrace", engine)
    assert [[tuple(row.values()) for row in opened.query(query)] for query in queries] == [
        [("softmax", 2, 4000), (GEMM, 1, 3000)],
        [("softmax", "hipExtLaunchKernel", 2000), ("gemm<float, 128>", "hipLaunchKernel", 800)],
        [("step", 1, 5500)],
        [("Host to device", 16.0)],
        [(2500, "ncclAllReduce", 4096)],
    ]
