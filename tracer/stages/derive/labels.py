"""Shows on each kernel its class, operator and step, as `attribute.NAME` columns."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wavespan.schemas.arrow import (
    ATTRIBUTE_PREFIX,
    Array,
    column,
    dictionary_codes,
    nullable,
    schema_of,
    texts_to_arrow,
    to_arrow,
    valid_rows,
)
from wavespan.schemas.records.gpu import Dispatch, Unfinished, Untimed
from wavespan.schemas.records.sampling import PcSample
from wavespan.schemas.streams.keyed_table import Columns, KeyedTable
from wavespan.schemas.streams.lookup import by_id
from wavespan.schemas.trace import Events, ProcessTrace, Request
from wavespan.stages.classes import KernelClasses
from wavespan.stages.derive.attributes import with_attributes, with_reads

_OWNERS = ("operator", "step")


_dictionary_of = functools.lru_cache(maxsize=4)(texts_to_arrow)


def _class_column(classes: KernelClasses, codes: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(codes, _dictionary_of(tuple(classes.names)), safe=False)


def with_kernel_labels(process: ProcessTrace) -> ProcessTrace:
    """They come only with a read of all columns, as does `step_number`, which tables show."""
    classes = functools.cache(functools.partial(KernelClasses, process.catalogue))

    def read(events: Events, request: Request) -> Iterator[pa.RecordBatch]:
        if request.columns is not None:
            yield from events.read(request)
            return
        for batch in events.read(
            request._replace(columns=(*schema_of(Dispatch).names, *_OWNERS, "step_number"))
        ):
            labelled = batch
            for name in _OWNERS:
                if (place := batch.schema.get_field_index(name)) >= 0:
                    labelled = labelled.set_column(
                        place, ATTRIBUTE_PREFIX + name, batch.column(place)
                    )
            codes = to_arrow(classes().rows(batch))
            yield labelled.append_column(
                ATTRIBUTE_PREFIX + "class", _class_column(classes(), codes)
            )

    return with_reads(process, (Dispatch, Unfinished, Untimed), read)


def with_sample_labels(process: ProcessTrace) -> ProcessTrace:
    """PC samples get their kernel's class and operator. Steps would multiply a profile's size."""
    if PcSample not in process.events:
        return process
    classes, operators = KernelClasses(process.catalogue), texts_to_arrow([])
    kernel_at = by_id(process.catalogue.locations, lambda location: location.kernel)

    def launched() -> Iterator[tuple[Array, Columns]]:
        nonlocal operators
        for batch in process.batches(Dispatch, ["id", "operator"]):
            if "operator" in batch.schema.names:
                operators, rows = (
                    batch.column("operator").dictionary,
                    valid_rows(batch.column("operator")),
                )
                yield (
                    column(batch, "id")[rows],
                    {"code": dictionary_codes(batch.column("operator"))[rows]},
                )

    table = KeyedTable(launched())

    def attributes_of(batch: pa.RecordBatch) -> dict[str, pa.Array]:
        placed = kernel_at[column(batch, "location")]
        kernels = np.where(placed > 0, placed, column(batch, "kernel"))
        labels = {"class": _class_column(classes, nullable(classes.codes[kernels], kernels > 0))}
        if table:
            found, values = table.lookup(column(batch, "dispatch"))
            codes = nullable(values["code"], found & (column(batch, "dispatch") > 0))
            labels["operator"] = pa.DictionaryArray.from_arrays(codes, operators, safe=False)
        return labels

    return with_attributes(process, (PcSample,), attributes_of)
