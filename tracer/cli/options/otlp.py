"""The options of every verb that sends OTLP. Importing this loads nothing heavy."""

import dataclasses
import functools
import math
from typing import Any

import click

from wavespan.cli.options import Verb, stacked
from wavespan.cli.options.values import DURATION, SIZE
from wavespan.exporters.otlp.options import PROTOCOLS, REQUEST_BYTES, SendOptions


def _request_size(_ctx: click.Context, _param: click.Parameter, size: int | None) -> int:
    if size is not None and not 1 << 16 <= size <= 1 << 26:
        raise click.BadParameter("it must be from 64K to 64M.")
    return size or REQUEST_BYTES


def _endpoint(_ctx: click.Context, _param: click.Parameter, url: str | None) -> str | None:
    if url is not None and not url.strip():  # an unset shell variable must not mean the default
        raise click.BadParameter("it is empty. Give a URL such as http://localhost:4318.")
    return url


def _ratio(_ctx: click.Context, _param: click.Parameter, ratio: float | None) -> float | None:
    if ratio is not None and (math.isnan(ratio) or not 0 <= ratio <= 1):
        raise click.BadParameter("it must be from 0 to 1, such as 0.01.")
    return ratio


_with_options = stacked(
    click.option(
        "--endpoint",
        metavar="URL",
        callback=_endpoint,
        help="The collector's base URL. Default: $OTEL_EXPORTER_OTLP_ENDPOINT, or else "
        "http://localhost:4318 (4317 for gRPC).",
    ),
    click.option(
        "--protocol",
        type=click.Choice(PROTOCOLS),
        help="Default: $OTEL_EXPORTER_OTLP_PROTOCOL, or else http/protobuf.",
    ),
    click.option(
        "--header",
        "headers",
        metavar="NAME=VALUE",
        multiple=True,
        help="Add a header. Secrets are safer in $OTEL_EXPORTER_OTLP_HEADERS, unseen by `ps`.",
    ),
    click.option(
        "--request-size",
        "request_bytes",
        type=SIZE,
        callback=_request_size,
        help="The largest request, uncompressed. Default: just under 1M.",
    ),
    click.option(
        "--min-span",
        "min_span_ns",
        type=DURATION,
        default=0,
        help="Leave out spans shorter than this: 50us.",
    ),
    click.option(
        "--sample-ratio",
        type=float,
        metavar="RATIO",
        callback=_ratio,
        help="Keep this share of the traces, each one whole: 0.01.",
    ),
    click.option(
        "--metrics-only", is_flag=True, help="Send kernel time histograms in place of spans."
    ),
    click.option("--profiles", is_flag=True, help="Send PC samples as OTLP profiles (alpha)."),
    click.option(
        "--command-line", is_flag=True, help="Send the program's arguments, which may hold secrets."
    ),
)


def _take(options: dict[str, Any]) -> SendOptions:
    return SendOptions(
        **{each.name: options.pop(each.name) for each in dataclasses.fields(SendOptions)}
    )


def otlp_options(verb: Verb) -> Verb:
    """Add the options, and pass them to the verb as `sending`."""

    @functools.wraps(verb)
    def with_sending(**options: Any) -> None:
        sending = _take(options)
        verb(sending=sending, **options)

    return _with_options(with_sending)


def live_options(verb: Verb) -> Verb:
    """Add --otlp and the options, and pass them to the verb as `sending`, or None without it."""

    @functools.wraps(verb)
    def with_sending(otlp: bool, **options: Any) -> None:
        sending = _take(options)
        for option in click.get_current_context().command.params:
            given = getattr(sending, option.name or "", None)
            if not otlp and given != getattr(SendOptions(), option.name or "", None):
                raise click.UsageError(f"{option.opts[0]} is for sending: add --otlp.")
        verb(sending=sending if otlp else None, **options)

    flag = click.option(
        "--otlp", is_flag=True, help="Also send to an OpenTelemetry collector, while recording."
    )
    return flag(_with_options(with_sending))
