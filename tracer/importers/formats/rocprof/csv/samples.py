"""Tables of host-trap and stochastic PC samples."""

from functools import partial

from wavespan.importers.amd.vocabulary import frames_of, instruction_type_of, stall_reason_of
from wavespan.importers.builder import ImportBuilder
from wavespan.importers.formats.rocprof.csv.headers import CsvFile
from wavespan.importers.formats.rocprof.csv.processes import CsvSet
from wavespan.importers.readers.csv.cells import CsvColumn, Holds
from wavespan.schemas.records.identity import Location
from wavespan.schemas.records.sampling import PcSample, SamplingMethod

_COLUMNS = {
    "start": CsvColumn(("Sample_Timestamp",), Holds.TIME),
    "dispatch": CsvColumn(("Dispatch_Id",), Holds.ID),
    "exec_mask": CsvColumn(("Exec_Mask",), Holds.SIZE),
    "issued": CsvColumn(("Wave_Issued_Instruction",), Holds.SIZE, 1),
    "active_waves": CsvColumn(("Wave_Count",), Holds.SIZE, 8),
    "instruction": CsvColumn(("Instruction",), Holds.TEXT),
    "comment": CsvColumn(("Instruction_Comment",), Holds.TEXT),
    "type": CsvColumn(("Instruction_Type",), Holds.TEXT),
    "stall": CsvColumn(("Stall_Reason",), Holds.TEXT),
}


def _location(process: ImportBuilder, instruction: str, comment: str) -> int:
    key = instruction, frames_of(comment)
    known = process.id_of(Location, key)
    return known or process.intern(key, Location(instruction=key[0], frames=key[1]))


def read_samples(file: CsvFile, into: CsvSet) -> None:
    """Read samples. They have no address, so like instructions on one line are one location."""
    stochastic = "stallreason" in file.layout.columns
    method = SamplingMethod.STOCHASTIC if stochastic else SamplingMethod.HOST_TRAP
    for process, rows in into.owned(file, _COLUMNS):
        rows["location"] = rows.map(partial(_location, process), "instruction", "comment")
        rows["instruction_type"] = rows.map(instruction_type_of, "type")
        rows["stall_reason"] = rows.map(stall_reason_of, "stall") * (rows["issued"] == 0)
        process.add_columns(PcSample, rows, method=method)
