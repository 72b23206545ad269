"""OTLP's file format: JSON Lines, with one signal in each file."""

import contextlib
import dataclasses
import functools
from pathlib import Path
from typing import BinaryIO

from wavespan.exporters.options import ExportOptions, ExportReport
from wavespan.exporters.output import atomic_output
from wavespan.schemas.errors import InputError
from wavespan.schemas.trace import Trace

from .converter import Converter, Outlet
from .options import SendOptions, Signal
from .policy import Policy
from .requests import ExportRequest
from .syntax import JSON


def write_json_lines(trace: Trace, path: Path, options: ExportOptions) -> ExportReport:
    """Write spans to `path`, and any metrics to `NAME.metrics.jsonl` beside it."""
    paths = {Signal.TRACES: path, Signal.METRICS: path.with_suffix(f".metrics{path.suffix}")}
    # A sampler in the environment is meant for sending; a file holds everything.
    policy = Policy.of(SendOptions(command_line=options.command_line, sample_ratio=1))
    policy = dataclasses.replace(policy, drops_unsampled=False)
    with contextlib.ExitStack() as stack:
        files: dict[Signal, BinaryIO] = {Signal.TRACES: stack.enter_context(atomic_output(path))}

        def write(signal: Signal, request: ExportRequest) -> None:
            if signal not in files:
                if paths[signal].resolve() in map(Path.resolve, trace.files):
                    raise InputError(f"{paths[signal]} is an input. Choose another output name.")
                files[signal] = stack.enter_context(atomic_output(paths[signal]))
            files[signal].writelines((*request.body.pieces, b"\n"))

        outlets = {signal: Outlet(JSON, functools.partial(write, signal)) for signal in paths}
        converter = Converter(policy, outlets)
        converter.convert(trace)
    notes = [*policy.warnings, *converter.notes]
    return ExportReport([paths[signal] for signal in files], notes, converter.losses)
