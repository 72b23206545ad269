"""Runs jobs in processes on this machine.

The standard library's pools fail all their work when one process dies, and cannot say whose job
it was. Here each worker has a pipe of its own, and one job at a time.
"""

import contextlib
import multiprocessing
import signal
from collections import deque
from collections.abc import Sequence
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait

from wavespan.batch.job import Job, JobOutcome, Outcomes, worker_died

_TRIES = 2  # the kernel may have killed a worker for the memory that others took


def _serve(pipe: Connection) -> None:
    import pyarrow as pa

    from wavespan.batch.task import perform

    pa.set_cpu_count(1)  # the other cores have workers of their own
    with contextlib.suppress(EOFError, ConnectionError):  # the batch has ended
        while True:
            pipe.send(perform(pipe.recv()))


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")  # Arrow's threads make forking unsafe
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        # Ctrl-C is for us to handle, and the worker inherits the mask. Starting the tracker
        # would undo it.
        resource_tracker.ensure_running()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with theirs:
                self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def begin(self, job: Job) -> None:
        with contextlib.suppress(OSError):  # `outcome` tells of its death
            self.pipe.send(job)

    def outcome(self) -> JobOutcome | None:
        """None if it has died."""
        try:
            outcome: JobOutcome = self.pipe.recv()
        except (EOFError, OSError):
            return None
        return outcome

    def end(self) -> str:
        """Stop it if it still runs, and say how it ended."""
        self._process.kill()
        self._process.join()
        self.pipe.close()
        status = self._process.exitcode or 0
        return str(signal.strsignal(-status)) if status < 0 else f"exit status {status}"


def run_in_pool(size: int, jobs: Sequence[Job]) -> Outcomes:
    """A `Runner` with at most `size` workers."""
    waiting = deque((job, 1) for job in jobs)
    busy: dict[_Worker, tuple[Job, int]] = {}

    def employ(worker: _Worker) -> None:
        busy[worker] = waiting.popleft()
        worker.begin(busy[worker][0])

    try:
        while waiting or busy:
            while waiting and len(busy) < size:
                employ(_Worker())
            ready = wait([worker.pipe for worker in busy])
            worker = next(worker for worker in busy if worker.pipe in ready)
            outcome = worker.outcome()
            job, tries = busy.pop(worker)
            if outcome and waiting:
                employ(worker)
            else:
                ending = worker.end()
            if outcome or tries == _TRIES:
                yield job, outcome or worker_died(ending)
            else:
                waiting.append((job, tries + 1))
    finally:
        for worker in busy:
            worker.end()
