"""Check that what the server made is all kept or counted, and all delivered or counted."""

import re

from wavespan.pipeline import gather
from wavespan.schemas import losses
from wavespan.schemas.records.gpu import Dispatch, Unfinished
from wavespan.schemas.records.host import Marker
from wavespan.schemas.records.pauses import Unrecorded

_NAMES = ("alpha", "burst", "request", "load", "Unrecorded")
_NOT_RECORDS = (losses.THREAD_NAME_DROPPED, losses.CATALOGUE_RECORD_DROPPED)


def _said(words, pattern):
    """The last number that stood for #, or 0."""
    found = re.findall(pattern.replace("#", r"([\d,]+)"), words)
    return int(found[-1].replace(",", "")) if found else 0


def _records(spans):
    return sum(count for name, count in spans.items() if name.startswith(_NAMES))


def kept_and_lost(capture):
    trace = gather([capture])
    lost = {reason: n for reason, n in trace.losses.items() if reason not in _NOT_RECORDS}
    kinds = (Dispatch, Unfinished, Marker, Unrecorded)
    kept = sum(b.num_rows for p in trace.processes for k in kinds for b in p.batches(k, ["start"]))
    return kept, lost


def balance(made, capture, receiver, closing_words):
    """The receiver must have been healthy at the end. Returns the books."""
    kept, lost = kept_and_lost(capture)
    recorded = kept + lost.get(losses.RING_OVERWRITTEN, 0)
    sent = {
        "delivered": _records(receiver.spans),
        "refused": _records(receiver.refused),
        "left out": _said(closing_words, "left out # span"),
        "overwritten before their turn": _said(closing_words, "removed # record"),
    }
    books = {"made": made, "kept": kept, **lost, **sent}
    assert made == kept + sum(lost.values()), (books, closing_words)
    assert recorded == sum(sent.values()), (books, closing_words)
    assert receiver.refused.total() == _said(closing_words, r"# of [\d,]+ span"), closing_words
    assert receiver.spans.total() == _said(closing_words, "sent # span"), closing_words
    return books
