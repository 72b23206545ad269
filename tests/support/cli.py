"""Run the `wavespan` command, or any other, and check its exit status."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

WAVESPAN = Path(sys.executable).with_name("wavespan")


def environment(**variables):
    """Return this process's environment with `variables` set, or removed where None."""
    merged = {**os.environ, **variables}
    return {name: str(value) for name, value in merged.items() if value is not None}


def last_words(process):
    """End a process that said the wrong thing, and return its errors. Reading alone would hang."""
    process.terminate()
    return process.communicate(timeout=60)[1]


def _checked(result, status):
    if status is not None and result.returncode != status:
        raise AssertionError(
            f"{shlex.join(result.args)}\nended with {result.returncode}, not {status}:\n"
            f"{result.stdout[-2000:]}\n{result.stderr[-6000:]}"
        )
    return result


def run(*command, status=0, timeout=300, cwd=None, input=None, **variables):
    """Run a command to its end. `status=None` accepts any; other keywords are variables."""
    result = subprocess.run(
        [str(word) for word in command],
        env=environment(**variables),
        cwd=cwd,
        input=input or "",
        capture_output=True,
        errors="backslashreplace",
        timeout=timeout,
        check=False,
    )
    return _checked(result, status)


def wavespan_process(*args, **options):
    """Run `wavespan` as a user does, in a process of its own. Takes the options of `run`."""
    return run(WAVESPAN, *args, **options)


def wavespan(*args, status=0, **variables):
    """Run `wavespan` inside this process, which saves its start-up. Not for `record`."""
    from wavespan.cli import main

    argv = ["wavespan", *map(str, args)]
    with (
        mock.patch.dict(os.environ, environment(**variables), clear=True),
        mock.patch.object(sys, "argv", argv),
        CliRunner().isolation() as streams,
    ):
        try:
            code = main()
        except SystemExit as stop:
            code = stop.code
        sys.stdout.flush()
        sys.stderr.flush()
        out, err = (stream.getvalue().decode(errors="backslashreplace") for stream in streams[:2])
    return _checked(subprocess.CompletedProcess(argv, code or 0, out, err), status)
