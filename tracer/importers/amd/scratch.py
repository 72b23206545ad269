"""In rocpd 7.0, and the CSV made from it, a release of scratch memory names only its queue."""

from wavespan.importers.builder import ImportBuilder


def queue_without_agent(process: ImportBuilder, number: int) -> int:
    """The id of the queue that an earlier record has named. A process numbers each only once."""
    known = (queue.id for queue in process.catalogue.queues.values() if queue.number == number)
    return next(known, 0) or process.queue_of_agent(0, number)
