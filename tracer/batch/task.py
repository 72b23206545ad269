"""Does one job. The process pool and Dask both run this."""

import contextlib
import os
import threading
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping

from wavespan.batch.job import SEND, Job, JobOutcome, Product
from wavespan.exporters.options import ExportReport
from wavespan.pipeline import read, send, write
from wavespan.schemas.errors import OutputError, WavespanError
from wavespan.schemas.trace import Trace


def otel_variables() -> dict[str, str]:
    """This process's OpenTelemetry settings."""
    return {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}


def _set_otel_variables(variables: Mapping[str, str]) -> None:
    for name in otel_variables().keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


class _Environment:
    """Lends a worker the user's variables. A Dask worker's threads may serve several users."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._users = 0
        self._lent: Mapping[str, str] = {}
        self._own: Mapping[str, str] = {}

    @contextlib.contextmanager
    def holding(self, variables: Mapping[str, str]) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._users or self._lent == variables)
            if not self._users:
                self._own, self._lent = otel_variables(), variables
                _set_otel_variables(variables)
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                if not self._users:
                    _set_otel_variables(self._own)
                    self._changed.notify_all()


_ENVIRONMENT = _Environment()


def _send(trace: Trace, job: Job) -> ExportReport:
    report = send(trace, job.settings.sending)
    if report.failure:
        raise OutputError(report.failure)
    return ExportReport([], [*report.notes, *report.sent], report.losses)


def _reach(target: str, trace: Trace, job: Job) -> Product:
    if target == SEND:
        report = _send(trace, job)
    else:
        report = write(trace, job.output(target), job.settings.export)
    return Product(
        {path.name: path.stat().st_size for path in report.paths},
        list(dict.fromkeys([*trace.notes, *report.notes])),
        dict(Counter(trace.losses) + report.losses),
    )


@contextlib.contextmanager
def _noting_failure(outcome: JobOutcome) -> Iterator[None]:
    try:
        yield
    except WavespanError as error:
        outcome.errors.append(str(error))
    except Exception as error:  # not even a fault of ours may stop the other runs
        outcome.errors.append(
            f"unexpected {traceback.format_exception_only(error)[-1].strip()}. "
            "`wavespan convert` on this run shows the details."
        )


def perform(job: Job) -> JobOutcome:
    """Read the run once, and try each target."""
    outcome = JobOutcome()
    with _ENVIRONMENT.holding(job.settings.variables), _noting_failure(outcome):
        trace = read(job.files, job.settings.selection)
        for target in job.targets:
            with _noting_failure(outcome):
                outcome.products[target] = _reach(target, trace, job)
    return outcome
