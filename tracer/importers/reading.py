"""Reads all inputs into one trace. One bad file does not stop the others."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wavespan.importers.discovery import Found, discover, known_formats
from wavespan.importers.duplicates import Reading, merged_once
from wavespan.importers.places import note_places
from wavespan.importers.registry import importer_named
from wavespan.importers.source import Source
from wavespan.schemas.errors import InputError
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import Trace

_Outcome = Reading | InputError


def _attempt(importer: str, sources: Sequence[Source], spill: Spill) -> _Outcome:
    module = importer_named(importer)
    try:
        trace = module.read(sources, spill)
        converted = hasattr(module, "is_converted") and module.is_converted(sources[0])
    except InputError as error:
        return error
    return Reading(importer, [source.path for source in sources], trace, converted)


def _read_folder(importer: str, sources: Sequence[Source], spill: Spill) -> Iterator[_Outcome]:
    module = importer_named(importer)
    sets = module.group(sources) if hasattr(module, "group") else [[file] for file in sources]
    return (_attempt(importer, files, spill) for files in sets)


def _nothing_read(paths: Sequence[Path], found: Found, failures: Sequence[str]) -> InputError:
    if failures:
        more = f" {len(failures) - 1} more cannot be read either." if len(failures) > 1 else ""
        return InputError(failures[0] + more)
    where = ", ".join(map(str, paths[:3])) + (", ..." if len(paths) > 3 else "")
    if kinds := sorted(set(found.passed_over.values())):
        return InputError(
            f"no trace in {where}, only {' and '.join(kinds)}. "
            "Give the files that the profiler recorded the events in."
        )
    return InputError(f"no trace in {where}. {known_formats()}")


def read_inputs(paths: Iterable[str | os.PathLike[str]]) -> Trace:
    """Read files and folders of any known formats.

    A file that cannot be read is named in the notes and counted as `unreadable_file`, unless
    nothing else has events: that is an `InputError`.
    """
    given = [Path(path) for path in paths]
    found = discover(given)
    spill = Spill()
    outcomes = [
        outcome
        for (_, importer), sources in found.sources.items()
        for outcome in _read_folder(importer, sources, spill)
    ]
    readings = [outcome for outcome in outcomes if isinstance(outcome, Reading)]
    failures = [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)]
    failures += found.damaged.values()
    note_places(readings)
    trace = merged_once(readings)
    if not readings or (failures and not any(process.events for process in trace.processes)):
        raise _nothing_read(given, found, failures)
    trace.input_notes += [f"Left out: {failure}" for failure in failures]
    if failures:
        trace.input_losses["unreadable_file"] += len(failures)
    read = {path for reading in readings for path in reading.paths}
    unread = (source.path for sources in found.sources.values() for source in sources)
    protected = [*(path for path in unread if path not in read), *found.damaged]
    named = [path for path in given if path.is_file()]
    trace.files = list(dict.fromkeys([*trace.files, *protected, *named]))
    return trace
