"""The rules by which a field becomes attributes of a span."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import Array, column, defaults_of, is_blank
from wavespan.schemas.fields import Event, Field
from wavespan.schemas.records.driver import KfdEventType

from .entries import Entries
from .spans import Attribute, Lookup, Type, numbers, texts


class Subject(NamedTuple):
    """One field of a batch."""

    kind: type[Event]
    field: Field
    batch: pa.RecordBatch
    entries: Entries

    @property
    def values(self) -> Array:
        """Of a numeric field."""
        return column(self.batch, self.field.name)

    def known(self, key: str = "") -> Iterator[Attribute]:
        """The values that are not the field's default, which means unknown, if there may be any."""
        unknown = defaults_of(self.kind)[self.field.name]
        if unknown or not is_blank(self.batch.column(self.field.name)):
            values = self.values
            yield numbers(key or self.field.name, values, values != unknown)


_Shown = Iterator[Attribute | Lookup]
Rule = Callable[[Subject], _Shown]


def plain(subject: Subject) -> _Shown:
    """Under the field's own name, with words for ids and choices."""
    field = subject.field
    if field.scalar.name == "text":
        yield texts(field.name, subject.batch.column(field.name))
    elif table := subject.entries.attributes_of(field):
        yield Lookup(subject.values, table)
    else:
        yield from subject.known()


def renamed(key: str) -> Rule:
    """A number under another name."""
    return lambda subject: subject.known(key)


def always(key: str) -> Rule:
    """A number of which 0 is a true value."""
    return lambda subject: iter([numbers(key, subject.values)])


def address(subject: Subject) -> _Shown:
    """A number that is read in hexadecimal."""
    return (each._replace(type=Type.ADDRESS) for each in subject.known())


def before_recording(subject: Subject) -> _Shown:
    """Marks the unfinished kernels without a launch, which are older than their spans."""
    yield numbers("launched_before_recording", subject.values == 0, subject.values == 0)


def flag(subject: Subject) -> _Shown:
    """True where it is set, and absent elsewhere."""
    is_set = subject.values != 0
    yield numbers(subject.field.name, is_set, is_set)


def launch_delay(subject: Subject) -> _Shown:
    """Negative where the GPU's clock puts the start before the launch."""
    launches = subject.values
    if (is_known := launches != 0).any():
        yield numbers("launch_delay_ns", column(subject.batch, "start") - launches, is_known)


def launch_site(subject: Subject) -> _Shown:
    """Most captures have no stacks, and their rows are not looked at."""
    return plain(subject) if subject.entries.catalogue.stacks else iter(())


def bytes_and_bandwidth(subject: Subject) -> _Shown:
    """A size, and the rate at which it moved."""
    size, duration = subject.values, column(subject.batch, "end") - column(subject.batch, "start")
    rate = np.round(size / np.maximum(duration, 1), 6)
    yield from subject.known()
    yield numbers("bandwidth_gb_per_s", rate, (size > 0) & (duration > 0))


def queue_number(subject: Subject) -> _Shown:
    """For a span that is not on its queue's track."""
    queues, ids = subject.entries.catalogue.queues, subject.values
    known = [queues[n].number if n in queues else 0 for n in ids.tolist()]
    yield numbers("queue_number", np.array(known, np.uint64), ids != 0)


def end_of_migration(subject: Subject) -> _Shown:
    """In a migration, agent 0 is not unknown but host memory."""
    on_host = (column(subject.batch, "event") == KfdEventType.PAGE_MIGRATION) & (
        subject.values == 0
    )
    ids = np.where(on_host, subject.entries.host_memory, subject.values)
    yield Lookup(ids, subject.entries.agents(subject.field.name))
