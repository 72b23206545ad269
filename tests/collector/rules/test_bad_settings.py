"""A bad flag is refused before the launch, and a bad variable stops neither job nor recording."""

import pytest

from support.cli import wavespan_process
from support.collector import tracing
from support.puppet import kernels_in, puppet_command
from wavespan.launch.settings import Settings
from wavespan.pipeline import gather

pytestmark = pytest.mark.rocm("6.3.3")
#: Any text is a good value for these.
FREE = {"OUTPUT", "SPOOL", "RUN_ID", "DORMANT", "PAUSED", "MARKER", "HSA_SIGNALS"}
CHECKED = sorted(Settings().by_key().keys() - FREE - {"TRACE"})


def launch_five(gpu, **settings):
    variables = tracing(gpu) | {f"WAVESPAN_{key}": value for key, value in settings.items()}
    result = gpu.run(*puppet_command(gpu), input="launch 5", **variables, VGPU_GPUS=1)
    assert result.stdout.split()[-1] == "5"
    return result.stderr


@pytest.mark.parametrize("value", ["(?i)5M", "(\udcff%s\n", "(" * 100_000], ids=range(3))
def test_each_bad_variable_is_named_and_everything_is_recorded(gpu, value):
    said = launch_five(gpu, TRACE="kernel,pc_sample", **dict.fromkeys(CHECKED, value))
    assert said.startswith("wavespan: WAVESPAN_")
    assert kernels_in(gpu.capture) == {"alpha": 5}
    notes = " ".join(gather([gpu.capture]).notes)
    unnamed = [key for key in CHECKED if f"WAVESPAN_{key} " not in notes]
    assert unnamed == ["PC_SAMPLING_AGENTS"]
    assert "PC samples are missing" in notes


def test_an_unknown_category_gives_the_default_ones_and_a_mistyped_ring_is_still_a_ring(gpu):
    (warning,) = launch_five(gpu, TRACE="kernels", RING="200M").splitlines()
    assert "`kernels`" in warning
    assert "`200M`. It is taken as 256 MiB." in warning
    assert kernels_in(gpu.capture) == {"alpha": 5}


@pytest.mark.parametrize("value", [1, 2**63, 2**64 - 1])
def test_the_smallest_and_largest_numbers_do_no_harm(gpu, value):
    numbers = ("BUFFER", "TELEMETRY_MS", "PC_SAMPLING_INTERVAL")
    launch_five(gpu, TRACE="kernel,telemetry,pc_sample", **dict.fromkeys(numbers, value))
    launch_five(gpu, RING=value)
    assert kernels_in(gpu.capture) == {"alpha": 10}
    launch_five(gpu, DELAY_MS=value, DURATION_MS=value)


@pytest.mark.parametrize("key", sorted(FREE))
def test_no_text_stops_the_job(gpu, key):
    launch_five(gpu, **{key: f"{gpu.folder}/\udcff%n\n" + "x" * 100_000})


@pytest.mark.parametrize(
    "flags",
    [
        ("--kernel-include", "(?<!x)alpha"),
        ("--kernel-exclude", "a{100000}"),
        ("--kernel-include", "(" * 5000 + ")" * 5000),
    ],
    ids=range(3),
)
def test_a_filter_that_cannot_be_applied_is_refused_before_the_launch(tmp_path, flags):
    result = wavespan_process(
        "record", "-o", "run", *flags, "--", "touch", "ran", cwd=tmp_path, status=2
    )
    assert f"Invalid value for '{flags[0]}'" in result.stderr
    assert list(tmp_path.iterdir()) == []
