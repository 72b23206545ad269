"""The collector ends a process only when no thread of the program is left, whatever its name."""

import pytest

from support.cli import run
from support.programs import program
from wavespan.launch.environment import COLLECTOR
from wavespan.pipeline import gather


@pytest.mark.parametrize(("ending", "status"), [("exit", 7), ("return", 0)])
def test_a_thread_that_is_named_like_ours_runs_to_its_end(tmp_path, ending, status):
    command = (program("main_thread_leaves", flags=["-rdynamic"]), ending)
    result = run(*command, LD_PRELOAD=COLLECTOR, WAVESPAN_OUTPUT=tmp_path, status=status)
    assert result.stdout == "finished\n"
    assert gather([tmp_path]).processes[0].catalogue.ending.orderly
