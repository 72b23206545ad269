import numpy as np
import pytest

from wavespan.importers.readers.column_batch import ColumnBatch

POOLS = {
    "constant": np.array([7]),
    "near": np.array([-2, 0, 3]),
    "far": np.array([-(2**63), 0, 2**63 - 1]),
    "unsigned": np.array([2**64 - 1, 2**64 - 2], np.uint64),
}


@pytest.mark.parametrize("seed", range(30))
def test_each_combination_is_asked_for_once_in_the_order_of_the_rows(seed):
    random = np.random.default_rng(seed)
    batch = ColumnBatch({name: random.choice(pool, seed) for name, pool in POOLS.items()})
    names = random.permutation(list(POOLS))[: 1 + seed % 4].tolist()
    rows = list(zip(*(batch[name].tolist() for name in names), strict=True))
    asked = []

    def number(*cells):
        asked.append(cells)
        return len(asked) - 1

    assert [asked[result] for result in batch.map(number, *names)] == rows
    assert asked == list(dict.fromkeys(rows))
    parts = [(cells, part.count) for cells, part in batch.split(*names)]
    assert parts == [(cells, rows.count(cells)) for cells in asked]
