"""What streams keep on disk comes back as it was."""

import numpy as np
import pyarrow as pa
import pytest

from wavespan.schemas.streams import keyed_table
from wavespan.schemas.streams.keyed_table import KeyedTable
from wavespan.schemas.streams.spill import Spill


@pytest.mark.parametrize("rows", [3, 5000])
def test_a_spill_keeps_every_value_of_every_width(rows):
    columns = {"real": np.linspace(-1, 1, rows), "text": ["é" * (n % 3) for n in range(rows)]}
    columns["nulls"] = [None, *range(rows - 1)]
    for dtype in map(np.dtype, ("u1", "i2", "u4", "i4", "u8", "i8")):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        for reach in (0, 255, 256, 2**16 - 1, 2**16, 2**32 - 1, 2**32, high - low):
            for first in (low, high - reach, (low + high - reach) // 2) * (reach <= high - low):
                values = np.array([first + reach, first, first + reach // 2], dtype)
                columns[f"{dtype} {first} {reach}"] = np.resize(values, rows)
    batch = pa.RecordBatch.from_pydict(columns)
    stored = Spill().put(batch)
    assert stored.load().equals(batch)
    assert stored.load(["real"]).column("real").equals(batch.column("real"))


@pytest.mark.parametrize("spread", [1, 3, 10**15])
@pytest.mark.parametrize("disorder", [0, 5, 1000])
def test_a_keyed_table_agrees_with_a_dictionary(monkeypatch, spread, disorder):
    monkeypatch.setattr(keyed_table, "BATCH_ROWS", 50)
    monkeypatch.setattr(keyed_table, "_HELD_BACK", 10)
    random = np.random.default_rng(disorder)
    keys = (np.arange(-500, 500) + random.integers(0, disorder + 1, 1000)) * spread
    table = KeyedTable((part, {"n": part // 7, "uses": part * 0}) for part in np.split(keys, 40))
    known = set(keys.tolist())
    asked = random.integers(-600, 1600, 3000) * spread + random.integers(0, 2, 3000)
    found, values = table.lookup(asked)
    assert found.tolist() == [key in known for key in asked.tolist()]
    assert (values["n"] == found * (asked // 7)).all()
    uses = dict.fromkeys(known, 0)
    for key, count in zip(asked.tolist(), table.count(asked, "uses").tolist(), strict=True):
        uses[key] = uses.get(key, 0) + (key in known)
        assert count == uses[key]
    assert sum(len(page["n"]) for page in table.pages()) == len(known)
