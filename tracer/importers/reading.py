"""Reads all inputs, each with its importer. One bad file does not stop the others."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from wavespan.importers.discovery import Findings, discover, known_formats
from wavespan.importers.readers.input_file import InputFile
from wavespan.importers.registry import importer_named
from wavespan.importers.tasks import ReadingTask, run_tasks
from wavespan.schemas.errors import InputError
from wavespan.schemas.losses import UNREADABLE_FILE
from wavespan.schemas.streams.spill import Spill
from wavespan.schemas.trace import FileSet, Trace


def _sets_of(importer: str, files: Sequence[InputFile]) -> Iterable[Sequence[InputFile]]:
    module = importer_named(importer)
    return module.group(files) if hasattr(module, "group") else [[file] for file in files]


def _nothing_read(paths: Sequence[Path], found: Findings, failures: Sequence[str]) -> InputError:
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


def read_files(paths: Iterable[Path], spill: Spill, ranks: tuple[int, ...] = ()) -> list[FileSet]:
    """Read files and folders of any known formats. The last set holds the files left out.

    A file that cannot be read is named in the notes and counted as `unreadable_file`, unless
    nothing else has events: that is an `InputError`. With `ranks`, others' damage may go unseen.
    """
    given = list(paths)
    found = discover(given)
    tasks = [
        ReadingTask(importer, together, ranks)
        for (_, importer), files in found.inputs.items()
        for together in _sets_of(importer, files)
    ]
    outcomes = run_tasks(tasks, spill)
    sets = [outcome for outcome in outcomes if isinstance(outcome, FileSet)]
    failures = [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)]
    failures += found.damaged.values()
    has_events = any(process.events for each in sets for process in each.trace.processes)
    if not sets or (failures and not has_events):
        raise _nothing_read(given, found, failures)
    left_out = Trace(input_notes=[f"Left out: {failure}" for failure in failures])
    left_out.input_losses[UNREADABLE_FILE] += len(failures)
    read = {path for each in sets for path in each.paths}
    unread = (file.path for files in found.inputs.values() for file in files)
    protected = [*(path for path in unread if path not in read), *found.damaged]
    return [*sets, FileSet([*protected, *filter(Path.is_file, given)], left_out)]
