"""Nobody waits for NumPy or Arrow before a help text, a completion or the traced program."""

import sys

import pytest

from support.cli import run
from support.puppet import is_packed, kernels_in, puppet_command
from wavespan.cli import cli

VERBS = cli.list_commands(None)
#: Python 3.15 generates the last as it is built, and does not list it.
STANDARD = {*sys.stdlib_module_names, "_missing_stdlib_info"}


def imported_by(script, *arguments, **variables):
    """What a script imports until it exits or calls `report`, bar the standard library."""
    prelude = """
import atexit, os, sys
before = set(sys.modules)
def report():
    print(*set(sys.modules) - before, file=sys.stderr, flush=True)
    os._exit(0)
atexit.register(report)
from wavespan.cli import cli, main
"""
    result = run(sys.executable, "-c", prelude + script, *arguments, **variables)
    names = result.stderr.splitlines()[-1].split()
    return {name for name in names if name.partition(".")[0] not in STANDARD}


def packages(modules):
    return {name.partition(".")[0] for name in modules}


@pytest.mark.parametrize(
    "variables",
    [{}, {"_WAVESPAN_COMPLETE": "bash_complete", "COMP_WORDS": "wavespan ", "COMP_CWORD": 1}],
)
def test_the_list_of_verbs_imports_none_of_them(variables):
    modules = imported_by("main()", "--help", **variables)
    assert packages(modules) == {"click", "wavespan"}
    assert not modules & {f"wavespan.cli.verbs.{verb}" for verb in VERBS}


def test_the_verbs_import_only_click_until_they_run():
    modules = imported_by("for verb in sys.argv[1:]: cli.get_command(None, verb)", *VERBS)
    assert modules >= {f"wavespan.cli.verbs.{verb}" for verb in VERBS}
    assert packages(modules) == {"click", "wavespan"}


@pytest.mark.parametrize(
    "flags", [[], ["--dormant"], ["--trace", "all", "--pc-sampling"], ["--snapshot-on", "fault"]]
)
def test_record_imports_only_click_before_the_program_starts(tmp_path, flags):
    script = "from wavespan.launch.application import Application\n"
    script += "Application.start = lambda *_: report()\nmain()\nos._exit(1)"
    modules = imported_by(script, "record", "-o", tmp_path, *flags, "true")
    assert packages(modules) == {"click", "wavespan"}
    assert ("wavespan.snapshots" in modules) == ("--snapshot-on" in flags)


@pytest.mark.parametrize("orders", ["launch 200000", ""])
def test_record_packs_and_reports_without_numpy_or_arrow(gpu, orders):
    script = "import wavespan.cli.verbs.record as verb\nverb.exit_like = lambda _: report()\nmain()"
    job = ["sh", "-c", f'echo {orders} | "$@"', "sh", *gpu.command(*puppet_command(gpu))]
    command = "record", "-o", gpu.capture, "--", *(job if orders else ["true"])
    modules = imported_by(script, *command, **gpu.variables(VGPU_LOG=None))
    assert packages(modules) == {"click", "wavespan", "zstandard", "_cffi_backend"}
    assert is_packed(gpu.capture)
    assert kernels_in(gpu.capture).total() == (200_000 if orders else 0)


def test_a_conversion_to_perfetto_loads_no_library_that_it_can_do_without(corpus, tmp_path):
    database, output = corpus["rocpd/llm-prefill-rx9070xt"].path, tmp_path / "t.pftrace"
    modules = imported_by("main()", "convert", database, "-o", output)
    assert output.exists()
    assert not packages(modules) & {"google", "msgspec", "pandas", "perfetto", "rich"}
    assert not modules & {"numpy.ma", "pyarrow.compute", "pyarrow.dataset"}
