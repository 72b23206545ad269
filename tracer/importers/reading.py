"""Reads all inputs, each with its importer. One bad file does not stop the others."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wavespan.importers.discovery import Found, discover, known_formats
from wavespan.importers.readers.input_file import Source
from wavespan.importers.registry import IMPORTERS, importer_named
from wavespan.schemas.errors import InputError
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import FileSet, Trace

_Outcome = FileSet | InputError


def _attempt(importer: str, sources: Sequence[Source], spill: Spill) -> _Outcome:
    module = importer_named(importer)
    try:
        if hasattr(module, "read_set"):
            trace = module.read_set(sources, spill)
        else:
            trace = module.read(sources[0], spill)
        converted = hasattr(module, "is_converted") and module.is_converted(sources[0])
    except InputError as error:
        return error
    return FileSet(
        [source.path for source in sources], trace, list(IMPORTERS).index(importer), converted
    )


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


def read_files(paths: Iterable[Path], spill: Spill) -> list[FileSet]:
    """Read files and folders of any known formats. The last set holds the files left out.

    A file that cannot be read is named in the notes and counted as `unreadable_file`, unless
    nothing else has events: that is an `InputError`.
    """
    given = list(paths)
    found = discover(given)
    outcomes = [
        outcome
        for (_, importer), sources in found.sources.items()
        for outcome in _read_folder(importer, sources, spill)
    ]
    sets = [outcome for outcome in outcomes if isinstance(outcome, FileSet)]
    failures = [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)]
    failures += found.damaged.values()
    has_events = any(process.events for each in sets for process in each.trace.processes)
    if not sets or (failures and not has_events):
        raise _nothing_read(given, found, failures)
    left_out = Trace(input_notes=[f"Left out: {failure}" for failure in failures])
    left_out.input_losses["unreadable_file"] += len(failures)
    read = {path for each in sets for path in each.paths}
    unread = (source.path for sources in found.sources.values() for source in sources)
    protected = [*(path for path in unread if path not in read), *found.damaged]
    return [*sets, FileSet([*protected, *filter(Path.is_file, given)], left_out)]
