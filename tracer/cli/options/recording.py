"""The options that `record`, `env` and `attach` share, which reach the verb as one `Settings`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from wavespan._categories import ALL_CATEGORIES, DEFAULT_CATEGORIES
from wavespan.cli.options import Verb, listed, stacked
from wavespan.cli.options.counters import counters_option
from wavespan.cli.options.rocprofv3 import rocprofv3_flags, take_categories
from wavespan.cli.options.values import DURATION, PATTERN, SIZE
from wavespan.launch.placeholders import default_output
from wavespan.launch.settings import Settings

_METHOD_OF_UNIT = {"time": "host_trap", "cycles": "stochastic"}
_DEFAULT_BUFFER = 2 << 30
_GROUPS = {"all": ALL_CATEGORIES, "default": DEFAULT_CATEGORIES}
_TRACE_WORDS = (*ALL_CATEGORIES, "pc_sample", *_GROUPS)
_OF_A_DORMANT_PROGRAM = ("dormant", "source", "hsa_signals", "quiet", "program", "form")


def _categories(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    words = listed(map(str.lower, values))
    unknown = [word for word in words if word not in _TRACE_WORDS]
    if unknown or (values and not words):
        what = f"{unknown[0]!r} cannot be recorded" if unknown else "it is empty"
        raise click.BadParameter(f"{what}. Choose from {', '.join(_TRACE_WORDS)}.")
    return [category for word in words for category in _GROUPS.get(word, (word,))]


def _complete_category(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    earlier, comma, last = typed.rpartition(",")
    return [earlier + comma + word for word in _TRACE_WORDS if word.startswith(last)]


def _gpu_numbers(_: click.Context, __: click.Parameter, value: str | None) -> tuple[int, ...]:
    words = listed([value or ""])
    if value is not None and not (words and all(word.isdecimal() for word in words)):
        raise click.BadParameter(f"{value!r} is not a list of GPU numbers, such as 0,2.")
    return tuple(map(int, words))


def _any_pattern(_: click.Context, __: click.Parameter, patterns: tuple[str, ...]) -> str:
    if not patterns:
        return ""
    from wavespan.launch.kernel_filter import UnusableFilter, for_collector

    try:
        return for_collector(patterns)
    except UnusableFilter as reason:
        raise click.BadParameter(
            f"it {reason}. Record with a simpler filter, and give this one to `summary` or "
            "`convert`."
        ) from None


def _milliseconds(_: click.Context, option: click.Parameter, ns: int | None) -> int:
    if ns == 0 and option.name != "delay_ms":
        raise click.BadParameter("it must be longer than 0.")
    return -(-(ns or 0) // 10**6)


_what = stacked(
    click.option(
        "--trace",
        multiple=True,
        callback=_categories,
        shell_complete=_complete_category,
        metavar="CATEGORY,...",
        help=f"What to record: {', '.join(ALL_CATEGORIES)}, pc_sample; all (but pc_sample); or "
        f"default ({','.join(DEFAULT_CATEGORIES)}). rocprofv3's --kernel-trace, --hip-trace, "
        "--runtime-trace, --sys-trace and so on work too.",
    ),
    rocprofv3_flags,
    click.option(
        "--kernel-include",
        "--kernel-include-regex",
        "kernel_include",
        multiple=True,
        type=PATTERN,
        callback=_any_pattern,
        help="Record only kernels whose name or symbol has a match.",
    ),
    click.option(
        "--kernel-exclude",
        "--kernel-exclude-regex",
        "kernel_exclude",
        multiple=True,
        type=PATTERN,
        callback=_any_pattern,
        help="Leave out kernels whose name or symbol has a match.",
    ),
    click.option(
        "--stacks",
        type=click.Choice(["native", "python", "all"], case_sensitive=False),
        help="Record the call stack from which each kernel is launched.",
    ),
    click.option(
        "--telemetry-interval",
        "telemetry_ms",
        type=DURATION,
        callback=_milliseconds,
        help="Record telemetry, this often.",
    ),
)

_when = stacked(
    click.option(
        "--delay", "delay_ms", type=DURATION, callback=_milliseconds, help="Begin after this long."
    ),
    click.option(
        "--duration",
        "duration_ms",
        type=DURATION,
        callback=_milliseconds,
        help="Stop recording after this long. The program carries on.",
    ),
    click.option(
        "--paused",
        "--selected-regions",
        "paused",
        is_flag=True,
        help="Begin at wavespan.resume() or roctxProfilerResume.",
    ),
    click.option(
        "--marker", default="", metavar="TEXT", help="Record only inside ranges with this text."
    ),
)

_sampling = stacked(
    click.option("--pc-sampling", is_flag=True, help="Sample the GPUs' program counters."),
    click.option("--pc-sampling-beta-enabled", is_flag=True, hidden=True),
    click.option(
        "--pc-sampling-method",
        type=click.Choice(list(_METHOD_OF_UNIT.values()), case_sensitive=False),
        help="host_trap (the default), or stochastic, which adds stall reasons.",
    ),
    click.option(
        "--pc-sampling-unit",
        type=click.Choice(list(_METHOD_OF_UNIT), case_sensitive=False),
        hidden=True,
    ),
    click.option(
        "--pc-sampling-interval",
        type=click.IntRange(1, 1 << 32),
        metavar="N",
        help="Microseconds (host_trap) or cycles (stochastic). `wavespan doctor` lists the limits.",
    ),
    click.option(
        "--pc-sampling-agents",
        callback=_gpu_numbers,
        metavar="N,...",
        help="Sample only these GPUs.",
    ),
)

_counting = stacked(
    counters_option(
        "--counters",
        "Sample each GPU's hardware counters: a set such as default, memory or roofline, or "
        "names. `wavespan doctor --counters` lists them.",
    ),
    click.option(
        "--counter-interval",
        "counter_interval_ms",
        type=DURATION,
        callback=_milliseconds,
        help="Sample the counters this often; 10ms by default.",
    ),
    counters_option(
        "--pmc",
        "Read these counters or sets for each kernel. Kernels then run one at a time.",
        metavar="NAME...",
    ),
    click.option(
        "--pmc-wait",
        "pmc_wait_ms",
        type=DURATION,
        callback=_milliseconds,
        help="Under --pmc, let a kernel keep others waiting for at most this long; 1s by "
        "default. After that, kernels run unmeasured.",
    ),
)

_room = stacked(
    click.option(
        "--ring", type=SIZE, help="Keep only the newest raw data of each process; 0 keeps all."
    ),
    click.option(
        "--buffer",
        type=SIZE,
        help="Without a ring, the most unpacked data of each process, past which new records are "
        "dropped and counted. 2GiB by default; 0 is no limit.",
    ),
    click.option(
        "--spool",
        type=click.Path(file_okay=False),
        metavar="DIR",
        help="A local folder for unpacked data. `record` and `attach` choose one if the output is "
        "on a network file system.",
    ),
)

loading_options = stacked(
    click.option("--dormant", is_flag=True, help="Record nothing until `wavespan attach`."),
    click.option(
        "--source",
        type=click.Choice(["auto", "queues", "hip"], case_sensitive=False),
        help="Where kernel times come from: the HSA queues, or HIP's own records. auto means "
        "queues.",
    ),
    click.option(
        "--hsa-signals",
        is_flag=True,
        help="Record HSA calls, and also those on signals and queue indices, which are very many.",
    ),
)
"""Options that take effect when the collector loads. Put them below `recording_options`."""


def _sampling_method(method: str | None, unit: str | None) -> str:
    if method and unit and _METHOD_OF_UNIT[unit] != method:
        raise click.UsageError(
            "host_trap sampling counts time, and stochastic sampling cycles: "
            "leave --pc-sampling-unit out."
        )
    return method or _METHOD_OF_UNIT.get(unit or "", "")


def _counters_of(options: dict[str, Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Remove `--counters` and `--pmc` from `options`. An interval alone samples the default set."""
    counters, pmc = options.pop("counters"), options.pop("pmc")
    if options["counter_interval_ms"] and not counters:
        counters = ("default",)
    if counters and pmc:
        raise click.UsageError(
            "a GPU has one set of counters, which --pmc reads for each kernel, and --counters at "
            "each --counter-interval: choose one."
        )
    if options["pmc_wait_ms"] and not pmc:
        raise click.UsageError("--pmc-wait limits how long --pmc holds a kernel: add --pmc.")
    if pmc and options.get("source") == "hip":
        raise click.UsageError("--pmc holds kernels in their queues: leave --source hip out.")
    return counters, pmc


