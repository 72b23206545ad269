"""Remembers, in the output folder, which targets were reached and from what.

A line of JSON is appended for each, so a batch that is killed loses only its work in progress.
"""

import contextlib
import dataclasses
import fcntl
import json
from collections.abc import Iterator
from pathlib import Path

from wavespan.batch.job import Product
from wavespan.exporters.output import atomic_output
from wavespan.schemas.errors import InputError, OutputError

_NAME = ".wavespan-batch"


def _line(run: str, target: str, stamp: str, product: Product) -> bytes:
    return json.dumps([run, target, stamp, dataclasses.asdict(product)]).encode() + b"\n"


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"cannot write in {folder}: {error.strerror}. Make room, or choose another folder."
        ) from error


class Ledger:
    """A `stamp` stands for the inputs and options from which a product was made."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _NAME
        self._entries: dict[tuple[str, str], tuple[str, Product]] = {}
        with _writing(folder), contextlib.suppress(FileNotFoundError):
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # cut short, so done again
                    run, target, stamp, product = json.loads(line)
                    self._entries[run, target] = stamp, Product(**product)
        with atomic_output(self._path) as file:
            file.writelines(_line(*key, *entry) for key, entry in self._entries.items())

    def latest(self, run: str, target: str) -> tuple[str, Product] | None:
        """The stamp and product of the last time that the target was reached."""
        return self._entries.get((run, target))

    def enter(self, run: str, target: str, stamp: str, product: Product) -> None:
        """Note a target that was just reached."""
        self._entries[run, target] = stamp, product
        with _writing(self._path.parent), self._path.open("ab") as file:
            file.write(_line(run, target, stamp, product))


@contextlib.contextmanager
def open_ledger(folder: Path) -> Iterator[Ledger]:
    """The folder's ledger, which one batch at a time may use."""
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / f"{_NAME}.lock").open("ab")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another batch is writing to {folder}. Wait for it, or choose another folder."
            ) from None
        except OSError:
            pass  # Lustre, for one, may be mounted without locks
        yield Ledger(folder)
