"""Runs jobs on a Dask cluster, whose workers see the same files."""

import logging
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from wavespan.batch.job import Job, JobOutcome, Outcomes, worker_died
from wavespan.batch.task import perform
from wavespan.schemas.errors import InputError, OutputError

_CHECK = "Check that the workers have this version of wavespan, and that the scheduler is up."


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask. Run `pip install 'wavespan[dask]'`.") from error
    for name in ("distributed", "distributed.client"):  # Dask gives each a level of its own
        logging.getLogger(name).setLevel(logging.CRITICAL)  # the report has each failure
    where = "scheduler_file" if os.path.isfile(scheduler) else "address"
    try:
        return Client(**{where: scheduler}, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError, KeyError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {scheduler}: {error}. Give the address that it "
            "printed, such as tcp://HOST:8786, or its scheduler file."
        ) from error


def _outcomes(client: Any, jobs: Sequence[Job]) -> Iterator[tuple[Job, JobOutcome | None]]:
    """None stands for a job that Dask has given up on, because its workers died."""
    from distributed import KilledWorker, as_completed

    batch = secrets.token_hex(8)
    futures = {
        client.submit(perform, job, key=f"wavespan-{batch}-{place}", priority=-place): job
        for place, job in enumerate(jobs)
    }
    for future in as_completed(futures, loop=client.loop):
        try:
            outcome = future.result()
        except KilledWorker:
            outcome = None
        except Exception as error:
            if client.status != "running":
                raise
            outcome = JobOutcome(errors=[f"Dask could not run it: {error!r}. {_CHECK}"])
        future.release()  # or Dask would do it again when the worker that holds its result dies
        yield futures[future], outcome


def _run(client: Any, jobs: Sequence[Job]) -> Outcomes:
    suspects = []
    for job, outcome in _outcomes(client, jobs):
        if outcome:
            yield job, outcome
        else:
            suspects.append(job)
    # Dask blames every job that a dying worker held, so each gets a turn on its own.
    for suspect in suspects:
        for job, outcome in _outcomes(client, [suspect]):
            yield job, outcome or worker_died("see the Dask workers' logs")


def run_on_cluster(scheduler: str, tell: Callable[[str], None], jobs: Sequence[Job]) -> Outcomes:
    """A `Runner`. Dask itself gives the jobs of a worker that dies to the others."""
    with _connect(scheduler) as client:
        try:
            if not client.nthreads():
                tell("the cluster has no workers yet; waiting for them")
            yield from _run(client, jobs)
        except Exception as error:  # Dask has several types for a lost scheduler, and the base too
            if client.status == "running" and not isinstance(error, OSError):
                raise
            raise OutputError(
                f"lost the Dask scheduler at {scheduler}. Once it is back, the same command does "
                "the runs that are left."
            ) from error