def _refuse_what_a_dormant_program_ignores() -> None:
    context = click.get_current_context()
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if source is ParameterSource.COMMANDLINE and option.name not in _OF_A_DORMANT_PROGRAM:
            raise click.UsageError(
                f"a dormant program records nothing yet: give {option.opts[0]} to `attach`."
            )


def _take_settings(options: dict[str, Any], default_ring: int) -> Settings:
    """Remove the shared options from `options`."""
    take = options.pop
    trace = [*take("trace"), *take_categories(options)] or list(DEFAULT_CATEGORIES)
    method = _sampling_method(take("pc_sampling_method"), take("pc_sampling_unit"))
    interval, agents = take("pc_sampling_interval") or 0, take("pc_sampling_agents")
    if any([take("pc_sampling"), take("pc_sampling_beta_enabled"), method, interval, agents]):
        trace.append("pc_sample")
    if options["telemetry_ms"]:
        trace.append("telemetry")
    counters, pmc = _counters_of(options)
    trace += ["counter_sample"] if counters else ["kernel", "counter"] if pmc else []
    if hsa_signals := take("hsa_signals", False):
        trace.append("hsa")
    if (stacks := take("stacks")) and "kernel" not in trace:
        raise click.UsageError("--stacks records where kernels are launched: add --trace kernel.")
    ring, buffer, spool = take("ring"), take("buffer"), take("spool")
    if ring and buffer is not None:
        raise click.UsageError("--ring drops the oldest data and --buffer the newest: choose one.")
    if ring is None:
        ring = default_ring if buffer is None else 0
    if buffer is None:
        buffer = 0 if ring else _DEFAULT_BUFFER
    plain = ("paused", "marker", "delay_ms", "duration_ms", "telemetry_ms")
    of_counters = ("counter_interval_ms", "pmc_wait_ms")
    return Settings(
        trace=tuple(dict.fromkeys(trace)),
        ring=ring,
        buffer=buffer,
        spool=Path(spool).absolute() if spool else None,
        dormant=take("dormant", False),
        stacks=stacks or "",
        source=take("source", None) or "",
        hsa_signals=hsa_signals,
        pc_sampling_method=method,
        pc_sampling_interval=interval,
        pc_sampling_agents=agents,
        counters=counters,
        pmc=pmc,
        **{name: take(name) for name in (*plain, *of_counters, "kernel_include", "kernel_exclude")},
    )


def recording_options(default_ring: int = 0) -> Callable[[Verb], Verb]:
    """Add the options to a verb, which gets `output`, a folder's pattern, and `settings`."""
    output = click.option(
        "-o",
        "--output",
        "-d",
        "--output-directory",
        "output",
        default=default_output,
        shell_complete=click.Path(file_okay=False).shell_complete,
        metavar="DIR",
        help="The capture's folder; by default wavespan-DATE-TIME, or wavespan-job-ID for the "
        "ranks of a job. It may hold %rank%, %hostname%, %pid%, %job% and %env{NAME}%.",
    )

    def decorate(verb: Verb) -> Verb:
        @functools.wraps(verb)
        def with_settings(**options: Any) -> None:
            settings = _take_settings(options, default_ring)
            if settings.dormant:
                _refuse_what_a_dormant_program_ignores()
            verb(settings=settings, **options)

        return stacked(output, _what, _when, _sampling, _counting, _room)(with_settings)

    return decorate
