"""A trace's records as tuples that do not depend on the ids that a reader gave out."""

import dataclasses
from collections import namedtuple
from functools import cache

from wavespan.schemas.arrow import schema_of

_TABLE_OF_FIELD = {
    "agent": "agents",
    "source": "agents",
    "destination": "agents",
    "queue": "queues",
    "stream": "streams",
    "kernel": "kernels",
    "location": "locations",
    "name": "names",
}


@cache
def _tuple_type(title, names):
    return namedtuple(title, names)


def _resolved(catalogue, name, values):
    """Ids become what they stand for, and 0 becomes None."""
    if name not in _TABLE_OF_FIELD or isinstance(values[0], str):
        return values
    table = getattr(catalogue, _TABLE_OF_FIELD[name])
    entries = {id: _entry(catalogue, table[id]) if id else None for id in set(values)}
    return [entries[id] for id in values]


def _entry(catalogue, record):
    fields = dataclasses.asdict(record)
    del fields["id"]
    if list(fields) == ["text"]:
        return record.text
    values = (_resolved(catalogue, name, [value])[0] for name, value in fields.items())
    return _tuple_type(type(record).__name__, tuple(fields))(*values)


def records(trace, kind, *names):
    """All records of a kind, process by process, with all their fields or those named."""
    names = names or tuple(schema_of(kind).names)
    row = _tuple_type(kind.__name__, names)
    rows = []
    for process in trace.processes:
        for batch in process.batches(kind):
            columns = [_resolved(process.catalogue, n, batch.column(n).to_pylist()) for n in names]
            rows += map(row, *columns)
    return rows
