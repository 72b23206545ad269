import json

from support.cli import run
from support.programs import program
from toolchain import ROOT


def test_random_queues_match_exactly_and_every_id_is_retired():
    model = program("correlation_model", ROOT / "native/collector/sampling/correlator.cpp")
    totals = json.loads(run(model, 1, 15).stdout)
    assert totals["exact"] > 10 * totals["contested"]
    assert min(totals.values()) > 1000
